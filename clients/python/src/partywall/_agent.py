"""Events, steps and graphs."""

import inspect
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from typing import Any
from urllib.parse import quote

from partywall._errors import AgentError, AlreadyEnded, Parked, Paused, Unreported
from partywall._transport import Json, Transport, encode

_DETAIL_BYTES = 4096
_RESULT_BYTES = 256 << 10
_NO_RESULT: Any = object()

#: The id of the task whose handler this thread runs.
current_task: ContextVar[str | None] = ContextVar("current_task", default=None)
#: Whether this thread is inside a step.
in_step: ContextVar[bool] = ContextVar("in_step", default=False)


@dataclass(frozen=True)
class Status:
    connected: bool
    #: Why the link is down, if it is.
    reason: str | None
    #: Events not yet delivered.
    held: int
    #: Events that the control plane rejected.
    parked: int
    #: Whether the buffer or the disk has paused new work.
    full: bool


@dataclass(frozen=True)
class Event:
    type: str
    #: Events with the same value keep their order.
    correlation_id: str
    data: Any = None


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


class Agent:
    """The agent beside this workload. Threads may share one.

    `url` and `token` default to PARTYWALL_AGENT_URL and PARTYWALL_AGENT_LOCAL_TOKEN.
    A paused call is repeated for `wait` seconds, which may be `math.inf`, and then
    raises `Paused`. Each call takes a `wait` of its own too.

    A `key` names an event or a step across runs of the program. Without one, only the
    repeats within one call are recognised.
    """

    def __init__(
        self, url: str | None = None, *, token: str | None = None, wait: float = 30
    ) -> None:
        self._transport = Transport(
            url or os.environ.get("PARTYWALL_AGENT_URL", "http://127.0.0.1:7410"),
            token or os.environ.get("PARTYWALL_AGENT_LOCAL_TOKEN"),
        )
        self._wait = wait

    def status(self) -> Status:
        answer = self._transport.send("/v1/status")
        return Status(**{field.name: answer[field.name] for field in fields(Status)})

    def emit(
        self,
        type: str,
        correlation_id: str,
        data: Any = None,
        *,
        key: str | None = None,
        wait: float | None = None,
    ) -> str:
        """Returns the event's id once the event is on disk."""
        event = Event(type, correlation_id, data)
        return self.emit_many([event], key=key, wait=wait)[0]

    def emit_many(
        self,
        events: Iterable[Event],
        *,
        key: str | None = None,
        wait: float | None = None,
    ) -> list[str]:
        """Puts up to 1,000 events on disk, all or none, and returns their ids."""
        # A key may name the same events from another task, so those stay as they are.
        task = None if key else current_task.get()
        origin = {"task_id": task} if task else {}
        body = {"events": [{**vars(event), **origin} for event in events]}
        return list(self._call("/v1/events/batch", body, key, wait)["event_ids"])

    def submit(
        self,
        graph: Mapping[str, Any],
        *,
        key: str | None = None,
        traceparent: str | None = None,
        wait: float | None = None,
    ) -> str:
        """Submits `{"name", "tasks"}` or `{"workflow", "input"}`, and returns its id."""
        path = "/v1/task-graphs"
        headers = {"traceparent": traceparent, "Partywall-Task": current_task.get()}
        answer = self._call(path, dict(graph), key, wait, headers=headers)
        return str(answer["id"])

    def graph(self, id: str, *, wait: float | None = None) -> Json:
        """A graph's `state` and its `tasks`."""
        return self._call(f"/v1/task-graphs/{quote(id, safe='')}", None, None, wait)

    def task(self, id: str, *, wait: float | None = None) -> Json:
        """A task's `state`, its `output`, and in `waiting` why it waits."""
        return self._call(f"/v1/tasks/{quote(id, safe='')}", None, None, wait)

    def run(
        self,
        action: str,
        correlation_id: str,
        act: Callable[[Step], Any],
        *,
        key: str,
        input: Any = None,
        on_behalf_of: str | None = None,
        timeout_seconds: int | None = None,
        wait: float | None = None,
    ) -> Any:
        """Calls `act` on a live decision, and records and returns what it returns.

        A later call with this key returns the same, and does not call `act`.
        """
        step = self.step(
            action,
            correlation_id,
            key=key,
            input=input,
            on_behalf_of=on_behalf_of,
            timeout_seconds=timeout_seconds,
            wait=wait,
        )
        return run_once(step, act)

    def step(
        self,
        action: str,
        correlation_id: str,
        *,
        key: str | None = None,
        input: Any = None,
        on_behalf_of: str | None = None,
        lease: Mapping[str, str] | None = None,
        timeout_seconds: int | None = None,
        wait: float | None = None,
    ) -> AbstractContextManager[Step]:
        """Runs the block only on a live decision, and reports how it ended.

        Raises `Paused`, `AwaitingApproval`, `Rejected` or `AlreadyEnded` in place of
        running it. An `Exception` in the block is reported as a failure. Any other
        exit, such as `KeyboardInterrupt`, leaves the step to end as unknown.
        """
        body = {
            "action": action,
            "correlation_id": correlation_id,
            "input": input,
            "on_behalf_of": on_behalf_of,
            "lease": lease and dict(lease),
            "timeout_seconds": timeout_seconds,
        }
        return self._guard(lambda: self._call("/v1/steps", body, key, wait, polls=True))

    @contextmanager
    def _guard(self, ask: Callable[[], Json]) -> Iterator[Step]:
        allowed = ask()
        step = Step(allowed["step_id"], allowed["resumed"])
        report = {"run_id": allowed["run_id"]}
        outer = in_step.get()
        try:
            in_step.set(True)
            yield step
        except (Exception, Parked) as error:
            # The message stays here, because it may quote a secret.
            step.detail = step.detail or {"error": type(error).__name__}
            self._report(step, {**report, "outcome": "failed"})
            raise
        finally:
            in_step.set(outer)
        report["outcome"] = "succeeded"
        if step.result is _NO_RESULT:
            self._report(step, report)
            return
        try:
            self._report(step, {**report, "result": step.result})
        except (TypeError, ValueError, RecursionError) as error:
            # A result that cannot be kept must not cost the step its outcome.
            self._report(step, report)
            message = f"the step succeeded, but its result was not recorded: {error}"
            raise ValueError(message) from error

    def publish(
        self,
        topic: str,
        correlation_id: str,
        data: Mapping[str, Any],
        *,
        key: str | None = None,
        destination_id: str | None = None,
        metadata: Mapping[str, str] | None = None,
        lease: Mapping[str, str] | None = None,
        wait: float | None = None,
    ) -> str:
        """Sends a message through Outpost, as a step, and returns the step's id."""
        body = {
            "topic": topic,
            "correlation_id": correlation_id,
            "data": dict(data),
            "destination_id": destination_id,
            "metadata": dict(metadata or {}),
            "lease": lease and dict(lease),
        }
        return str(self._call("/v1/publish", body, key, wait, polls=True)["step_id"])

    def _report(self, step: Step, report: Json) -> None:
        path = f"/v1/steps/{step.id}/outcome"
        # Long enough for the agent to restart, whatever the caller's own patience.
        wait = max(self._wait, 60)
        body = {**report, "detail": _fit(step.detail)}
        if len(encode(report.get("result"))) > _RESULT_BYTES:
            raise ValueError(f"it must be at most {_RESULT_BYTES} bytes of JSON")
        try:
            self._call(path, body, None, wait)
        except AgentError as error:
            if "result" in report and error.problem.get("status") == 422:
                raise ValueError(str(error)) from error
            # Not `Paused`, which invites the caller to do the step again.
            raise Unreported(str(error), {"step_id": step.id}) from error

    def _call(
        self,
        path: str,
        body: Json | None,
        key: str | None,
        wait: float | None,
        *,
        polls: bool = False,
        headers: Mapping[str, str | None] | None = None,
        on_pause: Callable[[Paused], None] | None = None,
    ) -> Json:
        if key is None and body and body.get("lease"):
            # A key made up here would name a new step in each attempt at the task.
            body = {**body, "call_id": str(uuid.uuid4())}
        elif key is None and body is not None:
            key = str(uuid.uuid4())

        def call(seconds: int) -> Json:
            asked = {**body, "wait_seconds": seconds} if body and polls else body
            try:
                return self._transport.send(path, asked, key, headers)
            except Paused as paused:
                if on_pause:
                    on_pause(paused)
                raise

        return self._transport.persist(call, self._wait if wait is None else wait)


def run_once(gate: AbstractContextManager[Step], act: Callable[[Step], Any]) -> Any:
    """The result of `act`, now or from an earlier run. Both have been through JSON."""
    step = None
    try:
        with gate as step:
            if inspect.isgeneratorfunction(act) or inspect.isasyncgenfunction(act):
                raise TypeError("a step's function must not yield: it has not run")
            result = act(step)
            if inspect.iscoroutine(result):
                result.close()
                raise TypeError("a step's function must not be async: it has not run")
            step.result = result
    except AlreadyEnded as ended:
        # Once `act` has begun, the exception is about some step inside it.
        if step is None and "result" in ended.problem:
            return ended.result
        raise
    return json.loads(encode(step.result))


def _fit(detail: Any) -> Any:
    """A detail that cannot be sent must not cost the step its outcome."""
    try:
        if len(encode(detail)) <= _DETAIL_BYTES:
            return detail
    except (TypeError, ValueError):
        pass
    return {"omitted": f"the detail is not JSON of at most {_DETAIL_BYTES} bytes"}
