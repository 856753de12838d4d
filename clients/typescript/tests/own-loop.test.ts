// The vendors' own SDKs, against the strict stand-in. `tsc` checks that the shapes fit their types.

import assert from "node:assert/strict";
import { test } from "node:test";
import { createAnthropic } from "@ai-sdk/anthropic";
import Anthropic from "@anthropic-ai/sdk";
import { stepCountIs, streamText } from "ai";
import OpenAI from "openai";
import { ECHO, PNG, startModel, startServer } from "./support.js";

const model = await startModel();
const box = await (await startServer({})).client().sandbox();
await box.writeFile("dot.png", PNG);
const toolbox = await box.tools();
const openai = new OpenAI({ baseURL: `${model.url}/v1`, apiKey: model.key });

/** A prompt whose calls need to run in order, and give a text, an image and an error. */
function task(word: string): Promise<string> {
  const calls = [
    { name: "exec", input: { command: `sleep 0.05; echo ${word} > note`, timeout_seconds: 30 } },
    { name: "read_file", input: { path: "note" } },
    { name: "read_file", input: { path: "dot.png" } },
    { name: "exec", input: { command: "exit 7" } },
  ];
  return model.prompt({ calls }, ECHO);
}

async function assertSawResults(word: string): Promise<void> {
  const request = JSON.stringify(await model.lastRequest());
  for (const part of [`1\\t${word}`, "[Exit code 7]", "image/png", PNG.toString("base64")]) {
    assert.ok(request.includes(part), `no ${part} in ${request}`);
  }
}

test("Anthropic's SDK", async () => {
  const anthropic = new Anthropic({ baseURL: model.url, apiKey: model.key });
  const messages: Anthropic.MessageParam[] = [{ role: "user", content: await task("anthropic") }];
  for (;;) {
    const request = { model: "claude-sonnet-5-6", max_tokens: 1000, tools: toolbox.anthropic() };
    const reply = await anthropic.messages.create({ ...request, messages });
    const results = await toolbox.runAnthropic(reply);
    if (results.length === 0) break;
    assert.deepEqual(
      results.map((it) => it.is_error),
      [false, false, false, true],
    );
    messages.push(
      { role: "assistant", content: reply.content },
      { role: "user", content: results },
    );
  }
  await assertSawResults("anthropic");
});

test("OpenAI's SDK, with Responses", async () => {
  const input: OpenAI.Responses.ResponseInput = [
    { role: "user", content: await task("responses") },
  ];
  for (;;) {
    const request = { model: "gpt-5", store: false, tools: toolbox.openai(), input };
    const events = await openai.responses.create({ ...request, stream: true });
    let response: OpenAI.Responses.Response | undefined;
    for await (const event of events)
      if (event.type === "response.completed") response = event.response;
    assert.ok(response);
    const results = await toolbox.runOpenai(response);
    if (results.length === 0) break;
    input.push(...response.output.filter((item) => item.type === "function_call"), ...results);
  }
  await assertSawResults("responses");
});

test("OpenAI's SDK, with Chat Completions", async () => {
  const messages: OpenAI.ChatCompletionMessageParam[] = [
    { role: "user", content: await task("chat") },
  ];
  for (;;) {
    const request = { model: "gpt-5", tools: toolbox.openaiChat(), messages };
    const reply = await openai.chat.completions.stream(request).finalMessage();
    const results = await toolbox.runOpenaiChat(reply);
    if (results.length === 0) break;
    messages.push({ role: "assistant", tool_calls: reply.tool_calls ?? [] }, ...results);
  }
  await assertSawResults("chat");
});

test("the Vercel AI SDK", async () => {
  const anthropic = createAnthropic({ baseURL: `${model.url}/v1`, apiKey: model.key });
  const { text } = streamText({
    model: anthropic("claude-sonnet-5-6"),
    tools: toolbox.vercel(),
    stopWhen: stepCountIs(3),
    prompt: await task("vercel"),
  });
  assert.match(await text, /vercel/);
  await assertSawResults("vercel");
});

test("only the tools that were offered run, and wrong input is a result", async () => {
  assert.ok(!toolbox.definitions.some(({ name }) => name.startsWith("browser_")));
  const reading = await box.tools(["read_file"]);
  assert.deepEqual(await reading.call("exec", { command: "true" }), {
    output: "There is no tool `exec`. The tools are read_file.",
    isError: true,
    images: [],
  });
  assert.match((await reading.call("read_file", '{"path": "no')).output, /not a JSON object/);
  assert.match((await reading.call("read_file", { filePath: "a" })).output, /`filePath`/);
  await assert.rejects(box.tools(["shell"]), /no tool `shell`; the tools are .*exec/);
});
