# Generated from _async/toolbox.py by scripts/generate.py. Do not edit.
"""A sandbox's tools, in the shapes of Anthropic's and OpenAI's SDKs.

This package depends on neither SDK, so what goes to them is typed as `Any`, and what comes from them is read by name.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from typing import Any

from .. import types
from .._http import route
from .transport import Transport


class Toolbox:
    """Tools for a model loop of your own. Calls run one after another, in the order that the model made them."""

    definitions: list[types.Tool]
    """Each tool's name, description and JSON Schema."""

    def __init__(self, transport: Transport, sandbox: str, definitions: list[types.Tool]) -> None:
        self.definitions = definitions
        self._transport = transport
        self._sandbox = sandbox

    def __contains__(self, name: object) -> bool:
        return any(tool.name == name for tool in self.definitions)

    def call(self, name: str, input: Mapping[str, Any] | str) -> types.ToolOutput:
        """Runs one call, whose input is an object or its JSON. A wrong name or input gives an error for the model."""
        if name not in self:
            return _error(f"There is no tool `{name}`. The tools are {', '.join(it.name for it in self.definitions)}.")
        try:
            fields = json.loads(input or "{}") if isinstance(input, str) else input
        except ValueError as error:
            return _error(f"{name} was not run: its input is not valid JSON: {error}")
        if not isinstance(fields, Mapping):
            return _error(f"{name} was not run: its input must be a JSON object")
        path = route("sandboxes", self._sandbox, "tools", name)
        return types.ToolOutput._read(self._transport.post(path, fields, slow=True))

    def anthropic(self) -> list[Any]:
        """The `tools` of Anthropic's `messages.create`."""
        return [
            {"name": it.name, "description": it.description, "input_schema": it.input_schema} for it in self.definitions
        ]

    def run_anthropic(self, message: Any) -> list[Any]:
        """Runs the calls in a `Message`, and returns the content of the next user message. It is empty at the end."""
        results = []
        for block in message.content:
            if block.type == "tool_use":
                result = self.call(block.name, block.input)
                content: list[Any] = [{"type": "text", "text": result.output}]
                for image in result.images:
                    source = {"type": "base64", "media_type": _media_type(image), "data": image}
                    content.append({"type": "image", "source": source})
                results.append(
                    {"type": "tool_result", "tool_use_id": block.id, "content": content, "is_error": result.is_error}
                )
        return results

    def openai(self) -> list[Any]:
        """The `tools` of OpenAI's `responses.create`."""
        # Strict mode would make every optional field required.
        return [{"type": "function", **_function(tool), "strict": False} for tool in self.definitions]

    def run_openai(self, response: Any) -> list[Any]:
        """Runs the calls in a `Response`, and returns the items to add to the input. It is empty at the end."""
        items = []
        for item in response.output:
            if item.type == "function_call":
                result = self.call(item.name, item.arguments)
                images = [{"type": "input_image", "image_url": _data_url(image)} for image in result.images]
                output = [{"type": "input_text", "text": result.output}, *images] if images else result.output
                items.append({"type": "function_call_output", "call_id": item.call_id, "output": output})
        return items

    def openai_chat(self) -> list[Any]:
        """The `tools` of OpenAI's `chat.completions.create`."""
        return [{"type": "function", "function": _function(tool)} for tool in self.definitions]

    def run_openai_chat(self, message: Any) -> list[Any]:
        """Runs the calls in a `ChatCompletionMessage`, and returns the messages to add. It is empty at the end."""
        messages: list[Any] = []
        images = []
        for call in message.tool_calls or ():
            result = self.call(call.function.name, call.function.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result.output})
            images += [{"type": "image_url", "image_url": {"url": _data_url(image)}} for image in result.images]
        if images:
            # A tool message can hold only text.
            messages.append({"role": "user", "content": images})
        return messages


def _error(text: str) -> types.ToolOutput:
    return types.ToolOutput(output=text, is_error=True, images=[])


def _function(tool: types.Tool) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}


def _media_type(image: str) -> str:
    """The server gives one of four formats, in base64."""
    signatures = {b"\x89PN": "image/png", b"GIF": "image/gif", b"RIF": "image/webp"}
    return signatures.get(base64.b64decode(image[:4]), "image/jpeg")


def _data_url(image: str) -> str:
    return f"data:{_media_type(image)};base64,{image}"
