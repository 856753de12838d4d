"""Concurrency for the async client, on asyncio. `_sync/runtime.py` has the same names, on threads."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from functools import wraps
from typing import Any, Generic, ParamSpec, TypeVar

import httpx2

P = ParamSpec("P")
T = TypeVar("T")
C = TypeVar("C", bound=AbstractAsyncContextManager[Any, None])

Cancelled = asyncio.CancelledError
sleep = asyncio.sleep
run_blocking = asyncio.to_thread

# The event loop holds tasks only weakly.
_tasks: set[asyncio.Task[None]] = set()


class Task:
    """Runs a function in the background."""

    def __init__(self, function: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._task = asyncio.create_task(function())
        _tasks.add(self._task)
        self._task.add_done_callback(_tasks.discard)

    def cancel(self) -> None:
        self._task.cancel()

    async def join(self) -> None:
        """Waits for a cancelled task to clean up."""
        await asyncio.wait([self._task])


class Queue(Generic[T]):
    def __init__(self) -> None:
        self._queue: asyncio.Queue[T] = asyncio.Queue()

    def put(self, item: T) -> None:
        self._queue.put_nowait(item)

    async def get(self, timeout: float | None) -> T | None:
        try:
            async with asyncio.timeout(timeout):
                return await self._queue.get()
        except TimeoutError:
            return None


async def call(function: Callable[[], object], *, may_block: bool = False) -> object:
    """Calls a user's function, sync or async. A sync one gets a thread, unless it may block the event loop."""
    try:
        is_direct = may_block or inspect.iscoroutinefunction(function)
        result = function() if is_direct else await _in_new_thread(function)
        return await result if inspect.isawaitable(result) else result
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError("something that it awaited was cancelled") from error


def _in_new_thread(function: Callable[[], object]) -> Awaitable[object]:
    """The loop's own pool is small, so a few functions that hang would block all others, and the program's end."""
    future: Future[object] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except StopIteration as error:
            # asyncio can't pass this one on, and would wait forever.
            future.set_exception(RuntimeError("it raised StopIteration").with_traceback(error.__traceback__))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="outboard", daemon=True).start()
    return asyncio.wrap_future(future)


class HttpClients:
    """One for each event loop, since a connection works only on the loop that opened it."""

    def __init__(self, new: Callable[[], httpx2.AsyncClient]) -> None:
        self._new = new
        self._by_loop: dict[asyncio.AbstractEventLoop, tuple[httpx2.AsyncClient, AsyncGenerator[None]]] = {}

    async def current(self) -> httpx2.AsyncClient:
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            client = self._new()
            closer = self._close_at_end(loop, client)
            self._by_loop[loop] = client, closer
            await anext(closer)
        return self._by_loop[loop][0]

    async def close(self) -> None:
        if entry := self._by_loop.get(asyncio.get_running_loop()):
            await entry[1].aclose()

    async def _close_at_end(self, loop: asyncio.AbstractEventLoop, client: httpx2.AsyncClient) -> AsyncGenerator[None]:
        """A generator, because `asyncio.run` closes those before it closes its loop."""
        try:
            yield
        finally:
            del self._by_loop[loop]
            await client.aclose()


async def interrupt(response: httpx2.Response) -> None:
    """Hangs up on a response that another task may be reading."""
    await response.aclose()


class Entering(Generic[C]):
    """Use it with `await`, or directly with `async with`."""

    def __init__(self, pending: Awaitable[C]) -> None:
        self._pending = pending

    def __await__(self) -> Generator[Any, None, C]:
        return self._pending.__await__()

    async def __aenter__(self) -> C:
        self._value = await self._pending
        await self._value.__aenter__()
        return self._value

    async def __aexit__(self, *error: Any) -> None:
        await self._value.__aexit__(*error)


def enterable(function: Callable[P, Awaitable[C]]) -> Callable[P, Entering[C]]:
    """Allows `async with function()` as well as `await function()`. The sync client needs no such thing."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Entering[C]:
        return Entering(function(*args, **kwargs))

    return wrapper
