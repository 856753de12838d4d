// The shapes of the Vercel AI SDK's tools. They fit its types without depending on it.

import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import type { ToolDefinition, ToolOutput } from "../generated/types.js";
import { imageType } from "./images.js";

type Part =
  | { type: "text"; text: string }
  | { type: "file"; mediaType: string; data: { type: "data"; data: string } };

type ModelOutput =
  { type: "text" | "error-text"; value: string } | { type: "content"; value: Part[] };

export interface Tool {
  description: string;
  inputSchema: StandardSchemaV1 & StandardJSONSchemaV1;
  execute(input: unknown, options: { abortSignal?: AbortSignal | undefined }): Promise<ToolOutput>;
  toModelOutput(result: { output: ToolOutput }): ModelOutput;
}

export type Run = (input: unknown, signal: AbortSignal | undefined) => Promise<ToolOutput>;

export function tool({ description, inputSchema }: ToolDefinition, run: Run): Tool {
  // The SDK changes the schema that it is given.
  const copy = () => structuredClone(inputSchema);
  return {
    description,
    inputSchema: {
      "~standard": {
        version: 1,
        vendor: "outboard",
        // The server checks the input, and words any mistake for the model.
        validate: (value) => ({ value }),
        jsonSchema: { input: copy, output: copy },
      },
    },
    execute: (input, { abortSignal }) => run(input, abortSignal),
    toModelOutput: ({ output }) => modelOutput(output),
  };
}

function modelOutput({ output, isError, images }: ToolOutput): ModelOutput {
  if (images.length === 0) return { type: isError ? "error-text" : "text", value: output };
  const files = images.map(
    (data): Part => ({ type: "file", mediaType: imageType(data), data: { type: "data", data } }),
  );
  return { type: "content", value: [{ type: "text", text: output }, ...files] };
}
