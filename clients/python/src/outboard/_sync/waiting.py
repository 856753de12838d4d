# Generated from _async/waiting.py by scripts/generate.py. Do not edit.
"""Finds the calls that wait for an answer."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from .. import types
from .._errors import NotFoundError
from .._http import route
from .._result import WaitingCall, read_event
from .transport import Transport


class WaitingCalls:
    """The waiting calls of a session and of its subagents, kept up to date from their events."""

    def __init__(self, transport: Transport, session: str, after: int | None = None) -> None:
        """`after` is a `seq` at which no call waited, if one is known."""
        self._transport = transport
        self._session = session
        self._after = after
        self._calls: dict[str, WaitingCall] = {}
        self._subagents: dict[str, WaitingCalls] = {}

    @property
    def may_have_any(self) -> bool:
        return self._after is None or bool(self._calls or self._subagents)

    def apply(self, event: types.Event) -> None:
        """Takes the next event of the session. One that it has already seen changes nothing."""
        if self._after is None or event.seq <= self._after:
            return
        self._after = event.seq
        match event:
            case types.ToolWaitingEvent():
                call = WaitingCall(self._session, event.call, event.name, event.input, event.on, event.seq)
                self._calls[event.call] = call
            case types.ToolApprovedEvent() | types.ToolStartedEvent() | types.ToolFinishedEvent():
                self._calls.pop(event.call, None)
            case types.SubagentWaitingEvent():
                self._subagents.setdefault(event.child, WaitingCalls(self._transport, event.child))
            case types.SubagentFinishedEvent():
                self._subagents.pop(event.child, None)
            case types.TurnEndedEvent():
                self._calls.clear()
                self._subagents.clear()

    def read(self) -> list[WaitingCall]:
        """Asks the server for the newest events first, so that no call that has been answered is among them."""
        if self._after is None:
            info = self._transport.get(route("sessions", self._session))
            self._after = info["last_seq"] if info["status"] == "idle" else find_turn_start(self._transport, info)
        for data in self._transport.pages(route("sessions", self._session, "events"), {"after": self._after}):
            if event := read_event(data):
                self.apply(event)
        calls = list(self._calls.values())
        for subagent in self._subagents.values():
            with suppress(NotFoundError):
                calls += subagent.read()
        return calls


def find_turn_start(transport: Transport, info: dict[str, Any]) -> int:
    """The `seq` after which the session's latest turn began."""
    before: int | str | None = info["last_seq"] + 1
    while before is not None:
        page = transport.get(route("sessions", info["id"], "events"), {"before": before, "limit": 100})
        for event in reversed(page["data"]):
            if event["type"] == "turn.started":
                return int(event["seq"]) - 1
        before = page["next"]
    return 0
