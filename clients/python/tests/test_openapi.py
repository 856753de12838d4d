"""The OpenAPI document works for people who generate a client of their own."""

import os
import sys
from pathlib import Path

from support import ECHO, ROOT, call, run

PROGRAM = """
import sys

from generated import AuthenticatedClient
from generated.api.sessions import create_session, delete_session, list_events, list_sessions
from generated.models import AgentMessageEvent, EventPage, NewSession, SessionInfo, SessionInfoPage, TurnEndedEvent

with AuthenticatedClient(sys.argv[1], token=sys.argv[2]) as client:
    session = create_session.sync(client=client, body=NewSession(message="hello"))
    assert isinstance(session, SessionInfo)
    after, text, has_ended = 0, "", False
    while not has_ended:
        page = list_events.sync(session.id, client=client, after=after, wait=30)
        assert isinstance(page, EventPage)
        for event in page.data:
            after, has_ended = event.seq, has_ended or isinstance(event, TurnEndedEvent)
            if isinstance(event, AgentMessageEvent):
                text = event.text
    sessions = list_sessions.sync(client=client)
    assert isinstance(sessions, SessionInfoPage) and sessions.data[0].id == session.id
    assert delete_session.sync_detailed(session.id, client=client).status_code < 300
    print(text)
"""


def test_a_generated_client_type_checks_and_completes_a_turn(server, model):
    model.on("hello", call("exec", command="echo from the sandbox"), ECHO)
    Path("program.py").write_text(PROGRAM)
    tools = Path(sys.executable).parent
    options = ["--meta", "none", "--output-path", "generated", "--fail-on-warning"]
    # The generator formats its output with ruff.
    env = {**os.environ, "PATH": str(tools)}
    run(tools / "openapi-python-client", "generate", "--path", ROOT / "docs/openapi.json", *options, env=env)
    # This module is the same for every document, and has errors of its own.
    Path("mypy.ini").write_text("[mypy]\n[mypy-generated.client]\nignore_errors = True\n")
    run(sys.executable, "-m", "mypy", "--strict", "--cache-dir", os.devnull, "generated", "program.py")
    assert "from the sandbox" in run(sys.executable, "program.py", server.url, server.token)
