import { Validator } from "@cfworker/json-schema";
import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import { invalidInput, refuseUnknownOptions, ToolError } from "./errors.js";

/** A JSON Schema for a tool's input, which is always an object. */
export interface JsonSchema {
  type: "object";
  [keyword: string]: unknown;
}

/** What a function is told besides its input. */
export interface ToolContext {
  /** The id of the session that called it. */
  session: string;
  /** Names the call within its session, also after a restart. Use both to avoid a repeat. */
  call: string;
  /** Whether another process had started this call, as when the program died in the middle. */
  resumed: boolean;
  /** Aborts when the turn is cancelled or the client is closed. */
  signal: AbortSignal;
}

export interface ToolOptions<Input> {
  /** What the model calls it. */
  name: string;
  /** What it does, and when to use it. */
  description: string;
  /** If false, calls of this tool run one at a time. By default those of one reply run at once. */
  parallel?: boolean;
  /**
   * Whether it may run again for a call that a restart of your program cut off. If false, the model
   * is told that the outcome is unknown. If unset, it runs again and `onError` is told.
   */
  repeatable?: boolean | undefined;
  /** Gets the validated input. The model gets a string as it is, and anything else as JSON. */
  run(input: Input, context: ToolContext): unknown;
}

const OPTION_NAMES = [
  "name",
  "description",
  "inputSchema",
  "jsonSchema",
  "parallel",
  "repeatable",
  "run",
];

/** A function that the model can call. Make one with {@link tool}. */
export interface Tool {
  readonly name: string;
  readonly description: string;
  readonly inputSchema: Record<string, unknown>;
  readonly parallel: boolean;
  readonly repeatable: boolean | undefined;
  /** Validates the input, and runs the function. Wrong input throws a {@link ToolError}. */
  call(input: unknown, context: ToolContext): Promise<unknown>;
}

/**
 * Makes a function into a tool, which runs in your process.
 *
 * @example
 * const lookUpOrder = tool({
 *   name: "look_up_order",
 *   description: "Finds where an order is.",
 *   inputSchema: z.object({ id: z.number() }),
 *   run: ({ id }) => `Order ${id} left the depot today.`,
 * });
 */
export function tool<Schema extends StandardSchemaV1>(
  options: ToolOptions<StandardSchemaV1.InferOutput<Schema>> & {
    /** A schema of Zod, ArkType, Valibot or any other library that implements Standard Schema. */
    inputSchema: Schema;
    /** What the model is shown. Only needed if `inputSchema` cannot give its own JSON Schema. */
    jsonSchema?: object;
  },
): Tool;
/** Makes a function into a tool, with a plain JSON Schema or with no input. */
export function tool<Input = Record<string, unknown>>(
  options: ToolOptions<Input> & { inputSchema?: JsonSchema & { "~standard"?: never } },
): Tool;
export function tool(
  options: ToolOptions<unknown> & {
    inputSchema?: StandardSchemaV1 | JsonSchema;
    jsonSchema?: object;
  },
): Tool {
  refuseUnknownOptions("tool()", options, OPTION_NAMES);
  const { name, description, parallel = true, repeatable } = options;
  if (typeof options.run !== "function") throw invalidInput(`the tool \`${name}\` needs \`run\``);
  const given = options.inputSchema ?? { type: "object", properties: {} };
  if (!isStandard(given) && given.type !== "object") {
    throw invalidInput(
      `the \`inputSchema\` of the tool \`${name}\` must be a schema such as z.object({…}), or a JSON Schema with type "object"`,
    );
  }
  const validate = isStandard(given) ? given["~standard"].validate : jsonSchemaValidator(given);
  const shown = options.jsonSchema ?? (isStandard(given) ? toJsonSchema(name, given) : given);
  const { $schema: _, ...inputSchema } = shown as Record<string, unknown>;

  async function call(input: unknown, context: ToolContext): Promise<unknown> {
    const checked = await validate(input);
    if (checked.issues) {
      throw new ToolError(
        `${name} was not run: ${Array.from(checked.issues, describe).join("; ")}`,
      );
    }
    return options.run(checked.value, context);
  }
  return { name, description, inputSchema, parallel, repeatable, call };
}

/** The functions in a list of `tools`, without the names of groups. */
export function functionsOf(tools: readonly (string | Tool)[] = []): Tool[] {
  const functions = tools.filter((tool) => typeof tool !== "string");
  if (functions.some((tool) => typeof tool !== "object" || typeof tool?.call !== "function")) {
    throw invalidInput("`tools` takes names of groups, and functions that are wrapped in tool()");
  }
  return functions;
}

function isStandard(schema: StandardSchemaV1 | JsonSchema): schema is StandardSchemaV1 {
  return "~standard" in schema;
}

function toJsonSchema(name: string, schema: StandardSchemaV1): object {
  const { vendor, jsonSchema } = schema["~standard"] as Partial<StandardJSONSchemaV1.Props>;
  let advice =
    vendor === "valibot"
      ? "wrap it in toStandardJsonSchema() of @valibot/to-json-schema"
      : `use a release of ${vendor} that implements Standard JSON Schema`;
  try {
    if (jsonSchema) return jsonSchema.input({ target: "draft-2020-12" });
  } catch (error) {
    advice = `use only types that JSON has (${error})`;
  }
  throw invalidInput(
    `the schema of the tool \`${name}\` gives no JSON Schema; ${advice}, or pass \`jsonSchema\` too`,
  );
}

/** This validator compiles no code, which edge runtimes and strict pages forbid. */
function jsonSchemaValidator(schema: JsonSchema): StandardSchemaV1.Props["validate"] {
  const validator = new Validator(structuredClone(schema), "2020-12");
  return (value) => {
    const { valid, errors } = validator.validate(value);
    if (valid) return { value };
    const issues = errors.map(({ error, instanceLocation }) => ({
      message: error,
      path: instanceLocation.split("/").slice(1),
    }));
    return { issues };
  };
}

function describe({ message, path = [] }: StandardSchemaV1.Issue): string {
  const keys = Array.from(path, (step) => String(typeof step === "object" ? step.key : step));
  return keys.length > 0 ? `${keys.join(".")}: ${message}` : message;
}
