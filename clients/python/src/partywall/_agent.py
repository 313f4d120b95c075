"""Events, steps and graphs. `Agent` runs the methods of `AsyncAgent` by blocking."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, fields
from typing import Any, ClassVar
from urllib.parse import quote

from partywall._json import Json
from partywall._runtime import Asyncio, Runtime, Threads, blocking
from partywall._step import Gate, Step, blocking_gate
from partywall._transport import Transport

#: The id of the task whose handler is running here.
current_task: ContextVar[str | None] = ContextVar("current_task", default=None)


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


class BaseAgent:
    _runtime: ClassVar[Runtime]

    def __init__(
        self, url: str | None = None, *, token: str | None = None, wait: float = 30
    ) -> None:
        self._transport = Transport(
            url or os.environ.get("PARTYWALL_AGENT_URL", "http://127.0.0.1:7410"),
            token or os.environ.get("PARTYWALL_AGENT_LOCAL_TOKEN"),
            wait,
            self._runtime,
        )

    async def _emit(
        self, events: Iterable[Event], key: str | None, wait: float | None
    ) -> list[str]:
        # A key may name the same events from another task, so those stay as they are.
        task = None if key else current_task.get()
        origin = {"task_id": task} if task else {}
        body = {"events": [{**vars(event), **origin} for event in events]}
        answer = await self._transport.call("/v1/events/batch", body, key, wait)
        return list(answer["event_ids"])

    def _gate(self, body: Json, key: str | None, wait: float | None) -> Gate:
        return Gate(
            self._transport,
            lambda _: self._transport.call("/v1/steps", body, key, wait, polls=True),
        )


class AsyncAgent(BaseAgent):
    """`Agent` for asyncio. Tasks and event loops may share one, and it needs no closing."""

    _runtime = Asyncio()

    async def status(self) -> Status:
        answer = await self._transport.send("/v1/status")
        return Status(**{field.name: answer[field.name] for field in fields(Status)})

    async def emit(
        self,
        type: str,
        correlation_id: str,
        data: Any = None,
        *,
        key: str | None = None,
        wait: float | None = None,
    ) -> str:
        """Returns the event's id once the event is on disk."""
        return (await self._emit([Event(type, correlation_id, data)], key, wait))[0]

    async def emit_many(
        self,
        events: Iterable[Event],
        *,
        key: str | None = None,
        wait: float | None = None,
    ) -> list[str]:
        """Puts up to 1,000 events on disk, all or none, and returns their ids."""
        return await self._emit(events, key, wait)

    async def submit(
        self,
        graph: Mapping[str, Any],
        *,
        key: str | None = None,
        traceparent: str | None = None,
        wait: float | None = None,
    ) -> str:
        """Submits `{"name", "tasks"}` or `{"workflow", "input"}`, and returns its id."""
        headers = {"traceparent": traceparent, "Partywall-Task": current_task.get()}
        answer = await self._transport.call(
            "/v1/task-graphs", dict(graph), key, wait, headers=headers
        )
        return str(answer["id"])

    async def graph(self, id: str, *, wait: float | None = None) -> Json:
        """A graph's `state` and its `tasks`."""
        path = f"/v1/task-graphs/{quote(id, safe='')}"
        return await self._transport.call(path, wait=wait)

    async def task(self, id: str, *, wait: float | None = None) -> Json:
        """A task's `state`, its `output`, and in `waiting` why it waits."""
        return await self._transport.call(f"/v1/tasks/{quote(id, safe='')}", wait=wait)

    async def run(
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
        body = {
            "action": action,
            "correlation_id": correlation_id,
            "input": input,
            "on_behalf_of": on_behalf_of,
            "timeout_seconds": timeout_seconds,
        }
        return await self._gate(body, key, wait).run(act)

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
    ) -> Gate:
        """Runs the block only on a live decision, and reports how it ended.

        Raises `Paused`, `AwaitingApproval`, `Rejected` or `AlreadyEnded` in place of
        running it. An `Exception` in the block is reported as a failure. Any other
        exit, such as `KeyboardInterrupt` or a cancellation, leaves it to end as unknown.
        """
        body = {
            "action": action,
            "correlation_id": correlation_id,
            "input": input,
            "on_behalf_of": on_behalf_of,
            "lease": lease and dict(lease),
            "timeout_seconds": timeout_seconds,
        }
        return self._gate(body, key, wait)

    async def publish(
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
        answer = await self._transport.call("/v1/publish", body, key, wait, polls=True)
        return str(answer["step_id"])


class Agent(BaseAgent):
    """The agent beside this workload. Threads may share one.

    `url` and `token` default to PARTYWALL_AGENT_URL and PARTYWALL_AGENT_LOCAL_TOKEN.
    A paused call is repeated for `wait` seconds, which may be `math.inf`, and then
    raises `Paused`. Each call takes a `wait` of its own too.

    A `key` names an event or a step across runs of the program. Without one, only the
    repeats within one call are recognised.
    """

    _runtime = Threads()

    status = blocking(AsyncAgent.status)
    emit = blocking(AsyncAgent.emit)
    emit_many = blocking(AsyncAgent.emit_many)
    submit = blocking(AsyncAgent.submit)
    graph = blocking(AsyncAgent.graph)
    task = blocking(AsyncAgent.task)
    run = blocking(AsyncAgent.run)
    step = blocking_gate(AsyncAgent.step)
    publish = blocking(AsyncAgent.publish)
