"""An agent loop of your own, with Outboard as only its computer.

outboard serve &
pip install anthropic httpx
export ANTHROPIC_API_KEY=... OUTBOARD_TOKEN=...
python examples/own_loop.py "Write a prime sieve in Python, and run it"
"""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import anthropic
import httpx
from anthropic.types import (
    ImageBlockParam,
    MessageParam,
    TextBlockParam,
    ToolParam,
    ToolResultBlockParam,
    ToolUseBlock,
)

MAX_STEPS = 50

# An image's type, by the first character of its base64.
MEDIA_TYPES: dict[str, Literal["image/png", "image/jpeg", "image/gif", "image/webp"]] = {
    "i": "image/png",
    "/": "image/jpeg",
    "R": "image/gif",
    "U": "image/webp",
}


def solve(task: str, model: str, outboard: httpx.Client) -> str:
    """Lets the model call tools until it has an answer."""
    claude = anthropic.Anthropic()
    offered: list[ToolParam] = checked(outboard.get("/v1/tools"))["data"]
    # For these too, make the sandbox with {"browser": True}.
    tools = [tool for tool in offered if not tool["name"].startswith("browser_")]
    messages: list[MessageParam] = [{"role": "user", "content": task}]
    with sandbox(outboard) as path:
        for _ in range(MAX_STEPS):
            with claude.messages.stream(model=model, max_tokens=16_000, tools=tools, messages=messages) as stream:
                reply = stream.get_final_message()
            if reply.stop_reason == "end_turn":
                return "".join(block.text for block in reply.content if block.type == "text")
            if reply.stop_reason != "tool_use":
                sys.exit(f"the model stopped early: {reply.stop_reason}")
            results = [call_tool(outboard, path, block) for block in reply.content if block.type == "tool_use"]
            messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    sys.exit(f"no answer after {MAX_STEPS} steps")


@contextmanager
def sandbox(outboard: httpx.Client) -> Iterator[str]:
    """The path of a sandbox, which starts at the first tool call. It expires if this program is killed."""
    path = "/v1/sandboxes/" + checked(outboard.post("/v1/sandboxes", json={"delete_after_seconds": 3600}))["id"]
    try:
        yield path
    finally:
        outboard.delete(path)


def call_tool(outboard: httpx.Client, path: str, call: ToolUseBlock) -> ToolResultBlockParam:
    """A failed command or wrong input is a result too, worded for the model."""
    print(f"{call.name} {call.input!r:.200}", file=sys.stderr)
    result = checked(outboard.post(f"{path}/tools/{call.name}", json=call.input))
    content: list[TextBlockParam | ImageBlockParam] = [{"type": "text", "text": result["output"]}]
    for data in result["images"]:
        content.append(
            {"type": "image", "source": {"type": "base64", "media_type": MEDIA_TYPES[data[0]], "data": data}}
        )
    return {"type": "tool_result", "tool_use_id": call.id, "content": content, "is_error": result["is_error"]}


def checked(response: httpx.Response) -> Any:
    if response.is_error:
        sys.exit(f"Outboard answered {response.status_code}: {response.text}")
    return response.json()


def main() -> None:
    parser = argparse.ArgumentParser(description="Gives a task to Claude, with an Outboard sandbox to work in.")
    parser.add_argument("task")
    parser.add_argument("--model", default="claude-sonnet-5-6")
    arguments = parser.parse_args()
    url = os.environ.get("OUTBOARD_URL") or "http://127.0.0.1:7700"
    token = os.environ.get("OUTBOARD_TOKEN") or sys.exit("set OUTBOARD_TOKEN; `outboard serve` says where it is")
    # A tool call lasts as long as its command, which has a timeout of its own.
    timeout = httpx.Timeout(10, read=None)
    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=timeout) as outboard:
        try:
            print(solve(arguments.task, arguments.model, outboard))
        except httpx.TransportError as error:
            sys.exit(f"cannot reach {url}: {error}; start `outboard serve`, or set OUTBOARD_URL")


if __name__ == "__main__":
    main()
