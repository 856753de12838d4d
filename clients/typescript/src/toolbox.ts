import { SerialQueue } from "./async.js";
import type { ToolDefinition, ToolOutput } from "./generated/types.js";
import type { Http, RequestOptions } from "./http.js";
import * as anthropic from "./vendors/anthropic.js";
import * as openai from "./vendors/openai.js";
import * as vercel from "./vendors/vercel.js";
import { route } from "./wire.js";

/**
 * A sandbox's tools, for an agent loop of your own. Each pair of methods gives the definitions and
 * runs the calls in the shapes of one SDK. The calls of one reply run in order.
 *
 * A failed command or wrong input is a result for the model, and not an exception.
 */
export class Toolbox {
  /** The name, description and JSON Schema of each tool. */
  readonly definitions: readonly ToolDefinition[];
  readonly #http: Http;
  readonly #sandbox: string;

  /** @internal `sandbox` is the path of the sandbox's routes. */
  constructor(http: Http, sandbox: string, definitions: ToolDefinition[]) {
    this.definitions = definitions;
    this.#http = http;
    this.#sandbox = sandbox;
  }

  /**
   * Runs one call. An abort stops its command.
   *
   * @param input An object, or its JSON as the model wrote it.
   */
  async call(name: string, input: unknown, { signal }: RequestOptions = {}): Promise<ToolOutput> {
    const names = this.definitions.map((tool) => tool.name);
    if (!names.includes(name)) {
      return refusal(`There is no tool \`${name}\`. The tools are ${names.join(", ")}.`);
    }
    const fields = typeof input === "string" ? parseArguments(input) : input;
    if (typeof fields !== "object" || fields === null || Array.isArray(fields)) {
      return refusal(`${name} was not run: its input is not a JSON object.`);
    }
    return this.#http.json({
      method: "POST",
      path: this.#sandbox + route`/tools/${name}`,
      init: { body: JSON.stringify(fields), headers: { "content-type": "application/json" } },
      // A call that has a key goes on when its client hangs up, so an abort would not stop it.
      retry: signal ? "unsent" : "keyed",
      isSlow: true,
      signal,
    });
  }

  /** The `tools` of Anthropic's `messages.create`. */
  anthropic(): anthropic.Tool[] {
    return this.definitions.map(anthropic.tool);
  }

  /** Runs the calls in a reply. Returns the `content` of the next user message; empty if none. */
  async runAnthropic(
    message: anthropic.Message,
    options?: RequestOptions,
  ): Promise<anthropic.ToolResult[]> {
    const results = [];
    for (const { id, name, input } of anthropic.calls(message)) {
      results.push(anthropic.result(id, await this.call(name, input, options)));
    }
    return results;
  }

  /** The `tools` of OpenAI's `responses.create`. */
  openai(): openai.Tool[] {
    return this.definitions.map(openai.tool);
  }

  /** Runs the calls in a response. Returns the items to add to `input`; empty if none. */
  async runOpenai(response: openai.Response, options?: RequestOptions): Promise<openai.Result[]> {
    const results = [];
    for (const call of openai.calls(response)) {
      results.push(
        openai.result(call.call_id, await this.call(call.name, call.arguments, options)),
      );
    }
    return results;
  }

  /** The `tools` of OpenAI's `chat.completions.create`. */
  openaiChat(): openai.ChatTool[] {
    return this.definitions.map(openai.chatTool);
  }

  /** Runs the calls in a reply. Returns the messages to add after it; empty if none. */
  async runOpenaiChat(
    message: openai.ChatReply,
    options?: RequestOptions,
  ): Promise<openai.ChatMessage[]> {
    const outputs: [string, ToolOutput][] = [];
    for (const { id, function: call } of message.tool_calls ?? []) {
      if (call) outputs.push([id, await this.call(call.name, call.arguments, options)]);
    }
    return openai.chatMessages(outputs);
  }

  /** The `tools` of the Vercel AI SDK's `generateText` and `streamText`, which runs them itself. */
  vercel(): Record<string, vercel.Tool> {
    // That SDK starts all calls of a reply at once, but a command may need the file written before.
    const queue = new SerialQueue();
    const tools = this.definitions.map((definition) => {
      const run: vercel.Run = (input, signal) =>
        queue.run(() => this.call(definition.name, input, { signal }));
      return [definition.name, vercel.tool(definition, run)];
    });
    return Object.fromEntries(tools);
  }
}

function parseArguments(json: string): unknown {
  try {
    return JSON.parse(json.trim() || "{}");
  } catch {
    return undefined;
  }
}

function refusal(output: string): ToolOutput {
  return { output, isError: true, images: [] };
}
