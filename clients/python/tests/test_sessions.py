import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from support import ECHO, TIMEOUT, call, png, stored

from outboard import ConflictError, NotFoundError, OutboardError, TurnError, WaitingError, WaitTimeoutError

LONG = "A long answer, which comes in several pieces\u2028and has a line separator in it."
HELD = {"text": LONG, "hold": "gate"}


def test_ask_returns_each_turns_own_answer(outboard, model):
    model.on("one", {"text": "Let me look.", **call("exec", command="true")}, "First.")
    model.on("two", "Second.")
    session = outboard.session()
    first, second = session.ask("one"), session.ask("two")
    assert (first.turn, first.reason, str(first)) == (1, "done", "First.")
    assert (second.turn, second.text) == (2, "Second.")
    assert session.wait() == second
    with pytest.raises(TypeError, match="needs a message"):
        session.ask(None)


def test_text_comes_in_pieces_without_reasoning_or_a_commands_output(outboard, model):
    model.on("go", {"reasoning": "Hmm, hmm.", "text": "Let me look.", **call("exec", command="echo noise")}, LONG)
    pieces = list(outboard.session().stream("go").text())
    assert len(pieces) > 2 and "".join(pieces) == f"Let me look.\n\n{LONG}"


def test_a_retry_that_says_something_else_starts_a_new_paragraph(outboard, model, caplog):
    model.on("go", {"text": "Something else.", "after": [{"text": LONG, "cut": True}]})
    stream = outboard.session().stream("go")
    abandoned, answer = "".join(stream.text()).split("\n\n")
    assert LONG.startswith(abandoned) and answer == stream.result().text == "Something else."
    assert caplog.text.count("will be tried again") == 1


def test_a_stream_that_is_left_goes_on_from_the_same_place(outboard, model):
    model.on("go", HELD)
    session = outboard.session()
    stream, seen = session.stream("go"), []
    for update in stream:
        seen.append(update)
        if update.type == "delta":
            break
    model.open("gate")
    assert [event.type for event in stored([*seen, *stream])] == ["user.message", "agent.message", "turn.ended"]
    assert stream.result().text == LONG and session.info().turn == 1


def test_a_failed_turn_raises_with_its_code(outboard, model):
    model.on("fail", {"status": 401})
    model.on("again", "Fine.")
    session = outboard.session()
    with pytest.raises(TurnError) as raised:
        session.ask("fail")
    assert raised.value.result.reason == "error" and raised.value.code == session.info().last_turn.error.code
    assert session.ask("again").turn == 2


def test_a_timeout_leaves_the_turn_running_and_cancel_ends_it(outboard, model):
    model.on("go", HELD)
    session = outboard.session()
    with pytest.raises(WaitTimeoutError):
        session.ask("go", timeout=0.1)
    assert session.info().status == "running"
    with pytest.raises(ConflictError) as busy:
        session.send("more", when_busy="reject")
    session.cancel()
    with pytest.raises(TurnError) as cancelled:
        session.wait()
    assert (busy.value.code, cancelled.value.code) == ("busy", "cancelled")


def test_ctrl_c_cancels_the_turn(outboard, model):
    model.on("go", HELD)
    session = outboard.session()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt), session.stream("go") as stream:
        pool.submit(lambda: (model.reached("gate"), os.kill(os.getpid(), signal.SIGINT)))
        stream.result()
    signal.signal(signal.SIGINT, previous)
    with pytest.raises(TurnError, match="cancelled"):
        session.wait(timeout=TIMEOUT)


def test_steering_joins_the_turn_and_a_queued_message_gets_its_own(outboard, model):
    model.on("begin", HELD)
    model.on("steer", "Steered.")
    model.on("later", "Queued.")
    session = outboard.session(message="begin")
    model.reached("gate")
    with session.stream("steer") as steered, session.stream("later", when_busy="queue") as queued:
        with session.stream() as everything:
            model.open("gate")
            results = [stream.result() for stream in (steered, queued, everything)]
    assert [(result.turn, result.text) for result in results] == [(1, "Steered."), (2, "Queued."), (2, "Queued.")]


def test_a_repeated_key_gives_the_first_session_and_the_first_answer(outboard, model):
    model.on("one", "First.")
    session = outboard.session(idempotency_key="s")
    first = session.ask("one", idempotency_key="m")
    session.ask("two")
    assert outboard.session(idempotency_key="s").ask("one", idempotency_key="m", timeout=TIMEOUT) == first
    assert len(model.requests()) == 2


def test_waiting_for_a_session_without_a_turn_is_an_error(outboard):
    with pytest.raises(OutboardError, match="no message"):
        outboard.session().wait(timeout=TIMEOUT)


def test_approve_decides_each_call_and_those_of_subagents(outboard, model):
    model.on("begin", call("exec", command="touch no"), call("subagent", task="delegated"), "Over.")
    model.on("delegated", call("exec", command="touch first"), call("exec", command="touch second"), "Made.")
    asked = []

    def approve(call):
        asked.append(call)
        return call.input["command"] != "touch no" or "Not that one."

    session = outboard.session(approval={"exec": "ask"}, approve=approve)
    assert session.ask("begin", timeout=TIMEOUT).text == "Over."
    assert [call.session == session.id for call in asked] == [True, False, False]
    assert [entry.name for entry in session.sandbox.list_dir()] == ["first", "second"]
    assert "Not that one." in str(model.requests()[1])


@pytest.mark.parametrize("cue", ["direct", "indirect"])
def test_without_approve_ask_raises_and_the_turn_waits(outboard, model, cue):
    model.on("indirect", call("subagent", task="run it"), ECHO)
    model.on("run it", call("exec", command="echo allowed"), ECHO)
    session = outboard.session(approval={"exec": "ask"})
    with pytest.raises(WaitingError, match="approval of `exec`") as raised:
        session.ask("run it" if cue == "direct" else cue, timeout=TIMEOUT)
    assert session.waiting() == raised.value.calls
    session.approve(raised.value.calls[0])
    assert "allowed" in session.wait(timeout=TIMEOUT).text
    assert session.waiting() == []


def test_calls_can_be_answered_while_iterating(outboard, model):
    model.on("go", call("exec", command="true"), call("pick"), ECHO)
    pick = {"name": "pick", "description": "Picks.", "input_schema": {"type": "object"}}
    session = outboard.session(approval={"exec": "ask"}, client_tools=[pick])
    stream = session.stream("go", timeout=TIMEOUT)
    for event in stream:
        if event.type == "tool.waiting" and event.on == "approval":
            session.deny(event, "No.")
        elif event.type == "tool.waiting":
            session.answer(event.call, {"colour": "red"})
    assert stream.result().text == '{"colour":"red"}'


def test_an_approver_that_raises_leaves_the_call_waiting(outboard, model):
    model.on("go", call("exec", command="echo allowed"), ECHO)
    decisions = []
    session = outboard.session(approval={"exec": "ask"}, approve=lambda call: decisions.pop())
    with pytest.raises(IndexError):
        session.ask("go")
    decisions.append(True)
    assert "allowed" in session.wait(timeout=TIMEOUT).text


def test_lists_page_themselves_and_filter(outboard):
    ids = [outboard.session(metadata={"a=b&c": str(number % 2)}).id for number in range(103)]
    assert [info.id for info in outboard.sessions()] == ids[::-1]
    assert [info.id for info in outboard.sessions(metadata={"a=b&c": "1"}, roots_only=True)] == ids[1::2][::-1]
    assert list(outboard.sessions(created_after=datetime(2100, 1, 1, tzinfo=UTC))) == []


def test_following_goes_on_until_the_session_is_deleted(outboard):
    session = outboard.session()
    lists, updates = outboard.follow_sessions(), session.follow()
    assert next(updates).type == "session.created" and next(lists)[0].title != "Named"
    assert session.update(title="Named", limits={"usd_per_session": 2}).title == "Named"
    assert any(infos[0].title == "Named" for infos in lists)
    assert session.agent().limits.usd_per_session == 2
    lists.close()
    session.ask("hello")
    session.compact()
    assert any(update.type.startswith("context.compact") for update in updates)
    outboard.delete_session(session.id)
    assert "session.created" not in [update.type for update in updates]
    with pytest.raises(NotFoundError):
        next(session.follow())


def test_attachments_are_bytes_or_paths(outboard, tmp_path):
    (tmp_path / "dot.png").write_bytes(png())
    session = outboard.session()
    session.ask("look", attachments=[png(), tmp_path / "dot.png"])
    (message,) = (event for event in session.events() if event.type == "user.message")
    assert [session.attachment(it.id)[:4] for it in message.attachments] == [b"\x89PNG"] * 2


def test_work_is_diffed_forked_and_pushed(outboard, model, tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path, text=True).strip()

    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "Start")
    model.on("write", call("write_file", path="new.txt", content="hello\n"), "Written.")
    model.on("greet", call("greet"), ECHO)

    def greet() -> str:
        return "Hello from the fork."

    session = outboard.session(repo={"url": str(tmp_path)}, tools=["files", greet])
    session.ask("write")
    assert b"+hello" in session.diff()
    assert session.push("work").commit == git("rev-parse", "work")
    fork = session.fork()
    assert fork.sandbox.read_text("new.txt") == "hello\n"
    assert fork.ask("greet").text == "Hello from the fork."
    fork.delete()
    assert [info.id for info in outboard.sessions()] == [session.id]


def test_the_catalog_and_the_servers_state(outboard):
    assert any(model.id == "anthropic/claude-sonnet-5-6" and model.available for model in outboard.models())
    assert "exec" in [tool.name for tool in outboard.tools()]
    assert outboard.mcp_servers() == [] and outboard.health().version
    assert "# TYPE" in outboard.metrics()
    assert outboard.unknown_sandboxes(kind="local").data == []
    for act in (outboard.adopt_sandbox, outboard.delete_unknown_sandbox):
        with pytest.raises(NotFoundError):
            act("sbx_none", kind="local")
