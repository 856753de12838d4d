"""Drives `outboard mcp` with the official client: official_client.py OUTBOARD MODE VERSION PNG."""

import asyncio
import json
import os
import subprocess
import sys
from typing import Any

from mcp import Client, MCPError, StdioServerParameters
from mcp.types import ImageContent, TextContent

OUTBOARD, MODE, VERSION, PIXEL = sys.argv[1:]


def started() -> int:
    listed = json.loads(subprocess.check_output([OUTBOARD, "sandbox", "list", "--json"]))
    return sum(sandbox["state"] != "none" for sandbox in listed["data"])


async def call(client: Client, name: str, is_error: bool = False, **arguments: Any) -> str:
    result = await client.call_tool(name, arguments)
    assert result.is_error == is_error and isinstance(result.content[0], TextContent), result
    return result.content[0].text


async def main() -> None:
    server = StdioServerParameters(command=OUTBOARD, args=["mcp"], env=dict(os.environ))
    async with Client(server, mode=MODE) as client:
        assert client.protocol_version == VERSION, client.protocol_version
        if MODE == "legacy":
            await client.send_ping()
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        hints = {name: tool.annotations and tool.annotations.read_only_hint for name, tool in tools.items()}
        assert hints["read_file"] is True and hints["exec"] is False and hints["write_file"] is False, hints
        assert tools["exec"].input_schema["required"] == ["command"]
        assert "command" in await call(client, "exec", is_error=True)
        try:
            await client.call_tool("exce", {})
            raise AssertionError("an unknown tool was called")
        except MCPError as error:
            assert "`exec`" in str(error), error
        assert started() == 0

        await call(client, "write_file", path="notes/é.txt", content="one\ntwo\n")
        assert "two\n[Exit code 3]" in await call(client, "exec", is_error=True, command="cat notes/*; exit 3")
        assert started() == 1

        await call(client, "exec", command=f"mkfifo pipe; echo {PIXEL} | base64 -d > dot.png")
        image = (await client.call_tool("read_file", {"path": "dot.png"})).content[1]
        assert isinstance(image, ImageContent) and (image.mime_type, image.data) == ("image/png", PIXEL), image

        # Neither ends unless both run at once.
        read, _ = await asyncio.gather(
            call(client, "exec", command="cat pipe"), call(client, "exec", command="echo met > pipe")
        )
        assert "met" in read

        holder = asyncio.create_task(call(client, "exec", command="flock lock sh -c 'echo > pipe; sleep 600'"))
        await call(client, "exec", command="cat pipe")
        holder.cancel()
        await call(client, "exec", command="flock lock true", timeout_seconds=60)
    print("done")


asyncio.run(main())
