"""The steps of one attempt at a task, and how they park it."""

import math
import threading
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from partywall._errors import AgentError, AlreadyEnded, AwaitingApproval, Parked, Paused
from partywall._json import Json, encode
from partywall._step import Gate, enclosing
from partywall._transport import Transport

# A step's default timeout. One that takes longer has ended as unknown anyway.
_SETTLE_SECONDS = 900


class Attempt:
    def __init__(self, transport: Transport, stopping: threading.Event) -> None:
        self._transport, self._runtime = transport, transport.runtime
        self._stopping = stopping
        #: Waits for a decision without a worker's slot, or says that it cannot.
        self.suspend: Callable[[], Awaitable[bool]] | None = None
        self.is_parked = False
        self.is_over = False
        #: Set once a `with` block has run, which a handler that starts over cannot skip.
        self._ran_block = False
        #: The steps that are being asked for, done or reported, with their keys.
        self._open: dict[Gate, str | None] = {}
        self._lock = threading.Lock()
        self._settled = self._runtime.Event()
        self._settled.set()
        #: The ids of the steps that were cancelled, by their key or their input.
        self._cut_off: dict[Any, str] = {}

    def gate(self, body: Json, key: str | None, wait: float, *, is_block: bool) -> Gate:
        polls = wait != math.inf

        def name() -> Any:
            return key or encode([body["action"], body["input"]])

        async def on_pause(gate: Gate, paused: Paused) -> None:
            stays = not (self._stopping.is_set() or self.is_over or self.is_parked)
            if stays and isinstance(paused, AwaitingApproval) and not polls:
                suspend = self._ran_block and self.suspend
                stays = bool(suspend and await suspend())
            if not stays:
                await self._park(str(paused), gate)

        async def ask(gate: Gate) -> Json:
            if self.is_parked or self.is_over:
                await self._park("the task has been given back")
            if self._cut_off and name() in self._cut_off and not body["repeatable"]:
                # The agent would take this for a repeat of a call whose answer was lost.
                raise AlreadyEnded(
                    "this step was cancelled, and nobody knows whether it acted",
                    {"step_id": self._cut_off[name()], "outcome": None},
                )
            with self._lock:
                if key is not None and key in self._open.values():
                    # The agent would take this, too, for a repeat, and allow both.
                    raise AgentError("another step with this key is still under way")
                # If this parks the task, the steps beside it have yet to end here.
                waiting = self._ran_block or bool(self._open)
                self._open[gate] = key
                self._settled.clear()
            allowed = await self._transport.call(
                "/v1/steps",
                {**body, "waiting": waiting},
                key,
                wait,
                polls=polls,
                on_pause=lambda paused: on_pause(gate, paused),
            )
            self._ran_block |= is_block
            if self._cut_off:
                self._cut_off.pop(name(), None)
            return allowed

        def on_end(gate: Gate) -> None:
            if gate.is_cut_off:
                self._cut_off[name()] = gate.step.id
            self._forget(gate)

        return Gate(self._transport, ask, on_end)

    async def park_if_stopping(self, paused: Paused) -> None:
        if self._stopping.is_set():
            await self._park(str(paused))

    async def end(self) -> None:
        """Waits for steps that the handler has left behind, as `gather` does on an error."""
        self.is_over = True
        await self._runtime.wait(self._settled, _SETTLE_SECONDS)

    async def _park(self, why: str, *own: Gate) -> NoReturn:
        # A step that outlives its handler does not change how that ended.
        self.is_parked |= not self.is_over
        if self._runtime.can_cancel:
            # An exception would make a `TaskGroup` cancel the steps beside this one.
            self._forget(*own, *enclosing.get())
            await self._runtime.wait(self._settled, _SETTLE_SECONDS)
        raise Parked(why) from None

    def _forget(self, *gates: Gate) -> None:
        with self._lock:
            for gate in gates:
                self._open.pop(gate, None)
            if not self._open:
                self._settled.set()
