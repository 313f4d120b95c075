"""A claimed task: what it is given, its steps, and what it spawns."""

import asyncio
import math
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

from partywall._agent import Agent, AsyncAgent, BaseAgent
from partywall._attempt import Attempt
from partywall._json import Json, decode, encode
from partywall._runtime import blocking, finish
from partywall._step import Gate, Step, blocking_gate, enclosing

AgentT = TypeVar("AgentT", bound=BaseAgent)


@dataclass(frozen=True)
class BaseTask(Generic[AgentT]):
    id: str
    graph_id: str
    key: str
    action: str
    input: Any
    #: Counts from 1. A task runs at least once, and perhaps more often.
    attempt: int
    lease: dict[str, str]
    agent: AgentT = field(repr=False)
    #: Set when the lease has run out or the graph was cancelled: stop work.
    lost: threading.Event | asyncio.Event = field(repr=False)
    #: The `input` that its graph was submitted with.
    graph_input: Any = None
    #: If a trigger submitted its graph: `name`, and `scheduled_at` or the `event`.
    trigger: Json | None = None
    #: If it names an `agent`: that definition's `spec`, and the tenant's `overrides`.
    definition: Json | None = None
    traceparent: str | None = None
    #: None if they were too large to come with the task, until they are fetched.
    _results: Json | None = field(default=None, repr=False)
    _spawned: list[Json] = field(default_factory=list, repr=False)
    _stopping: threading.Event = field(default_factory=threading.Event, repr=False)
    _attempt: Attempt = field(init=False, repr=False)

    def __post_init__(self) -> None:
        attempt = Attempt(self.agent._transport, self._stopping)
        object.__setattr__(self, "_attempt", attempt)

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
        if enclosing.get():
            raise RuntimeError(
                "spawn after the step, from its result: a later attempt skips the step"
            )
        task = {"key": key, "action": action, "input": input, "needs": list(needs)}
        # A copy, so that a loop may go on to change what it passed.
        self._spawned.append(decode(encode({**task, **settings})))

    async def _fetch_results(self) -> Json:
        if self._results is not None:
            return self._results
        results, after = {}, ""
        while after is not None:
            query = urlencode({"limit": 1000, "after": after})
            page = await self.agent._transport.call(
                f"/v1/tasks/{self.id}/results?{query}",
                wait=math.inf,
                on_pause=self._attempt.park_if_stopping,
            )
            results.update({item["key"]: item["output"] for item in page["items"]})
            after = page["next"]
        object.__setattr__(self, "_results", results)
        return results

    def _name(self, key: str | None) -> str | None:
        return None if key is None else f"{self.id}/{key}"

    def _request(
        self, action: str, input: Any, repeatable: bool, timeout_seconds: int | None
    ) -> Json:
        return {
            "action": action,
            "correlation_id": self.graph_id,
            "input": input,
            "lease": self.lease,
            "repeatable": repeatable,
            "timeout_seconds": timeout_seconds,
        }


@dataclass(frozen=True)
class AsyncTask(BaseTask[AsyncAgent]):
    """What a handler of `AsyncWorker` is given."""

    lost: asyncio.Event = field(default_factory=asyncio.Event, repr=False)

    async def results(self) -> Json:
        """The output of each task that it needs, and of what those spawned, by key."""
        return await self._fetch_results()

    async def emit(self, type: str, data: Any = None, *, key: str | None = None) -> str:
        """An event of this task's graph. With a `key`, later attempts add no other."""
        event = {
            "type": type,
            "correlation_id": self.graph_id,
            "data": data,
            "task_id": self.id,
        }
        answer = await self.agent._transport.call("/v1/events", event, self._name(key))
        return str(answer["event_id"])

    async def run(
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
        body = self._request(action, input, repeatable, timeout_seconds)
        gate = self._attempt.gate(body, self._name(key), math.inf, is_block=False)
        return await gate.run(act)

    def step(
        self,
        action: str,
        *,
        key: str | None = None,
        input: Any = None,
        repeatable: bool = False,
        timeout_seconds: int | None = None,
        wait: float = math.inf,
    ) -> Gate:
        """As `run`, but a step that an earlier attempt did raises `AlreadyEnded`.

        A `key` need only be unique within the task. With a finite `wait`, the handler
        waits that long for an approval, and then gets `AwaitingApproval`.
        """
        body = self._request(action, input, repeatable, timeout_seconds)
        return self._attempt.gate(body, self._name(key), wait, is_block=True)


@dataclass(frozen=True)
class Task(BaseTask[Agent]):
    """What a handler of `Worker` is given."""

    lost: threading.Event = field(default_factory=threading.Event, repr=False)

    @cached_property
    def results(self) -> Json:
        """The output of each task that it needs, and of what those spawned, by key."""
        return finish(self._fetch_results())

    emit = blocking(AsyncTask.emit)
    run = blocking(AsyncTask.run)
    step = blocking_gate(AsyncTask.step)
