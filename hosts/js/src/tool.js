/** @import {RunTool} from "./rpc.js" */
/** @import {Image, Tool} from "./types.js" */

/**
 * Runs one call, and returns the params of its `tool_result`.
 * @param {RunTool} effect
 * @param {Record<string, Tool>} tools
 * @param {AbortSignal} signal
 */
export async function runTool({ call, name, input, resumed }, tools, signal) {
  if (signal.aborted) {
    const what = resumed ? "the outcome of this call is unknown" : "nothing was run";
    return { output: `The turn was cancelled, and ${what}.`, is_error: true };
  }
  /** @type {Image[]} */
  const images = [];
  try {
    const attach = (/** @type {Image} */ image) => void images.push(image);
    const value = await tools[name].run(input, { call, resumed, signal, attach });
    return { output: typeof value === "string" ? value : (JSON.stringify(value) ?? ""), images };
  } catch (error) {
    return { output: describe(error), is_error: true };
  }
}

/**
 * An exception in words. `fetch` keeps the useful part in `cause`.
 * @param {unknown} error
 */
export function describe(error) {
  if (!(error instanceof Error)) return String(error);
  return error.cause instanceof Error ? `${error.message}: ${error.cause.message}` : error.message;
}
