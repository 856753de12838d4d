"""Killing the server, or the program, loses nothing and repeats nothing."""

import asyncio
import threading
from contextlib import ExitStack

import pytest
from support import ECHO, TIMEOUT, Server, call, kill_private_server, start_python, stored

from outboard import AsyncOutboard, ConflictError, Outboard, ToolContext, UnreachableError, WaitingError, tool

ANSWER = "Order 17 left the depot today, and should arrive by Friday."


class Scenario:
    """The server is killed once while a function runs, and once in the middle of the answer."""

    def __init__(self, model, server):
        self.model, self.server = model, server
        self.options = {"url": server.url, "token": server.token} if server else {}
        self.runs, self.kills = [], 0
        model.on("order 17", call("look_up_order", id=17), {"text": ANSWER, "hold": "answer"})

    def kill(self, outboard):
        self.kills += 1
        if self.server:
            self.server.kill()
            self.server.start()
        else:
            kill_private_server(outboard)

    def look_up_order(self, outboard, id):
        self.runs.append(id)
        self.kill(outboard)
        threading.Thread(target=self.kill_in_mid_answer, args=(outboard,)).start()
        return "At the depot."

    def kill_in_mid_answer(self, outboard):
        self.model.reached("answer")
        self.kill(outboard)
        self.model.open("answer")

    def check(self, seen, result, events):
        assert (result.text, self.runs, self.kills) == (ANSWER, [17], 2)
        start = [event.type for event in events].index("user.message")
        assert stored(seen) == events[start:]
        assert [event.output for event in events if event.type == "tool.finished"] == ["At the depot."]


@pytest.fixture(params=["private", "shared"])
def scenario(request, model):
    with ExitStack() as stack:
        yield Scenario(model, stack.enter_context(Server()) if request.param == "shared" else None)


def test_a_killed_server_is_invisible(scenario):
    def look_up_order(id: int) -> str:
        return scenario.look_up_order(outboard, id)

    with Outboard(**scenario.options) as outboard:
        session = outboard.session(tools=[look_up_order])
        stream = session.stream("Where is order 17?", timeout=TIMEOUT)
        scenario.check(list(stream), stream.result(), list(session.events()))


def test_a_killed_server_is_invisible_to_async_code(scenario):
    async def main():
        async def look_up_order(id: int) -> str:
            return scenario.look_up_order(outboard, id)

        async with AsyncOutboard(**scenario.options) as outboard:
            session = await outboard.session(tools=[look_up_order])
            stream = session.stream("Where is order 17?", timeout=TIMEOUT)
            seen = [update async for update in stream]
            scenario.check(seen, await stream.result(), [event async for event in session.events()])

    asyncio.run(main())


def test_streamed_text_is_not_repeated_after_a_kill(outboard, model):
    model.on("hello", {"text": ANSWER, "hold": "answer"})
    pieces = outboard.session().stream("hello").text()
    first = next(pieces)
    kill_private_server(outboard)
    model.open("answer")
    assert first != ANSWER and first + "".join(pieces) == ANSWER


def test_a_command_is_rejoined_after_a_kill(outboard, model):
    command = "echo ran >> log; echo started; until [ -e go ]; do sleep 0.02; done; cat log"
    model.on("build", call("exec", command=command), ECHO)
    session = outboard.session()
    with session.stream("build") as stream:
        next(update for update in stream if update.type == "delta" and "started" in update.text)
        kill_private_server(outboard)
        session.sandbox.write_file("go", "")
        assert stream.result().text.count("ran") == 1


@pytest.mark.parametrize("repeatable", [None, True, False])
def test_a_call_whose_process_was_killed_is_picked_up_by_the_next(model, caplog, repeatable):
    model.on("refund", call("refund", order=3), ECHO)
    program = """
import os, sys
from outboard import Outboard, ToolContext

def refund(order: int, context: ToolContext) -> str:
    if os.fork() == 0:
        print(context.session, context.call, flush=True)
    sys.stdin.read()
    os._exit(0)

Outboard().session(tools=[refund]).ask("refund order 3")
"""
    runs = []

    @tool(**{} if repeatable is None else {"repeatable": repeatable})
    def refund(order: int, context: ToolContext) -> str:
        runs.append((context.call, context.resumed))
        return f"refunded {order}"

    with start_python(program) as first:
        id, call_id = first.stdout.readline().split()
        with Outboard() as outboard, pytest.raises(ConflictError, match="running `refund`.*outboard serve"):
            outboard.get_session(id, tools=[refund]).wait(timeout=TIMEOUT)
        first.kill()
        first.wait()
        # The process that it forked is still there.
        with Outboard() as outboard:
            text = outboard.get_session(id, tools=[refund]).wait(timeout=TIMEOUT).text
    if repeatable is False:
        assert "its outcome is unknown" in text and runs == []
    else:
        assert (text, runs) == ("refunded 3", [(call_id, True)])
    assert ("was started before" in caplog.text) is (repeatable is not True)


def test_a_call_that_no_process_has_started_is_not_taken_for_a_repeat(model):
    model.on("refund", call("refund"), ECHO)

    @tool(repeatable=False)
    def refund(context: ToolContext) -> str:
        return f"resumed: {context.resumed}"

    with Outboard() as outboard, pytest.raises(WaitingError):
        id = outboard.session(tools=[refund]).id
        outboard.get_session(id).ask("refund")
    with Outboard() as outboard:
        assert outboard.get_session(id, tools=[refund]).wait(timeout=TIMEOUT).text == "resumed: False"


def test_only_the_sessions_that_are_opened_are_resumed(model):
    model.on("first", {"text": ANSWER, "hold": "first"})
    model.on("second", {"text": ANSWER, "hold": "second"})
    with Outboard() as outboard:
        opened, left = outboard.session(message="first").id, outboard.session(message="second").id
        model.reached("first")
        model.reached("second")
    model.open("first")
    model.open("second")

    with Outboard() as outboard:
        assert outboard.get_session(opened).wait(timeout=TIMEOUT).text == ANSWER
        assert [info.id for info in outboard.sessions(status="running")] == [left]
    assert len(model.requests()) == 3


def test_a_result_outlasts_an_outage_that_is_longer_than_the_retries(server, model):
    model.on("charge", call("charge"), ECHO)
    runs = []

    @tool(parallel=False)
    def charge() -> str:
        runs.append(threading.current_thread())
        server.kill()
        return "charged"

    with Outboard(server.url, token=server.token, retry_seconds=0.2) as outboard:
        session = outboard.session(tools=[charge])
        with pytest.raises(UnreachableError):
            session.ask("charge it")
        server.start()
        assert session.wait(timeout=TIMEOUT).text == "charged"
    assert runs == [threading.current_thread()]
