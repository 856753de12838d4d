"""Concurrency for the async client, on asyncio. `_sync/runtime.py` has the same names, on threads."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from functools import wraps
from typing import Any, Generic, ParamSpec, TypeVar

import httpx2

P = ParamSpec("P")
T = TypeVar("T")
C = TypeVar("C", bound=AbstractAsyncContextManager[Any, None])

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
        result = function() if is_direct else await asyncio.to_thread(function)
        return await result if inspect.isawaitable(result) else result
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError("something that it awaited was cancelled") from error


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
