// The shapes of Anthropic's Messages API. They fit its SDK's types without depending on it.

import type { ToolDefinition, ToolOutput } from "../generated/types.js";
import { type ImageType, imageType } from "./images.js";

export interface Tool {
  name: string;
  description: string;
  input_schema: { type: "object"; [keyword: string]: unknown };
}

export interface Message {
  content: readonly { type: string }[];
}

interface ToolUse {
  type: "tool_use";
  id: string;
  name: string;
  input: unknown;
}

type Image = { type: "image"; source: { type: "base64"; media_type: ImageType; data: string } };

export interface ToolResult {
  type: "tool_result";
  tool_use_id: string;
  content: ({ type: "text"; text: string } | Image)[];
  is_error: boolean;
}

export function tool({ name, description, inputSchema }: ToolDefinition): Tool {
  return { name, description, input_schema: { ...inputSchema, type: "object" } };
}

export function calls(message: Message): ToolUse[] {
  return message.content.filter((block): block is ToolUse => block.type === "tool_use");
}

export function result(id: string, { output, isError, images }: ToolOutput): ToolResult {
  const content: ToolResult["content"] = [{ type: "text", text: output }, ...images.map(image)];
  return { type: "tool_result", tool_use_id: id, content, is_error: isError };
}

function image(data: string): Image {
  return { type: "image", source: { type: "base64", media_type: imageType(data), data } };
}
