"""Checks the stand-in's cloud paths, its refusals by account and its Ollama with the vendors' own clients.

Usage: accounts.py KEY URL URL_OF_AN_ACCOUNT_WITH_WORKSPACES URL_OF_OLLAMA
"""

import sys
from contextlib import contextmanager

import anthropic
import ollama
import openai
from google import genai
from google.oauth2.credentials import Credentials

KEY, URL, SPANNING, OLLAMA = sys.argv[1:]
HELLO = [{"role": "user", "content": "hello"}]


@contextmanager
def refused(kind, words):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"expected a refusal with {words!r}")


def claude(client, model="claude-opus-5-5", messages=HELLO, **options):
    with client.messages.stream(model=model, max_tokens=100, messages=messages, **options) as stream:
        return stream.get_final_message()


def gpt(client, model="gpt-6.2-sol", **options):
    with client.responses.stream(model=model, input="hello", store=False, **options) as stream:
        return stream.get_final_response()


def clouds():
    # AWS documents its Messages endpoint with Anthropic's plain client.
    bedrock = anthropic.Anthropic(api_key=KEY, base_url=f"{URL}/anthropic")
    foundry = anthropic.AnthropicFoundry(api_key=KEY, base_url=f"{URL}/anthropic")
    vertex = anthropic.AnthropicVertex(access_token=KEY, project_id="p", region="global", base_url=f"{URL}/v1")
    for message in [claude(bedrock, "global.anthropic.claude-opus-5-5"), claude(foundry), claude(vertex)]:
        assert message.content[0].text == "Done."

    azure = openai.AzureOpenAI(api_key=KEY, base_url=f"{URL}/openai/v1", api_version="v1")
    assert gpt(azure).output_text == "Done."
    assert gpt(openai.OpenAI(api_key=KEY, base_url=f"{URL}/openai/v1"), "global.openai.gpt-6.2-sol").output_text

    options = {"base_url": URL, "api_version": "v1"}
    google = genai.Client(
        vertexai=True, project="p", location="global", credentials=Credentials(KEY), http_options=options
    )
    chunks = google.models.generate_content_stream(model="gemini-4-carbon", contents="hello")
    assert "".join(chunk.text or "" for chunk in chunks) == "Done."
    with refused(genai.errors.ClientError, "no longer available"):
        list(google.models.generate_content_stream(model="gemini-4-argon", contents="hello"))


def accounts():
    client = anthropic.Anthropic(api_key=KEY, base_url=URL, _strict_response_validation=True)
    with refused(anthropic.BadRequestError, "data retention"):
        claude(client, "claude-opus-5-6")
    assert claude(client, messages=[{"role": "user", "content": "refuse"}]).stop_details.category == "cyber"

    client = anthropic.Anthropic(api_key=KEY, base_url=SPANNING)
    with refused(anthropic.BadRequestError, "anthropic-workspace-id"):
        claude(client)
    claude(client, workspace_id="wrkspc_1")

    client = openai.OpenAI(api_key=KEY, base_url=f"{URL}/v1")
    with refused(openai.BadRequestError, "must be verified"):
        gpt(client, reasoning={"summary": "auto"})
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": {}}}}]
    with refused(openai.BadRequestError, "/v1/responses"):
        client.chat.completions.create(model="gpt-5.6-sol", messages=HELLO, tools=tools, stream=True)


def local():
    client = ollama.Client(host=OLLAMA)
    assert client.ps().models == []
    assert client.show("small").modelinfo["llama.context_length"] > 4096
    assert client.generate("small").done_reason == "load"
    assert [(model.model, model.context_length) for model in client.ps().models] == [("small:latest", 4096)]
    assert client.chat("small", [{"role": "user", "content": "1" * 5000}]).prompt_eval_count == 4096


clouds()
accounts()
local()
