"""What a turn's events add up to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from . import types

Update: TypeAlias = "types.Event | types.Delta"


@dataclass(frozen=True)
class Result:
    """How a turn ended. As a string it is its `text`."""

    turn: int
    """The turn's number, from 1."""
    reason: types.EndReason | str
    """`done`, unless this is the `result` of a `TurnError`."""
    text: str
    """The model's last reply that has text."""
    error: types.Problem | None

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class WaitingCall:
    """A tool call that waits for approval, or for its result from a client."""

    session: str
    """The session to answer it on, which may be a subagent."""
    call: str
    name: str
    input: Any
    on: types.WaitingOn | str
    seq: int
    """That of its `tool.waiting` event."""


def read_update(data: dict[str, Any]) -> Update | None:
    """None for a type that this release doesn't know."""
    return types.Delta._read(data) if data.get("type") == "delta" else read_event(data)


def read_event(data: dict[str, Any]) -> types.Event | None:
    """None for a type that this release doesn't know."""
    model = types.EVENT_TYPES.get(data.get("type", ""))
    return model._read(data) if model else None


class FinalText:
    """A turn's last reply that has text. One that was cut off is joined with the reply that continues it."""

    def __init__(self) -> None:
        self.text = ""
        self._is_continued = False

    def add(self, message: types.AgentMessageEvent) -> None:
        if not self._is_continued and message.text.strip():
            self.text = ""
        self.text += message.text
        self._is_continued = message.unfinished


class LiveText:
    """Turns deltas, which can be missed or start again, into text that can be printed as it comes.

    The stored message is the truth, and supplies what the deltas lacked. If a retry contradicts text that has
    been given out, the new reply follows in full, as a new paragraph.
    """

    def __init__(self) -> None:
        self._received = ""
        self._shown = ""
        self._next_index: int | None = 0
        self._separator = ""

    def add(self, update: Update) -> str:
        """The text to show next, which may be empty."""
        if isinstance(update, types.Delta) and update.call is None:
            if update.index == 0:
                self._received, self._next_index = "", 0
            if update.index is None or update.index != self._next_index:
                self._next_index = None
                return ""
            self._next_index = update.index + 1
            if update.kind == "text":
                self._received += update.text
            # A retry may still turn out to repeat what was shown.
            return "" if self._shown.startswith(self._received) else self._show(self._received)
        if isinstance(update, types.ModelRetryingEvent | types.HarnessRestartedEvent):
            self._received, self._next_index = "", 0
        if isinstance(update, types.AgentMessageEvent):
            rest = self._show(update.text) if update.text else ""
            if self._shown and not update.unfinished:
                self._separator = "\n\n"
            self._received, self._shown, self._next_index = "", "", 0
            return rest
        return ""

    def _show(self, text: str) -> str:
        new = self._separator + text[len(self._shown) :] if text.startswith(self._shown) else "\n\n" + text
        self._shown, self._separator = text, ""
        return new
