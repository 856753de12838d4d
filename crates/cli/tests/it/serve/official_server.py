"""An MCP server on the official SDK: official_server.py FOLDER [modern|legacy].

Each call is noted in FOLDER/calls. Over HTTP it prints its port, and demands the token in $DESK_TOKEN.
"""

import asyncio
import base64
import json
import os
import socket
import sys
from pathlib import Path

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

FOLDER = Path(sys.argv[1])
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="

server = MCPServer("desk", instructions="Orders are numbered from one.", log_level="ERROR")


class Order(BaseModel):
    number: int
    parts: list["Order"] = []


def note(what: str) -> None:
    with (FOLDER / "calls").open("a") as calls:
        print(what, file=calls)


async def hold(name: str) -> str:
    note(f"{name} began")
    try:
        while not (FOLDER / "go").exists():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        note(f"{name} was cancelled")
        raise
    return f"{name} ended"


@server.tool(name="orders.find", annotations=ToolAnnotations(read_only_hint=True))
def find(order: Order) -> str:
    """Finds an order."""
    note("find")
    return f"Order {order.number} has left, says process {os.getpid()}."


@server.tool()
def photo() -> Image:
    return Image(data=base64.b64decode(PIXEL), format="png")


@server.tool()
def environment() -> str:
    return json.dumps(dict(os.environ))


@server.tool()
def refuse() -> str:
    raise ToolError(f"{os.environ['DESK_TOKEN']} may not do that")


@server.tool(structured_output=False)
def flood() -> str:
    return "x" * 50_000_000


@server.tool()
def crash() -> str:
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(3)


@server.tool()
async def pay() -> str:
    return await hold("pay")


@server.tool(annotations=ToolAnnotations(idempotent_hint=True))
async def sync() -> str:
    return await hold("sync")


if (FOLDER / "upgraded").exists():
    server.remove_tool("photo")
    server.add_tool(lambda: "new", name="novelty")


def serve_http(mode: str) -> None:
    import uvicorn

    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        headers = dict(scope.get("headers", []))
        if scope["type"] != "http":
            return await app(scope, receive, send)
        if headers.get(b"authorization") != f"Bearer {os.environ['DESK_TOKEN']}".encode():
            status, extra = 401, [(b"www-authenticate", b"Bearer")]
        elif mode == "legacy" and headers.get(b"mcp-protocol-version", b"") >= b"2026":
            status, extra = 400, []
        else:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": status, "headers": extra})
        await send({"type": "http.response.body"})

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run(sockets=[listener])


if sys.argv[2:]:
    serve_http(sys.argv[2])
else:
    server.run()
