// The shapes of OpenAI's Responses and Chat Completions APIs. They fit its SDK's types without
// depending on it.

import type { ToolDefinition, ToolOutput } from "../generated/types.js";
import { dataUrl } from "./images.js";

interface FunctionDefinition {
  name: string;
  description: string;
  parameters: Record<string, unknown>;
}

export interface Tool extends FunctionDefinition {
  type: "function";
  strict: false;
}

export interface Response {
  output: readonly { type: string }[];
}

interface FunctionCall {
  type: "function_call";
  call_id: string;
  name: string;
  arguments: string;
}

type Part = { type: "input_text"; text: string } | { type: "input_image"; image_url: string };

export interface Result {
  type: "function_call_output";
  call_id: string;
  output: string | Part[];
}

export interface ChatTool {
  type: "function";
  function: FunctionDefinition;
}

export interface ChatReply {
  tool_calls?: readonly { id: string; function?: { name: string; arguments: string } }[] | null;
}

export type ChatMessage =
  | { role: "tool"; tool_call_id: string; content: string }
  | { role: "user"; content: { type: "image_url"; image_url: { url: string } }[] };

/** Strict mode would make every optional field required. */
export function tool({ name, description, inputSchema }: ToolDefinition): Tool {
  return { type: "function", name, description, parameters: inputSchema, strict: false };
}

export function calls(response: Response): FunctionCall[] {
  return response.output.filter((item): item is FunctionCall => item.type === "function_call");
}

export function result(id: string, { output, images }: ToolOutput): Result {
  const parts: Part[] = [
    { type: "input_text", text: output },
    ...images.map((data): Part => ({ type: "input_image", image_url: dataUrl(data) })),
  ];
  return { type: "function_call_output", call_id: id, output: images.length ? parts : output };
}

export function chatTool({ name, description, inputSchema }: ToolDefinition): ChatTool {
  return { type: "function", function: { name, description, parameters: inputSchema } };
}

/** A tool message holds only text, so any images follow in a user message. */
export function chatMessages(outputs: [id: string, output: ToolOutput][]): ChatMessage[] {
  const messages = outputs.map(
    ([id, { output }]): ChatMessage => ({ role: "tool", tool_call_id: id, content: output }),
  );
  const content = outputs
    .flatMap(([, { images }]) => images)
    .map((data) => ({ type: "image_url" as const, image_url: { url: dataUrl(data) } }));
  return content.length > 0 ? [...messages, { role: "user", content }] : messages;
}
