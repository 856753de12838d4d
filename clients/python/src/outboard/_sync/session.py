# Generated from _async/session.py by scripts/generate.py. Do not edit.
"""A conversation with an agent."""

from __future__ import annotations

import base64
import os
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, Unpack

from .. import types
from .._errors import NotFoundError
from .._http import route, without_none
from .._result import Result, Update, WaitingCall, read_event, read_update
from .._tool import output_text
from . import runtime
from .events import EventStream
from .sandbox import Sandbox
from .transport import Transport
from .turn import Handlers, TurnStream
from .waiting import WaitingCalls

Attachment = bytes | os.PathLike[str] | types.NewAttachmentParams
CallOrId: TypeAlias = "WaitingCall | types.ToolWaitingEvent | str"


class MessageOptions(types.MessageSettingsParams, total=False):
    """What `ask`, `stream` and `send` take besides the text."""

    attachments: Sequence[Attachment]
    """Images, each as its bytes or the `Path` of its file."""
    idempotency_key: str | None
    """A message with a key that was used in the last seven days is not sent again."""


class Session:
    """A handle on one conversation. A turn goes on whether or not one is kept.

    Get one from the client's `session()` or `get_session()`.
    """

    id: str
    """Keep it to find the session again."""
    sandbox: Sandbox
    """The computer that the agent works on. It starts when it is first used."""

    def __init__(self, transport: Transport, info: dict[str, Any], handlers: Handlers) -> None:
        self.id = info["id"]
        self.sandbox = Sandbox(transport, info["sandbox"]["id"])
        self._transport = transport
        self._handlers = handlers
        if transport.is_private:
            transport.opened.add(self.id)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    def ask(self, text: str, *, timeout: float | None = None, **options: Unpack[MessageOptions]) -> Result:
        """Sends a message, runs the function tools that the model calls, and returns its answer.

        Args:
            timeout: Seconds to wait for the answer. The turn goes on after that.

        Raises:
            TurnError: The turn failed, reached a limit or was cancelled.
            WaitingError: It waits for an answer that this handle has no function for.
            WaitTimeoutError: `timeout` passed first.
        """
        if text is None:
            raise TypeError("`ask` needs a message; to get the last turn's answer, use `wait()`")
        return self._stream(text, timeout, options).result()

    def stream(
        self, text: str | None = None, *, timeout: float | None = None, **options: Unpack[MessageOptions]
    ) -> TurnStream:
        """Like `ask`, with the turn's events and text as they come. Without a message it is like `wait`."""
        return self._stream(text, timeout, options)

    def wait(self, *, timeout: float | None = None) -> Result:
        """Waits until the session is idle, and returns the answer of its last turn. It raises as `ask` does.

        It runs the calls that wait, so this is how a program goes on after a restart.
        """
        return self.stream(timeout=timeout).result()

    def send(self, text: str, **options: Unpack[MessageOptions]) -> str:
        """Sends a message, and returns its id once it is stored. By default it steers a turn that is open."""
        return self._send(text, options)

    def cancel(self) -> None:
        """Ends the open turn, if there is one, with its commands, subagents and functions."""
        # Listed first, since a queued turn may begin at once.
        running = self._handlers.runner.running(self.id)
        self._transport.post(self._route("cancel"))
        self._handlers.runner.cancel(running)

    def compact(self) -> None:
        """Has the conversation summarised at the next safe point. An event tells the outcome."""
        self._transport.post(self._route("compact"))

    def resume(self) -> None:
        """Revives a session that is `failed`."""
        self._transport.request("POST", self._route("resume"))

    def waiting(self) -> list[WaitingCall]:
        """The calls that wait for an answer, those of its subagents included."""
        return WaitingCalls(self._transport, self.id).read()

    def approve(self, call: CallOrId) -> None:
        """Lets a call run. A second answer to a call raises `ConflictError`."""
        self._answer(call, {"approve": True})

    def deny(self, call: CallOrId, reason: str | None = None) -> None:
        """Refuses a call, and tells the model the reason."""
        self._answer(call, {"approve": False, "reason": reason})

    def answer(self, call: CallOrId, output: object, *, is_error: bool = False) -> None:
        """Gives the result of a call to one of `client_tools`. Anything but a string is sent as JSON."""
        self._answer(call, {"output": output_text(output), "is_error": is_error})

    def events(self, after: int = 0) -> Generator[types.Event]:
        """The stored events whose `seq` is above `after`, oldest first."""
        for data in self._transport.pages(self._route("events"), {"after": after}):
            if event := read_event(data):
                yield event

    def follow(self, after: int = 0) -> Generator[Update]:
        """Events above `after`, past and future, each once and in order, with deltas between them.

        It reconnects by itself, and ends when the session is deleted. It runs no function tools.
        """
        stream = EventStream(self._transport, self._route("events"), {"after": after})
        stream.connect()
        try:
            with closing(stream.read()) as updates:
                for data in updates:
                    if update := read_update(data):
                        yield update
        except NotFoundError:
            return

    def attachment(self, id: str) -> bytes:
        """An image that an event lists."""
        return (self._transport.request("GET", self._route("attachments", id))).content

    def info(self) -> types.SessionInfo:
        """Its status, usage and labels now."""
        return types.SessionInfo._read(self._transport.get(self._route()))

    def agent(self) -> types.Agent:
        """Its settings, without secrets."""
        return types.Agent._read(self._transport.get(self._route("agent")))

    def update(self, **changes: Unpack[types.SessionUpdateParams]) -> types.SessionInfo:
        """Changes its title, labels or settings. `None` as the value of a label, a variable or a limit removes it."""
        return types.SessionInfo._read(self._transport.json("PATCH", self._route(), body=changes, slow=True))

    def diff(self, *, warn_ignored: bool = False) -> bytes:
        """The agent's changes, as a patch for `git apply`. It is bytes, since files can be in any encoding."""
        query = {"warn_ignored": warn_ignored}
        return (self._transport.request("GET", self._route("diff"), query=query, slow=True)).content

    def push(self, branch: str, message: str | None = None) -> types.Pushed:
        """Pushes the work to a branch of `repo`. `message` is for the commit of what the agent left uncommitted."""
        body = {"branch": branch, "message": message}
        return types.Pushed._read(self._transport.post(self._route("push"), body, slow=True))

    def fork(self, *, sandbox: types.SandboxConfigParams | None = None, idempotency_key: str | None = None) -> Session:
        """A new session with a copy of the conversation and the files, and the same functions. No turn may be open."""
        info = self._transport.post(self._route("fork"), {"sandbox": sandbox}, key=idempotency_key, slow=True)
        return Session(self._transport, info, self._handlers)

    def delete(self) -> None:
        """Deletes it, with its subagents and its sandbox. A `dir` is never touched."""
        self._transport.delete(self._route())
        self._handlers.runner.cancel(self._handlers.runner.running(self.id))
        self._transport.opened.discard(self.id)

    def _stream(self, text: str | None, timeout: float | None, options: MessageOptions) -> TurnStream:
        send = partial(self._send, text, options) if text is not None or options else None
        may_be_repeat = options.get("idempotency_key") is not None
        return TurnStream(self._transport, self.id, self._handlers, send, may_be_repeat, timeout)

    def _send(self, text: str | None, options: MessageOptions) -> str:
        body = without_none({"text": text, **options})
        key = body.pop("idempotency_key", None)
        if attachments := options.get("attachments"):
            body["attachments"] = [runtime.run_blocking(_encode_attachment, it) for it in attachments]
        sent = self._transport.post(self._route("messages"), body, key=key)
        return str(sent["id"])

    def _answer(self, call: CallOrId, answer: dict[str, Any]) -> None:
        session, id = (self.id, call) if isinstance(call, str) else (call.session, call.call)
        self._transport.post(route("sessions", session, "calls", id), answer)

    def _route(self, *rest: str) -> str:
        return route("sessions", self.id, *rest)


def _encode_attachment(attachment: Attachment) -> types.NewAttachmentParams:
    if isinstance(attachment, dict):
        return attachment
    data = attachment if isinstance(attachment, bytes) else Path(attachment).read_bytes()
    return {"data": base64.b64encode(data).decode()}
