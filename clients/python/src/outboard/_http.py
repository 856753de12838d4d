"""The parts of HTTP that do no I/O: paths, bodies, errors and when to try again."""

import json
import os
import random
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from urllib.parse import quote

import httpx2

from ._errors import APIError, OutboardError, api_error
from ._server import Address

NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
"""Failures before the server has seen the request."""

FIRST_CONTACT_SECONDS = 1
"""How long to try a server that has never answered, since its URL is more likely wrong than it is restarting."""

OWNED_SECONDS = 3
"""How long the private server of a program that has just ended may still hold a session or a sandbox."""


def route(*segments: str | int) -> str:
    """A path under `/v1`, with each segment escaped."""
    for segment in segments:
        # No escaping keeps these from naming another route.
        if segment in ("", ".", ".."):
            raise ValueError(f"{segment!r} is not a valid id or name")
    return "/v1/" + "/".join(quote(str(segment), safe="") for segment in segments)


def without_none(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def encode_query(query: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out None, and turns `metadata={"a": …}` into `metadata.a=…`."""
    encoded = {}
    for name, value in without_none(query).items():
        if isinstance(value, Mapping):
            encoded.update({f"{name}.{key}": item for key, item in value.items()})
        else:
            encoded[name] = value.astimezone().isoformat() if isinstance(value, datetime) else value
    return encoded


def encode_json(body: object) -> bytes:
    # A lone surrogate, as in a file name that is not UTF-8, is not valid in JSON.
    return json.dumps(body, ensure_ascii=False, allow_nan=False, default=_to_plain).encode(errors="replace")


def _to_plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} can't be sent as JSON")


def decode_json(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise not_outboard() from None


def not_outboard() -> OutboardError:
    return OutboardError("bad_response", "the answer is not from an Outboard server; check `url` or OUTBOARD_URL")


def error_from(response: httpx2.Response, address: Address) -> APIError:
    status = response.status_code
    try:
        error = response.json()["error"]
        code, message = error["code"], error["message"]
    except (ValueError, LookupError, TypeError):
        message = f"{address.url} answered {status} {response.reason_phrase}, which is not an answer of Outboard's"
        return api_error(status, f"http_{status}", f"{message}; check the URL and any proxy in between")
    if status == 401:
        cause = "refused the token" if address.token else "needs a token"
        message = f"the server at {address.url} {cause}; set `token` or OUTBOARD_TOKEN to that of `outboard serve`"
    return api_error(status, code, message)


def retry_after(response: httpx2.Response) -> float:
    value = response.headers.get("retry-after", "")
    return float(value) if value.isdecimal() else 0


class Backoff:
    """Pauses that grow from 50 ms to 2 s, with jitter."""

    def __init__(self) -> None:
        self._pause = 0.025
        self._first_failure: float | None = None

    def next_pause(self, give_up_after: float, at_least: float = 0) -> float | None:
        """None if the next attempt would begin more than `give_up_after` seconds after the first failure."""
        now = time.monotonic()
        if self._first_failure is None:
            self._first_failure = now
        self._pause = min(self._pause * 2, 2)
        pause = max(at_least, self._pause * _jitter.uniform(0.5, 1))
        return pause if now + pause - self._first_failure <= give_up_after else None


# Not the module's own generator, which the program may have seeded.
_jitter = random.SystemRandom()
