"""An MCP server on stdio that lists its tools carelessly, in the way that its argument names."""

import base64
import json
import sys
import time
from pathlib import Path

MODE = sys.argv[1]
# Given a folder, it runs only while that holds the file `up`, and never answers while it holds `hang`.
SWITCHES = Path(sys.argv[2]) if len(sys.argv) > 2 else None


def tool(name, **more):
    return {"name": name, "inputSchema": {"type": "object"}, **more}


def page(cursor):
    if MODE == "empty_cursor" or (MODE == "refused_cursor" and cursor is None):
        return {"tools": [tool("query")], "nextCursor": ""}
    if MODE == "valid_empty_cursor":
        return {"tools": [tool("query")], "nextCursor": ""} if cursor is None else {"tools": [tool("second")]}
    if MODE == "same_cursor":
        return {"tools": [tool("query")], "nextCursor": "again"}
    if MODE == "endless":
        return {"tools": [tool("query")], "nextCursor": f"{cursor or ''}+"}
    if MODE == "malformed":
        huge = {"type": "object", "description": "x" * 200_000}
        twin = tool("query", description="Another")
        return {"tools": [tool("query"), twin, {"name": "bare"}, {}, tool("huge", inputSchema=huge)]}
    return None


def result(method, params):
    if method == "initialize":
        info = {"name": "careless", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        return page(params.get("cursor"))
    if method == "tools/call":
        data = base64.b64encode(Path(params["arguments"]["image"]).read_bytes()).decode()
        content = [{"type": "text", "text": "one row"}, {"type": "image", "mimeType": "image/png", "data": data}]
        return {"content": content, "structuredContent": {"name": "Ada"}}
    return None


for line in sys.stdin:
    if SWITCHES and (SWITCHES / "hang").exists():
        time.sleep(600)
    if SWITCHES and not (SWITCHES / "up").exists():
        sys.exit("switched off")
    request = json.loads(line)
    if "id" in request:
        found = result(request["method"], request.get("params") or {})
        answer = {"error": {"code": -32601, "message": "no"}} if found is None else {"result": found}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
