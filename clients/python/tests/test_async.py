"""What differs on asyncio. The rest of the async client is the source of the sync one, which the other tests use."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ECHO, TIMEOUT, call, together

from outboard import AsyncOutboard, ToolContext, TurnError, WaitTimeoutError


def run(test):
    async def main():
        async with asyncio.timeout(TIMEOUT), AsyncOutboard() as outboard:
            await test(outboard)

    asyncio.run(main())


def test_sync_and_async_functions_run_side_by_side_after_an_async_approval(model):
    model.on("go", together(call("blocking"), call("awaiting")), ECHO)
    barrier = threading.Barrier(2)

    def blocking() -> str:
        barrier.wait(TIMEOUT)
        return "one"

    async def awaiting() -> str:
        await asyncio.to_thread(barrier.wait, TIMEOUT)
        return "two"

    async def approve(call):
        return True

    async def test(outboard):
        session = await outboard.session(tools=[blocking, awaiting], approval={"*": "ask"}, approve=approve)
        text = "".join([piece async for piece in session.stream("go").text()])
        assert text.split() == ["one", "two"]

    run(test)


def test_cancelling_the_task_leaves_the_turn_and_cancelling_the_turn_stops_the_function(model):
    model.on("go", call("slow"))

    async def test(outboard):
        started, stopped = asyncio.Event(), asyncio.Event()

        async def slow() -> None:
            started.set()
            try:
                await asyncio.Future()
            finally:
                stopped.set()

        session = await outboard.session(tools=[slow])
        asking = asyncio.create_task(session.ask("go"))
        await started.wait()
        asking.cancel()
        await asyncio.wait([asking])
        with pytest.raises(WaitTimeoutError):
            await session.wait(timeout=0.1)
        assert asking.cancelled() and not stopped.is_set()

        await session.cancel()
        with pytest.raises(TurnError):
            await session.wait()
        await stopped.wait()
        assert len(asyncio.all_tasks()) == 1

    run(test)


def test_sync_functions_do_not_wait_for_the_loops_threads(model):
    model.on("go", together(call("meet"), call("meet")), call("first"), ECHO)
    barrier = threading.Barrier(2)

    def meet() -> None:
        barrier.wait(TIMEOUT)

    def first() -> str:
        return next(iter([]))

    async def test(outboard):
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        session = await outboard.session(tools=[meet, first])
        assert "StopIteration" in (await session.ask("go")).text and not barrier.broken

    run(test)


def test_a_client_and_a_call_outlast_their_event_loop(model):
    model.on("go", call("slow"), ECHO)
    started = asyncio.Event()

    async def slow(context: ToolContext) -> str:
        started.set()
        return "resumed" if context.resumed else await asyncio.Future()

    async def leave_in_mid_call():
        asking = asyncio.create_task(session.ask("go"))
        await started.wait()
        asking.cancel()
        await asyncio.wait([asking])

    outboard = AsyncOutboard()
    session = asyncio.run(outboard.session(tools=[slow]))
    asyncio.run(leave_in_mid_call())
    assert asyncio.run(session.wait(timeout=TIMEOUT)).text == "resumed"
    asyncio.run(outboard.close())


def test_many_sessions_ask_at_once(model):
    model.on("number", call("double", number=21), ECHO)

    async def double(number: int) -> int:
        return number * 2

    async def test(outboard):
        async def ask():
            return (await (await outboard.session(tools=[double])).ask("number")).text

        assert await asyncio.gather(*(ask() for _ in range(20))) == ["42"] * 20

    run(test)


def test_a_sandbox(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a").write_text("text")

    async def test(outboard):
        async with outboard.sandbox() as box:
            await box.upload(tmp_path / "in", "folder")
            await box.upload(tmp_path / "in/a", "folder/b")
            await box.download("folder", tmp_path / "out")
            assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["text"] * 2

            pieces = asyncio.Queue()
            command = asyncio.create_task(box.exec("echo $$; exec sleep 100", on_stdout=pieces.put))
            pid = int(await pieces.get())
            command.cancel()
            await box.exec(f"while kill -0 {pid}; do sleep 0.02; done", check=True)

            class Failing:
                def read(self, size):
                    if started.wait(TIMEOUT):
                        raise OSError("the disk failed")

            started = threading.Event()
            with pytest.raises(OSError, match="the disk failed"):
                await box.exec("echo started; cat", stdin=Failing(), on_stdout=lambda _: started.set())

            process = await box.spawn("head -n 1")
            await process.input("line\n")
            assert "".join([text async for text in process.follow()]) == "line\n"
            assert (await process.wait()).exit_code == 0
        kept = await outboard.sandbox()
        assert [info.id async for info in outboard.sandboxes()] == [kept.id]

    run(test)
