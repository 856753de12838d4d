"""Finding or starting a server, errors, and retries."""

import json
import logging
import os
import pickle
import select
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from support import ECHO, TIMEOUT, call, kill_private_server, private_process, start_python

from outboard import (
    AuthenticationError,
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    Outboard,
    OutboardError,
    ServerError,
    StartError,
    UnreachableError,
    tool,
)


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


class Intercepting(httpx2.HTTPTransport):
    """Passes each of the real server's responses through a function."""

    def __init__(self, change):
        super().__init__(verify=False)
        self.change = change

    def handle_request(self, request):
        return self.change(request, super().handle_request(request))


def test_a_missing_server_gives_one_clear_error(closed_port, monkeypatch):
    monkeypatch.setenv("OUTBOARD_URL", closed_port)
    with Outboard() as outboard, pytest.raises(UnreachableError, match=f"{closed_port}.*outboard serve") as raised:
        outboard.session()
    assert raised.value.__context__ is None


def test_a_wrong_token_gives_one_clear_error_and_no_token_is_shown(server, caplog):
    caplog.set_level(logging.DEBUG)
    for token, words in [("wrong-secret", "refused the token"), (None, "needs a token")]:
        with Outboard(server.url, token=token) as outboard, pytest.raises(AuthenticationError, match=words) as raised:
            outboard.session()
        assert raised.value.code == "unauthorized" and "secret" not in str(raised.value)
    with pytest.raises(ValueError) as raised:
        Outboard(server.url, token="a\nsecret")
    assert "secret" not in str(raised.value)

    with Outboard(server.url + "/", token=server.token + "\n") as outboard:
        session = outboard.session()
        session.ask("hello")
        shown = repr([outboard, vars(outboard), vars(outboard._transport), session, session.sandbox, session.stream()])
    assert server.token not in shown + caplog.text


def test_no_binary_and_a_failed_start_give_one_clear_error_each(monkeypatch, tmp_path):
    (tmp_path / "outboard.toml").write_text("no_such_setting = 1")
    with Outboard(config=tmp_path / "outboard.toml") as outboard:
        for _ in range(2):
            with pytest.raises(StartError, match="did not start: .*no_such_setting"):
                outboard.session()
    with pytest.raises(StartError, match="can't run"):
        Outboard(binary=tmp_path / "missing")
    monkeypatch.setenv("OUTBOARD_BINARY", "")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(StartError, match="OUTBOARD_URL.*OUTBOARD_BINARY") as raised:
        Outboard()
    assert raised.value.code == "no_binary"


def test_settings_that_cannot_be_honoured_are_refused(closed_port):
    for arguments in ({"url": closed_port, "data_dir": "x"}, {"token": "x"}, {"url": "localhost:7700"}):
        with pytest.raises(ValueError):
            Outboard(**arguments)


def test_the_private_server_takes_its_settings_and_ignores_proxies(closed_port, monkeypatch, tmp_path):
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, closed_port)
    monkeypatch.setenv("OUTBOARD_URL", "")
    (tmp_path / "outboard.toml").write_text('[agents.helper]\ninstructions = "Help."')
    settings = {"data_dir": tmp_path / "data", "config": tmp_path / "outboard.toml"}
    with Outboard(**settings, env={"OUTBOARD_MODEL": "openai/gpt-5"}) as outboard:
        assert "helper" in [agent.name for agent in outboard.agents()]
        assert outboard.session(agent="helper").info().model == "openai/gpt-5"
    assert (tmp_path / "data").is_dir() and private_process(outboard).returncode is not None
    with pytest.raises(OutboardError, match="closed"):
        outboard.health()


def test_threads_share_one_restart(outboard):
    session = outboard.session()
    kill_private_server(outboard)
    with ThreadPoolExecutor(4) as pool:
        pids = pool.map(lambda _: session.info() and private_process(outboard).pid, range(4))
        assert len(set(pids)) == 1
    assert session.ask("hello").reason == "done"


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_the_private_server_ends_with_its_program(ending):
    program = """
from outboard import Outboard
outboard = Outboard()
outboard.health()
print(outboard._transport._server._process.pid, flush=True)
input()
"""
    with start_python(program) as python:
        server = os.pidfd_open(int(python.stdout.readline()))
        python.kill() if ending == "kill" else python.communicate("\n")
    assert select.select([server], [], [], TIMEOUT)[0]
    os.close(server)


def test_a_forked_process_uses_the_parents_server_and_leaves_it_running():
    program = """
import os, sys
from outboard import Outboard
with Outboard() as outboard:
    box = outboard.sandbox()
    box.exec("true")
    server = outboard._transport._server._process
    if os.fork() == 0:
        box.write_file("from", "the child")
        sys.exit()
    os.wait()
    print(box.read_text("from"), server.poll())
"""
    with start_python(program) as python:
        assert python.stdout.read() == "the child None\n"


def test_two_programs_share_a_data_folder_but_not_a_running_session(outboard, model):
    model.on("long", {"text": "A long answer, in several pieces.", "hold": "gate"})
    session = outboard.session(message="long")
    model.reached("gate")
    with Outboard(retry_seconds=0.1) as other:
        assert other.session().ask("hello").reason == "done"
        with pytest.raises(ConflictError, match="outboard serve"):
            other.get_session(session.id).wait()


def test_a_program_imports_only_what_its_first_message_needs():
    program = """
import sys, outboard
print(*{"httpx2", "pydantic"} & set(sys.modules))
def look_up(id: int) -> str: ...
with outboard.Outboard() as client, client.session(tools=[look_up]).stream("hello"):
    print(*{"asyncio", "docstring_parser", "pydantic"} & set(sys.modules))
print(all(getattr(outboard, name) for name in outboard.__all__))
"""
    with start_python(program) as python:
        assert python.stdout.read() == "\n\nTrue\n"


def test_errors_have_a_class_a_code_and_the_servers_words(outboard):
    with pytest.raises(InvalidRequestError, match="instructions") as raised:
        outboard.session(instrutcions="Help.")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), copy.status, copy.code, str(copy)) == (InvalidRequestError, 422, "invalid_input", copy.message)


def test_ids_cannot_name_another_route(outboard, box):
    session = outboard.session()
    for id in (f"{session.id}/agent", f"{session.id}?x", f"{session.id}#", f"../sandboxes/{box.id}"):
        with pytest.raises(NotFoundError):
            outboard.get_session(id)
    for id in ("", ".."):
        with pytest.raises(ValueError):
            box.process(id).stop()


def test_requests_whose_answers_are_lost_happen_once(server, model):
    attempts = {}

    def lose_twice(request, response):
        key = (request.method, request.url, request.headers.get("idempotency-key"))
        attempts[key] = attempts.get(key, 0) + 1
        if request.method == "GET" or attempts[key] > 2:
            return response
        response.read()
        if attempts[key] == 1:
            raise httpx2.ReadError("reset")
        return httpx2.Response(502, text="<html>Bad Gateway</html>")

    @tool(repeatable=False)
    def name() -> str:
        return "Ada"

    model.on("hello", call("name"), ECHO)
    with httpx2.Client(transport=Intercepting(lose_twice)) as http:
        outboard = Outboard(server.url, token=server.token, http_client=http)
        session = outboard.session(tools=[name])
        assert session.ask("hello").text == "Ada"
        assert session.sandbox.exec("echo ran >> log; cat log").stdout == "ran\n"
        assert [info.turn for info in outboard.sessions()] == [1]
        session.delete()

        with pytest.raises(ServerError, match="502 Bad Gateway"):
            http._transport.change = lambda request, response: response.close() or httpx2.Response(502)
            Outboard(server.url, token=server.token, http_client=http, retry_seconds=0).session()


def test_what_a_later_server_adds_is_ignored(server, model):
    def add_novelties(lines):
        for line in lines:
            if line.startswith("data:"):
                event = {**json.loads(line[5:]), "novel": 1}
                line = f'data: {{"type": "novel.event"}}\n\ndata: {json.dumps(event)}'
            yield f"{line}\n".encode()

    def upgrade(request, response):
        if response.headers["content-type"] == "text/event-stream":
            content = add_novelties(response.iter_lines())
            return httpx2.Response(
                200, headers={"content-type": "text/event-stream"}, content=content, extensions=response.extensions
            )
        body = {**json.loads(response.read()), "novel": 1, "effort": "novel"}
        return httpx2.Response(response.status_code, json=body)

    model.on("hello", "Hi.")
    with httpx2.Client(transport=Intercepting(upgrade)) as http:
        session = Outboard(server.url, token=server.token, http_client=http).session()
        stream = session.stream("hello")
        assert [update.type for update in stream if update.type != "delta"] == [
            "user.message",
            "agent.message",
            "turn.ended",
        ]
        assert stream.result().text == "Hi." and session.info().effort == "novel"
