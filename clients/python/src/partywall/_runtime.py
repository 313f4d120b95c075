"""The two ways to wait: by blocking a thread, and in asyncio.

The protocol is written once, as coroutines that wait only through a `Runtime`. With
`Threads` none of them ever suspends, so `finish` runs one without an event loop.
"""

import asyncio
import functools
import inspect
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, TypeVar

from partywall._async_http import AsyncHttp
from partywall._http import BlockingHttp

T = TypeVar("T")
P = ParamSpec("P")
Work = Coroutine[Any, Any, T]

# How long a cancellation is held up for a report that is on its way.
_GRACE_SECONDS = 5


def finish(work: Work[T]) -> T:
    """Runs a coroutine that waits only through `Threads`."""
    try:
        work.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    except RuntimeError as error:
        # The caller's own exception, which Python replaces as it leaves a coroutine.
        if str(error) == "coroutine raised StopIteration" and error.__cause__:
            raise error.__cause__ from None
        raise
    work.close()
    raise RuntimeError("a blocking call tried to wait in an event loop")


def blocking(
    method: Callable[Concatenate[Any, P], Work[T]],
) -> Callable[Concatenate[Any, P], T]:
    """An async class's method, for its blocking twin. It may use only their base class."""

    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self, *args, **kwargs))

    return call


class ThreadGroup:
    def __init__(self, most: int) -> None:
        self._pool = ThreadPoolExecutor(most, "partywall")

    def start(self, work: Work[None]) -> None:
        self._pool.submit(finish, work)

    def cancel(self) -> None:
        """A thread cannot be cancelled, so each runs to its end."""

    async def join(self) -> None:
        self._pool.shutdown()


class TaskGroup:
    def __init__(self, most: int) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Work[None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def cancel(self) -> None:
        for task in self._tasks:
            # Soon, so that one that has yet to begin gets as far as its clean-up.
            task.get_loop().call_soon(task.cancel)

    async def join(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)


class Threads:
    can_cancel = False
    Http = BlockingHttp
    Event = threading.Event
    Semaphore = threading.Semaphore
    Group = ThreadGroup

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251 - no event loop runs this

    async def wait(self, event: Any, seconds: float | None = None) -> bool:
        return bool(event.wait(seconds))

    async def acquire(self, semaphore: Any) -> None:
        semaphore.acquire()

    async def resolve(self, returned: Any) -> Any:
        """What the caller's function has come to."""
        if inspect.iscoroutine(returned):
            returned.close()
            raise TypeError(
                "the function must not be async: it has not run."
                " Use `AsyncAgent` and `AsyncWorker`"
            )
        return returned

    async def shield(self, work: Work[T]) -> T:
        return await work

    def background(self, work: Work[None]) -> None:
        threading.Thread(target=finish, args=[work], daemon=True).start()

    def watch_cancellation(self) -> Callable[[BaseException], bool]:
        return lambda error: False


class Asyncio:
    can_cancel = True
    Http = AsyncHttp
    Event = asyncio.Event
    Semaphore = asyncio.Semaphore
    Group = TaskGroup

    def __init__(self) -> None:
        # A loop keeps only weak references to its tasks.
        self._detached: set[asyncio.Task[Any]] = set()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, event: Any, seconds: float | None = None) -> bool:
        if not event.is_set():
            waiter = asyncio.create_task(event.wait())
            try:
                await asyncio.wait([waiter], timeout=seconds)
            finally:
                waiter.cancel()
        return bool(event.is_set())

    async def acquire(self, semaphore: Any) -> None:
        await semaphore.acquire()

    async def resolve(self, returned: Any) -> Any:
        """What the caller's function has come to."""
        while inspect.isawaitable(returned):
            returned = await returned
        return returned

    async def shield(self, work: Work[T]) -> T:
        """Lets `work` finish although its caller is cancelled."""
        task = self._detach(work)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            await asyncio.wait([task], timeout=_GRACE_SECONDS)
            raise

    def background(self, work: Work[None]) -> None:
        self._detach(work)

    def watch_cancellation(self) -> Callable[[BaseException], bool]:
        """Tells later whether an exception stands for a cancellation, as a clean-up's may."""
        if sys.version_info >= (3, 11) and (task := asyncio.current_task()):
            before = task.cancelling()
            return lambda error: task.cancelling() > before
        return lambda error: (
            isinstance(error.__context__, asyncio.CancelledError)
            and not isinstance(error, asyncio.TimeoutError)
        )

    def _detach(self, work: Work[T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._detached.add(task)
        task.add_done_callback(self._detached.discard)
        return task


Runtime = Threads | Asyncio
