"""A worker that claims tasks, keeps their leases and reports how they ended."""

import asyncio
import inspect
import logging
import threading
import time
import traceback
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from partywall._agent import Agent, AsyncAgent, BaseAgent, current_task
from partywall._errors import AgentError, AlreadyEnded, Parked, Paused
from partywall._json import Json
from partywall._mask import mask
from partywall._runtime import TaskGroup, ThreadGroup, finish
from partywall._task import AsyncTask, BaseTask, Task

log = logging.getLogger("partywall")

_BATCH = 1000
# Short, so that `stop` is noticed soon.
_CLAIM_SECONDS = 5
_ERROR_CHARACTERS = 1000

AgentT = TypeVar("AgentT", bound=BaseAgent)
TaskT = TypeVar("TaskT", bound=BaseTask[Any])


@dataclass
class _Held:
    """A task whose handler has not ended."""

    task: BaseTask[Any]
    decided: threading.Event | asyncio.Event
    #: For a handler that takes several steps at once.
    turn: threading.Semaphore | asyncio.Semaphore
    #: The handler is suspended until `decided`.
    waiting: bool = False
    has_slot: bool = False


class BaseWorker(Generic[AgentT, TaskT]):
    _agent_type: type[AgentT]
    _task_type: Callable[..., TaskT]

    def __init__(
        self, agent: AgentT, *, concurrency: int = 4, lease_seconds: int = 60
    ) -> None:
        if not isinstance(agent, self._agent_type):
            raise TypeError(f"this worker takes an `{self._agent_type.__name__}`")
        if not 1 <= concurrency <= _BATCH:
            raise ValueError(f"concurrency must be from 1 to {_BATCH}")
        self._agent = agent
        self._transport, self._runtime = agent._transport, agent._runtime
        self._concurrency = concurrency
        self._lease_seconds = lease_seconds
        self._handlers: dict[str, Callable[[TaskT], Any]] = {}
        self._running: dict[str, _Held] = {}
        self._suspended = 0
        self._lock = threading.Lock()
        self._stopping = threading.Event()

    def task(
        self, action: str
    ) -> Callable[[Callable[[TaskT], Any]], Callable[[TaskT], Any]]:
        """A decorator. Only tasks whose action has a handler are claimed."""

        def register(handler: Callable[[TaskT], Any]) -> Callable[[TaskT], Any]:
            if inspect.iscoroutinefunction(handler) and isinstance(self, Worker):
                raise TypeError("an async handler needs an `AsyncWorker`")
            self._handlers[action] = handler
            return handler

        return register

    def stop(self) -> None:
        """May be called from any thread, and from a signal handler."""
        self._stopping.set()

    async def _run(self) -> None:
        if not self._handlers:
            raise ValueError("the worker has no handler; add one with @worker.task")
        # Made here, since asyncio's belong to the loop that first waits for them.
        self._slots = self._runtime.Semaphore(self._concurrency)
        self._has_room, finished = self._runtime.Event(), self._runtime.Event()
        handlers = self._runtime.Group(2 * self._concurrency + _BATCH)
        self._runtime.background(self._keep_leases(finished))
        try:
            await self._claim_until_stopped(handlers)
            await handlers.join()
        except BaseException as error:
            # Such as Ctrl-C. Without the stop, this would wait for approvals.
            was_stopped = self._stopping.is_set()
            self.stop()
            if isinstance(error, asyncio.CancelledError):
                handlers.cancel()
            await handlers.join()
            if not was_stopped:
                self._stopping.clear()
            raise
        finally:
            finished.set()

    async def _claim_until_stopped(self, handlers: ThreadGroup | TaskGroup) -> None:
        claim_id = str(uuid.uuid4())
        while free := await self._wait_for_room():
            try:
                tasks = await self._claim(claim_id, free)
            except Paused as paused:
                # The id is kept, in case the tasks were leased and the reply lost.
                log.info("not claiming tasks: %s", paused)
                await self._runtime.sleep(1)
                continue
            claim_id = str(uuid.uuid4())
            for task in tasks:
                held = _Held(task, self._runtime.Event(), self._runtime.Semaphore(1))
                with self._lock:
                    self._running[task.lease["lease_id"]] = held
                handlers.start(self._work(task, held))

    async def _wait_for_room(self) -> int:
        while not self._stopping.is_set():
            with self._lock:
                free = self._concurrency - len(self._running) + self._suspended
                self._has_room.clear()
            if free > 0:
                return free
            await self._runtime.wait(self._has_room, 1)
        return 0

    async def _claim(self, claim_id: str, most: int) -> list[TaskT]:
        claim = {
            "claim_id": claim_id,
            "max_tasks": most,
            "wait_seconds": _CLAIM_SECONDS,
            "lease_seconds": self._lease_seconds,
            "actions": list(self._handlers),
        }
        answer = await self._transport.call("/v1/tasks/claim", claim, wait=0)
        return [
            self._task_type(
                id=task["task_id"],
                graph_id=task["graph_id"],
                key=task["key"],
                action=task["action"],
                input=task["input"],
                attempt=task["attempt"],
                lease={"task_id": task["task_id"], "lease_id": task["lease_id"]},
                agent=self._agent,
                graph_input=task.get("graph_input"),
                trigger=task.get("trigger"),
                definition=task.get("definition"),
                traceparent=task.get("traceparent"),
                _results=task.get("results"),
                _stopping=self._stopping,
            )
            for task in answer["tasks"]
        ]

    async def _take_slot(self, held: _Held) -> None:
        await self._runtime.acquire(self._slots)
        held.has_slot = True

    def _leave_slot(self, held: _Held) -> None:
        if held.has_slot:
            held.has_slot = False
            self._slots.release()

    async def _suspend(self, held: _Held) -> bool:
        """Keeps a parked task's handler where it is. It is woken by `_keep_leases`."""
        await self._runtime.acquire(held.turn)
        try:
            with self._lock:
                if self._suspended >= _BATCH or held.task._attempt.is_over:
                    return False
                self._suspended += 1
                held.decided.clear()
                held.waiting = True
                self._has_room.set()
            self._leave_slot(held)
            try:
                await self._runtime.wait(held.decided)
            finally:
                with self._lock:
                    self._suspended -= 1
            await self._take_slot(held)
        finally:
            held.waiting = False
            held.turn.release()
        return not self._stopping.is_set()

    async def _work(self, task: TaskT, held: _Held) -> None:
        current_task.set(task.id)
        task._attempt.suspend = lambda: self._suspend(held)
        try:
            ending = await self._handle(task, held)
            # A step that was left behind, asleep for a decision, would hold up `end`.
            held.decided.set()
            await task._attempt.end()
            await self._runtime.shield(self._complete(task, ending))
        except AgentError as error:
            log.error(
                "task %s was not reported, and will run again: %s", task.id, error
            )
        finally:
            self._leave_slot(held)
            with self._lock:
                del self._running[task.lease["lease_id"]]
                self._has_room.set()

    async def _handle(self, task: TaskT, held: _Held) -> Json:
        """Runs the handler, and gives the task's completion."""
        attempt, released = task._attempt, {"outcome": "released"}
        try:
            await self._take_slot(held)
            output = await self._runtime.resolve(self._handlers[task.action](task))
        except Parked as parked:
            log.info("task %s goes on later: %s", task.id, parked)
            return released
        except BaseException as error:  # noqa: BLE001 - whatever it is fails the attempt
            is_cancelled = isinstance(error, asyncio.CancelledError)
            if is_cancelled:
                # A loop that ends cancels every task, and `_run` may not know yet.
                with suppress(asyncio.CancelledError):
                    await self._runtime.sleep(0)
            if attempt.is_parked or (is_cancelled and self._stopping.is_set()):
                return released
            trace = mask(traceback.format_exc().rstrip())
            log.error("task %s failed\n%s", task.id, trace)
            return _failure(error)
        # Also if the handler caught `Parked`, since its step has not run.
        if attempt.is_parked:
            return released
        spawn = {"spawn": task._spawned} if task._spawned else {}
        return {"outcome": "succeeded", "output": output, **spawn}

    async def _complete(self, task: TaskT, ending: Json) -> None:
        body = {"completions": [{**task.lease, **ending}]}
        try:
            answer = await self._transport.call(
                "/v1/tasks/complete", body, wait=self._lease_seconds
            )
        except (AgentError, TypeError, ValueError, RecursionError) as error:
            if isinstance(error, Paused) or ending["outcome"] != "succeeded":
                raise
            refusal = mask(str(error))
            log.error(
                "the output or spawn of task %s was refused: %s", task.id, refusal
            )
            await self._complete(task, _failure(error))
            return
        for receipt in answer.get("results") or []:
            if receipt.get("error"):
                log.error("task %s failed: %s", task.id, mask(receipt["error"]))

    async def _keep_leases(self, finished: threading.Event | asyncio.Event) -> None:
        every = self._lease_seconds / 3
        due = time.monotonic() + every
        while not await self._runtime.wait(finished, min(every, 1)):
            with self._lock:
                held = list(self._running.values())
            # One that is parked may still have a step under way, so no other may claim it.
            waiting = [it for it in held if it.waiting or it.task._attempt.is_parked]
            working = [it for it in held if not it.waiting]
            if self._stopping.is_set():
                for it in waiting:
                    it.decided.set()
            await self._beat(waiting, waiting=True)
            if time.monotonic() >= due:
                due = time.monotonic() + every
                await self._beat(working, waiting=False)

    async def _beat(self, held: list[_Held], *, waiting: bool) -> None:
        for start in range(0, len(held), _BATCH):
            batch = held[start : start + _BATCH]
            beat = {
                "leases": [it.task.lease for it in batch],
                "lease_seconds": self._lease_seconds,
                "waiting": waiting,
            }
            try:
                answer = await self._transport.call("/v1/tasks/heartbeat", beat, wait=0)
            except AgentError as error:
                log.info("leases were not extended: %s", error)
                return
            for it, receipt in zip(batch, answer["results"], strict=True):
                if receipt["status"] in ("stale", "cancelled"):
                    it.task.lost.set()
                if waiting and receipt["status"] != "parked":
                    it.decided.set()


class Worker(BaseWorker[Agent, Task]):
    """Runs each task's handler on a thread. What it returns is the task's output."""

    _agent_type = Agent
    _task_type = Task

    def run(self) -> None:
        """Works until `stop`, through outages, and then finishes what it has begun.

        A task that is waiting for the link is given back, and loses no attempt.
        """
        finish(self._run())


class AsyncWorker(BaseWorker[AsyncAgent, AsyncTask]):
    """Runs each task's handler as an asyncio task. One that blocks holds up the leases."""

    _agent_type = AsyncAgent
    _task_type = AsyncTask

    async def run(self) -> None:
        """As `Worker.run`. Cancelling it cancels the handlers, and gives their tasks back."""
        await self._run()


def _failure(error: BaseException) -> Json:
    # Masked before it is cut, since half of a secret would not be found.
    text = mask(f"{type(error).__name__}: {error}".replace("\0", ""))
    if isinstance(error, AlreadyEnded) and error.outcome == "succeeded":
        text += (
            "; catch `AlreadyEnded` around `task.step`. If `task.run` raised it, no"
            f" result was recorded: retry the task with one for {error.step_id}"
        )
    text = text[:_ERROR_CHARACTERS]
    return {"outcome": "failed", "error": text.encode(errors="replace").decode()}
