"""A worker that claims tasks, keeps their leases and reports how they ended."""

import logging
import threading
import time
import traceback
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from partywall._agent import Agent, current_task
from partywall._errors import AgentError, AlreadyEnded, Parked, Paused
from partywall._mask import mask
from partywall._task import Task
from partywall._transport import Json

log = logging.getLogger("partywall")

_BATCH = 1000
# Short, so that `stop` is noticed soon.
_CLAIM_SECONDS = 5
_ERROR_CHARACTERS = 1000

Handler = Callable[[Task], Any]


@dataclass
class _Held:
    """A task whose handler has not ended."""

    task: Task
    #: The handler is suspended until `decided`, and has no slot.
    waiting: bool = False
    decided: threading.Event = field(default_factory=threading.Event)
    #: For a handler that takes steps on several threads.
    turn: threading.Lock = field(default_factory=threading.Lock)


class Worker:
    """Runs each task's handler on a thread. What it returns is the task's output."""

    def __init__(
        self, agent: Agent, *, concurrency: int = 4, lease_seconds: int = 60
    ) -> None:
        if not 1 <= concurrency <= _BATCH:
            raise ValueError(f"concurrency must be from 1 to {_BATCH}")
        self._agent = agent
        self._concurrency = concurrency
        self._lease_seconds = lease_seconds
        self._handlers: dict[str, Handler] = {}
        self._running: dict[str, _Held] = {}
        self._suspended = 0
        self._slots = threading.Semaphore(concurrency)
        self._changed = threading.Condition()
        self._stopping = threading.Event()

    def task(self, action: str) -> Callable[[Handler], Handler]:
        """A decorator. Only tasks whose action has a handler are claimed."""

        def register(handler: Handler) -> Handler:
            self._handlers[action] = handler
            return handler

        return register

    def run(self) -> None:
        """Works until `stop`, through outages, and then finishes what it has begun.

        A task that is waiting for the link is given back, and loses no attempt.
        """
        if not self._handlers:
            raise ValueError("the worker has no handler; add one with @worker.task")
        finished = threading.Event()
        threading.Thread(target=self._keep_leases, args=[finished], daemon=True).start()
        pool = ThreadPoolExecutor(2 * self._concurrency + _BATCH, "partywall")
        try:
            self._claim_until_stopped(pool)
        finally:
            # Also after an exception such as Ctrl-C, or this would wait for approvals.
            was_stopped = self._stopping.is_set()
            self.stop()
            try:
                pool.shutdown()
            finally:
                finished.set()
            if not was_stopped:
                self._stopping.clear()

    def stop(self) -> None:
        """May be called from any thread, and from a signal handler."""
        self._stopping.set()

    def _claim_until_stopped(self, pool: ThreadPoolExecutor) -> None:
        claim_id = str(uuid.uuid4())
        while free := self._wait_for_room():
            try:
                tasks = self._claim(claim_id, free)
            except Paused as paused:
                # The id is kept, in case the tasks were leased and the reply lost.
                log.info("not claiming tasks: %s", paused)
                self._stopping.wait(1)
                continue
            claim_id = str(uuid.uuid4())
            for task in tasks:
                with self._changed:
                    self._running[task.lease["lease_id"]] = _Held(task)
                pool.submit(self._work, task)

    def _wait_for_room(self) -> int:
        with self._changed:
            while not self._stopping.is_set():
                free = self._concurrency - len(self._running) + self._suspended
                if free > 0:
                    return free
                self._changed.wait(1)
        return 0

    def _claim(self, claim_id: str, most: int) -> list[Task]:
        claim = {
            "claim_id": claim_id,
            "max_tasks": most,
            "wait_seconds": _CLAIM_SECONDS,
            "lease_seconds": self._lease_seconds,
            "actions": list(self._handlers),
        }
        return [
            Task(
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
                _suspend=self._suspend,
            )
            for task in self._agent._call("/v1/tasks/claim", claim, None, 0)["tasks"]
        ]

    def _suspend(self, task: Task) -> bool:
        """Keeps a parked task's handler where it is. It is woken by `_keep_leases`."""
        held = self._running.get(task.lease["lease_id"])
        if held is None:
            return False
        with held.turn:
            with self._changed:
                if self._suspended >= _BATCH:
                    return False
                self._suspended += 1
                held.decided.clear()
                held.waiting = True
                self._changed.notify()
            self._slots.release()
            held.decided.wait()
            with self._changed:
                self._suspended -= 1
            self._slots.acquire()
            held.waiting = False
        return not self._stopping.is_set()

    def _work(self, task: Task) -> None:
        self._slots.acquire()
        current_task.set(task.id)
        try:
            output, ending = None, None
            try:
                output = self._handlers[task.action](task)
            except Parked as parked:
                log.info("task %s goes on later: %s", task.id, parked)
                task._parked.set()
            except BaseException as error:  # noqa: BLE001 - whatever it is fails the attempt
                if not task._parked.is_set():
                    trace = mask(traceback.format_exc().rstrip())
                    log.error("task %s failed\n%s", task.id, trace)
                ending = _failure(error)
            # Also if the handler caught `Parked`, since its step has not run.
            if task._parked.is_set():
                self._complete(task, {"outcome": "released"})
            elif ending:
                self._complete(task, ending)
            else:
                self._complete_with(task, output)
        except AgentError:
            log.exception("task %s was not reported, and will run again", task.id)
        finally:
            self._slots.release()
            with self._changed:
                del self._running[task.lease["lease_id"]]
                self._changed.notify()

    def _complete_with(self, task: Task, output: Any) -> None:
        spawn = {"spawn": task._spawned} if task._spawned else {}
        try:
            self._complete(task, {"outcome": "succeeded", "output": output, **spawn})
        except Paused:
            raise
        except (AgentError, TypeError, ValueError) as error:
            log.error("the output or spawn of task %s was refused: %s", task.id, error)
            self._complete(task, _failure(error))

    def _complete(self, task: Task, ending: Json) -> None:
        body = {"completions": [{**task.lease, **ending}]}
        path = "/v1/tasks/complete"
        answer = self._agent._call(path, body, None, self._lease_seconds)
        for receipt in answer.get("results") or []:
            if receipt.get("error"):
                log.error("task %s failed: %s", task.id, mask(receipt["error"]))

    def _keep_leases(self, finished: threading.Event) -> None:
        every = self._lease_seconds / 3
        due = time.monotonic() + every
        while not finished.wait(min(every, 1)):
            with self._changed:
                held = list(self._running.values())
            waiting = [it for it in held if it.waiting]
            if self._stopping.is_set():
                for it in waiting:
                    it.decided.set()
            self._beat(waiting, waiting=True)
            if time.monotonic() >= due:
                due = time.monotonic() + every
                self._beat([it for it in held if not it.waiting], waiting=False)

    def _beat(self, held: list[_Held], *, waiting: bool) -> None:
        for start in range(0, len(held), _BATCH):
            batch = held[start : start + _BATCH]
            beat = {
                "leases": [it.task.lease for it in batch],
                "lease_seconds": self._lease_seconds,
                "waiting": waiting,
            }
            try:
                receipts = self._agent._call("/v1/tasks/heartbeat", beat, None, 0)
            except AgentError as error:
                log.info("leases were not extended: %s", error)
                return
            for it, receipt in zip(batch, receipts["results"], strict=True):
                if receipt["status"] in ("stale", "cancelled"):
                    it.task.lost.set()
                if waiting and receipt["status"] != "parked":
                    it.decided.set()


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
