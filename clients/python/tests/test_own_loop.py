"""A sandbox's tools in loops on the vendors' own SDKs."""

import pytest
from support import ECHO, call, png, together

QUESTION = {"role": "user", "content": "look around"}


@pytest.fixture
def toolbox(box, model):
    box.write_file("dot.png", png())
    model.on("look around", call("read_file", path="dot.png"), together(call("exec", command="ls"), call("exec")), ECHO)
    return box.tools()


def check(answer, model):
    assert "dot.png" in answer and "exec was not run" in answer
    assert "image/png" in str(model.requests()[-1])


def test_anthropic(toolbox, model):
    import anthropic

    messages = [QUESTION]
    with anthropic.Anthropic() as client:
        while True:
            reply = client.messages.create(
                model="claude-sonnet-5-6", max_tokens=1000, tools=toolbox.anthropic(), messages=messages
            )
            if not (results := toolbox.run_anthropic(reply)):
                break
            messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    check(reply.content[-1].text, model)


def test_openai_responses(toolbox, model):
    import openai

    items = [QUESTION]
    with openai.OpenAI() as client:
        while True:
            with client.responses.create(
                model="gpt-5", tools=toolbox.openai(), input=items, store=False, stream=True
            ) as events:
                response = list(events)[-1].response
            if not (results := toolbox.run_openai(response)):
                break
            items += [*response.output, *results]
    check(response.output_text, model)


def test_openai_chat(toolbox, model):
    import openai

    messages = [QUESTION]
    with openai.OpenAI() as client:
        while True:
            with client.chat.completions.stream(
                model="gpt-5", tools=toolbox.openai_chat(), messages=messages
            ) as stream:
                reply = stream.get_final_completion().choices[0].message
            if not (results := toolbox.run_openai_chat(reply)):
                break
            calls = [
                it.model_dump(include={"id": True, "type": True, "function": {"name", "arguments"}})
                for it in reply.tool_calls
            ]
            messages += [{"role": "assistant", "tool_calls": calls}, *results]
    check(reply.content, model)


def test_only_the_tools_that_were_offered_run(box):
    assert "exec" in box.tools() and not any(it.name.startswith("browser_") for it in box.tools().definitions)
    toolbox = box.tools(["read_file"])
    for name, input, words in [
        ("exec", {"command": "touch made"}, "no tool `exec`"),
        ("read_file", '{"path": ', "not valid JSON"),
        ("read_file", "[]", "must be a JSON object"),
    ]:
        result = toolbox.call(name, input)
        assert result.is_error and words in result.output
    assert box.list_dir() == []
    with pytest.raises(ValueError, match="no tool 'exce'; the tools are"):
        box.tools(["exce"])
