"""Talks to the stand-in through a vendor's own SDK, and prints what the SDK made of each answer, as JSON.

Usage: clients.py Messages|Responses|Chat|Gemini
"""

import json
import os
import sys

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}


class Messages:
    def __init__(self):
        import anthropic

        self.client = anthropic.Anthropic(max_retries=0, _strict_response_validation=True)
        self.error = anthropic.APIStatusError

    def user(self, text):
        return {"role": "user", "content": text}

    def results(self, calls):
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": input["path"]} for id, _, input in calls]
        return [{"role": "user", "content": blocks}]

    def ask(self, system, history):
        with self.client.messages.stream(
            model="claude-sonnet-5-6",
            max_tokens=1000,
            system=system,
            messages=history,
            tools=[{"name": "read_file", "input_schema": SCHEMA}],
            thinking={"type": "adaptive", "display": "summarized"},
        ) as stream:
            message = stream.get_final_message()
        history.append({"role": "assistant", "content": message.content})
        usage = message.usage
        prompt = usage.input_tokens + usage.cache_creation_input_tokens + usage.cache_read_input_tokens
        return {
            "text": "".join(block.text for block in message.content if block.type == "text"),
            "reasoning": "".join(block.thinking for block in message.content if block.type == "thinking"),
            "calls": [(block.id, block.name, block.input) for block in message.content if block.type == "tool_use"],
            "usage": [prompt, usage.cache_read_input_tokens, usage.output_tokens],
            "cut_short": message.stop_reason == "max_tokens",
        }


class Failed(Exception):
    """A failure that the SDK hands over as an event."""


class OpenAI:
    def __init__(self):
        import openai

        self.client = openai.OpenAI(max_retries=0, _strict_response_validation=True)
        self.error = (openai.APIError, Failed)

    def user(self, text):
        return {"role": "user", "content": text}


class Responses(OpenAI):
    def results(self, calls):
        return [{"type": "function_call_output", "call_id": id, "output": input["path"]} for id, _, input in calls]

    def ask(self, system, history):
        with self.client.responses.stream(
            model="gpt-6.2-sol",
            instructions=system,
            input=history,
            tools=[{"type": "function", "name": "read_file", "parameters": SCHEMA, "strict": False}],
            reasoning={"effort": "low", "summary": "auto"},
            include=["reasoning.encrypted_content"],
            store=False,
        ) as stream:
            events = list(stream)
        response = events[-1].response
        if response.error:
            raise Failed(response.error.message)
        history.extend(item.model_dump(exclude_none=True) for item in response.output)
        text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
        assert text == response.output_text
        usage = response.usage
        calls = [item for item in response.output if item.type == "function_call"]
        return {
            "text": text,
            "reasoning": "".join(it.delta for it in events if it.type == "response.reasoning_summary_text.delta"),
            "calls": [(call.call_id, call.name, json.loads(call.arguments)) for call in calls],
            "usage": [usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens],
            "cut_short": response.status == "incomplete",
            "dropped": [change.reason for change in response.input_transformations or []],
        }


class Chat(OpenAI):
    def results(self, calls):
        return [{"role": "tool", "tool_call_id": id, "content": input["path"]} for id, _, input in calls]

    def ask(self, system, history):
        with self.client.chat.completions.stream(
            model="deepseek-flash",
            messages=[{"role": "system", "content": system}, *history],
            tools=[{"type": "function", "function": {"name": "read_file", "parameters": SCHEMA}}],
            stream_options={"include_usage": True},
        ) as stream:
            completion = stream.until_done().current_completion_snapshot
        choice, usage = completion.choices[0], completion.usage
        history.append(choice.message.model_dump(exclude_none=True))
        calls = choice.message.tool_calls or []
        return {
            "text": choice.message.content,
            "reasoning": getattr(choice.message, "reasoning_content", ""),
            "calls": [(call.id, call.function.name, json.loads(call.function.arguments)) for call in calls],
            "usage": [usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens],
            "cut_short": choice.finish_reason == "length",
        }


class Gemini:
    def __init__(self):
        from google import genai

        self.client = genai.Client()
        self.error = genai.errors.APIError

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def results(self, calls):
        responses = [{"id": id, "name": name, "response": {"output": input["path"]}} for id, name, input in calls]
        return [{"role": "user", "parts": [{"function_response": response} for response in responses]}]

    def ask(self, system, history):
        config = {
            "system_instruction": system,
            "tools": [{"function_declarations": [{"name": "read_file", "parameters_json_schema": SCHEMA}]}],
            "thinking_config": {"include_thoughts": True, "thinking_level": "LOW"},
        }
        stream = self.client.models.generate_content_stream(model="gemini-3.8-flash", contents=history, config=config)
        chunks = list(stream)
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
        parts = [part for part in parts if part.text != "" or part.thought_signature]
        history.append({"role": "model", "parts": parts})
        usage = chunks[-1].usage_metadata
        output = usage.candidates_token_count + usage.thoughts_token_count
        calls = [part.function_call for part in parts if part.function_call]
        return {
            "text": "".join(part.text for part in parts if part.text and not part.thought),
            "reasoning": "".join(part.text for part in parts if part.thought),
            "calls": [(call.id, call.name, call.args) for call in calls],
            "usage": [usage.prompt_token_count, usage.cached_content_token_count, output],
            "cut_short": chunks[-1].candidates[0].finish_reason == "MAX_TOKENS",
        }


def attempt(sdk, system, history):
    try:
        return sdk.ask(system, history)
    except sdk.error as error:
        return {"error": str(error), "status": getattr(error, "status_code", None) or getattr(error, "code", None)}


def main():
    bases = [value for name, value in os.environ.items() if name.endswith("_BASE_URL")]
    assert len(bases) == 4 and all(base.startswith("http://127.0.0.1:") for base in bases)
    sdk = globals()[sys.argv[1]]()
    system, history, seen = "Be brief.", [sdk.user("read both")], {}
    seen["calls"] = sdk.ask(system, history)
    history += sdk.results(seen["calls"]["calls"])
    seen["answer"] = sdk.ask(system, history)
    history.append(sdk.user("thanks"))
    seen["changed prefix"] = attempt(sdk, "Be long.", list(history))
    seen["next turn"] = sdk.ask(system, history)
    for cue in ["length", "rate limit", "stream error"]:
        seen[cue] = attempt(sdk, system, [sdk.user(cue)])
    seen["overflow"] = attempt(sdk, system, [sdk.user("long " * 10_000)])
    json.dump(seen, sys.stdout)


main()
