"""A claimed task: what it is given, its steps, and what it spawns."""

import json
import math
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from partywall._agent import Agent, Step, in_step, run_once
from partywall._errors import AwaitingApproval, Parked, Paused
from partywall._transport import Json, encode


@dataclass(frozen=True)
class Task:
    id: str
    graph_id: str
    key: str
    action: str
    input: Any
    #: Counts from 1. A task runs at least once, and perhaps more often.
    attempt: int
    lease: dict[str, str]
    agent: Agent = field(repr=False)
    #: Set when the lease has run out or the graph was cancelled: stop work.
    lost: threading.Event = field(default_factory=threading.Event, repr=False)
    #: The `input` that its graph was submitted with.
    graph_input: Any = None
    #: If a trigger submitted its graph: `name`, and `scheduled_at` or the `event`.
    trigger: Json | None = None
    #: If it names an `agent`: that definition's `spec`, and the tenant's `overrides`.
    definition: Json | None = None
    traceparent: str | None = None
    #: None if they were too large to come with the task.
    _results: Json | None = field(default=None, repr=False)
    _spawned: list[Json] = field(default_factory=list, repr=False)
    _stopping: threading.Event = field(default_factory=threading.Event, repr=False)
    _parked: threading.Event = field(default_factory=threading.Event, repr=False)
    #: Set once a `with` block has run, which a handler that starts over cannot skip.
    _ran_block: threading.Event = field(default_factory=threading.Event, repr=False)
    #: Waits for the decision without a worker's slot, or says that it cannot.
    _suspend: Callable[["Task"], bool] = field(default=lambda _: False, repr=False)

    @cached_property
    def results(self) -> Json:
        """The output of each task that it needs, and of what those spawned, by key."""
        if self._results is not None:
            return self._results

        def on_pause(paused: Paused) -> None:
            if self._stopping.is_set():
                self._parked.set()
                raise Parked(str(paused)) from None

        results, after = {}, ""
        while after is not None:
            query = urlencode({"limit": 1000, "after": after})
            path = f"/v1/tasks/{self.id}/results?{query}"
            page = self.agent._call(path, None, None, math.inf, on_pause=on_pause)
            results.update({item["key"]: item["output"] for item in page["items"]})
            after = page["next"]
        return results

    def spawn(
        self,
        key: str,
        action: str,
        input: Any = None,
        *,
        needs: Iterable[str] = (),
        **settings: Any,
    ) -> None:
        """Adds a task to the graph when this attempt succeeds, and not otherwise.

        `settings` are those of a submitted task, such as `priority`.
        """
        if in_step.get():
            raise RuntimeError(
                "spawn after the step, from its result: a later attempt skips the step"
            )
        task = {"key": key, "action": action, "input": input, "needs": list(needs)}
        # A copy, so that a loop may go on to change what it passed.
        self._spawned.append(json.loads(encode({**task, **settings})))

    def emit(self, type: str, data: Any = None, *, key: str | None = None) -> str:
        """An event of this task's graph. With a `key`, later attempts add no other."""
        event = {
            "type": type,
            "correlation_id": self.graph_id,
            "data": data,
            "task_id": self.id,
        }
        name = None if key is None else f"{self.id}/{key}"
        return str(self.agent._call("/v1/events", event, name, None)["event_id"])

    def run(
        self,
        action: str,
        act: Callable[[Step], Any],
        *,
        key: str | None = None,
        input: Any = None,
        repeatable: bool = False,
        timeout_seconds: int | None = None,
    ) -> Any:
        """Calls `act` as a step, and records and returns what it returns.

        A later attempt, in any worker, gets that result and does not call `act`. If
        `act` raised, it is called again, with the same `step.id`. If nobody knows how
        it ended, the task stops for a person, unless the step is `repeatable`.
        """
        ask = self._asker(action, key, input, repeatable, timeout_seconds, math.inf)
        return run_once(self.agent._guard(ask), act)

    def step(
        self,
        action: str,
        *,
        key: str | None = None,
        input: Any = None,
        repeatable: bool = False,
        timeout_seconds: int | None = None,
        wait: float = math.inf,
    ) -> AbstractContextManager[Step]:
        """As `run`, but a step that an earlier attempt did raises `AlreadyEnded`.

        A `key` need only be unique within the task. With a finite `wait`, the handler
        waits that long for an approval, and then gets `AwaitingApproval`.
        """
        ask = self._asker(action, key, input, repeatable, timeout_seconds, wait)

        def enter() -> Json:
            allowed = ask()
            self._ran_block.set()
            return allowed

        return self.agent._guard(enter)

    def _asker(
        self,
        action: str,
        key: str | None,
        input: Any,
        repeatable: bool,
        timeout_seconds: int | None,
        wait: float,
    ) -> Callable[[], Json]:
        polls = wait != math.inf

        def on_pause(paused: Paused) -> None:
            stays = not self._stopping.is_set()
            if stays and isinstance(paused, AwaitingApproval) and not polls:
                stays = self._ran_block.is_set() and self._suspend(self)
            if not stays:
                self._parked.set()
                raise Parked(str(paused)) from None

        def ask() -> Json:
            if self._parked.is_set():
                raise Parked("the task has been given back")
            body = {
                "action": action,
                "correlation_id": self.graph_id,
                "input": input,
                "lease": self.lease,
                "repeatable": repeatable,
                "timeout_seconds": timeout_seconds,
                "waiting": self._ran_block.is_set(),
            }
            name = None if key is None else f"{self.id}/{key}"
            return self.agent._call(
                "/v1/steps", body, name, wait, polls=polls, on_pause=on_pause
            )

        return ask
