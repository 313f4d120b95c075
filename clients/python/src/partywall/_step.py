"""One pass through the gate: ask, act, and report how it ended."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Concatenate

from partywall._errors import AgentError, AlreadyEnded, Parked, Unreported
from partywall._json import Json, decode, encode
from partywall._runtime import P, finish
from partywall._transport import Transport

_DETAIL_BYTES = 4096
_RESULT_BYTES = 256 << 10
_NO_RESULT: Any = object()

#: The steps that this thread or asyncio task is inside.
enclosing: ContextVar[tuple["Gate", ...]] = ContextVar("enclosing", default=())


@dataclass
class Step:
    """A step that may go ahead."""

    #: Give this to the system that is acted on, as its idempotency key.
    id: str
    #: It was allowed before, so an earlier run may already have acted.
    resumed: bool
    #: Set it to put up to 4 KiB of JSON in the step's event.
    detail: Any = None
    #: Set it to up to 256 KiB of JSON, which a later call gets in place of running.
    result: Any = field(default=_NO_RESULT, repr=False)


class Gate:
    """Guards a block. `ask` gets the decision, and `on_end` hears that all is over."""

    #: Its block was stopped from outside, so nobody knows what it did.
    is_cut_off = False

    def __init__(
        self,
        transport: Transport,
        ask: Callable[["Gate"], Awaitable[Json]],
        on_end: Callable[["Gate"], None] = lambda _: None,
    ) -> None:
        self._transport, self._ask, self._on_end = transport, ask, on_end

    async def run(self, act: Callable[[Step], Any]) -> Any:
        """The result of `act`, now or from an earlier run. Both have been through JSON."""
        step = None
        try:
            async with self as step:
                result = await self._transport.runtime.resolve(act(step))
                if inspect.isasyncgen(result) or inspect.isgeneratorfunction(act):
                    raise TypeError("a step's function must not yield: it has not run")
                step.result = result
        except AlreadyEnded as ended:
            # Once `act` has begun, the exception is about some step inside it.
            if step is None and "result" in ended.problem:
                return ended.result
            raise
        return decode(encode(step.result))

    async def __aenter__(self) -> Step:
        try:
            allowed = await self._ask(self)
            if "step_id" not in allowed:
                raise AgentError("the answer is not a partywall agent's")
        except BaseException:
            self._on_end(self)
            raise
        self.step = Step(allowed["step_id"], allowed["resumed"])
        self._run_id = allowed["run_id"]
        self._is_cancellation = self._transport.runtime.watch_cancellation()
        self._outer = enclosing.get()
        enclosing.set((*self._outer, self))
        return self.step

    async def __aexit__(
        self, kind: object, error: BaseException | None, trace: object
    ) -> None:
        enclosing.set(self._outer)
        shield = self._transport.runtime.shield
        try:
            if error is None:
                await shield(self._report_success())
            elif self._is_cancellation(error) or not isinstance(
                error, (Exception, Parked)
            ):
                self.is_cut_off = True
            else:
                # The message stays here, because it may quote a secret.
                self.step.detail = self.step.detail or {"error": type(error).__name__}
                await shield(self._report({"outcome": "failed"}))
        finally:
            self._on_end(self)

    async def _report_success(self) -> None:
        report = {"outcome": "succeeded"}
        if self.step.result is _NO_RESULT:
            await self._report(report)
            return
        try:
            await self._report({**report, "result": self.step.result})
        except (TypeError, ValueError, RecursionError) as error:
            # A result that cannot be kept must not cost the step its outcome.
            await self._report(report)
            message = f"the step succeeded, but its result was not recorded: {error}"
            raise ValueError(message) from error

    async def _report(self, report: Json) -> None:
        path = f"/v1/steps/{self.step.id}/outcome"
        # Long enough for the agent to restart, whatever the caller's own patience.
        wait = max(self._transport.wait, 60)
        body = {**report, "run_id": self._run_id, "detail": _fit(self.step.detail)}
        if len(encode(report.get("result"))) > _RESULT_BYTES:
            raise ValueError(f"it must be at most {_RESULT_BYTES} bytes of JSON")
        try:
            await self._transport.call(path, body, wait=wait)
        except AgentError as error:
            if "result" in report and error.problem.get("status") == 422:
                raise ValueError(str(error)) from error
            # Not `Paused`, which invites the caller to do the step again.
            raise Unreported(str(error), {"step_id": self.step.id}) from error


class _BlockingGate:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    def __enter__(self) -> Step:
        return finish(self._gate.__aenter__())

    def __exit__(
        self, kind: object, error: BaseException | None, trace: object
    ) -> None:
        finish(self._gate.__aexit__(kind, error, trace))


def blocking_gate(
    method: Callable[Concatenate[Any, P], Gate],
) -> Callable[Concatenate[Any, P], AbstractContextManager[Step]]:
    """As `blocking`, for a method that is used in `async with`."""

    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> _BlockingGate:
        return _BlockingGate(method(self, *args, **kwargs))

    return call


def _fit(detail: Any) -> Any:
    """A detail that cannot be sent must not cost the step its outcome."""
    try:
        if len(encode(detail)) <= _DETAIL_BYTES:
            return detail
    except (TypeError, ValueError, RecursionError):
        pass
    return {"omitted": f"the detail is not JSON of at most {_DETAIL_BYTES} bytes"}
