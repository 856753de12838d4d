/** @import {CallModel} from "./rpc.js" */
/** @import {SessionOptions} from "./types.js" */

import { describe } from "./tool.js";

/** Models can think in silence for minutes. */
const STALL_MS = 300_000;
const MAX_ERROR_BODY = 64 * 1024;
const MAX_HELD = 1024 * 1024;
/** A shorter key is a placeholder, and could match ordinary words. */
const SHORTEST_SECRET = 16;

/**
 * Sends one request, and reports its response to the module.
 * @param {CallModel} effect
 * @param {Uint8Array<ArrayBuffer>} body
 * @param {SessionOptions} options
 * @param {AbortSignal} aborted
 * @param {(method: string, params: object, payload?: Uint8Array) => unknown} report
 */
export async function callModel(effect, body, options, aborted, report) {
  const { keys = {}, fetch = globalThis.fetch, stallMs = STALL_MS } = options;
  let key = "";
  // Servers quote keys in their errors.
  const withoutKey = (/** @type {string} */ text) =>
    key.length < SHORTEST_SECRET ? text : text.replaceAll(key, "[key]");
  const bytes = (/** @type {string} */ text) => new TextEncoder().encode(withoutKey(text));

  const connection = new AbortController();
  aborted.addEventListener("abort", () => connection.abort());
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let timer;
  const expectMore = () => {
    clearTimeout(timer);
    timer = setTimeout(() => connection.abort(new Error(`silent for ${stallMs} ms`)), stallMs);
  };

  try {
    const given = keys[effect.provider];
    key = ((typeof given === "function" ? await given() : given) ?? "").trim();
    aborted.throwIfAborted();
    if (key ? /[^ -~]/.test(key) : effect.key.required) {
      const problem = key ? "has characters that no key has; copy it again" : "is not set";
      const message = `\`keys.${effect.provider}\` ${problem}`;
      report("model_failed", { fatal: "missing_key", message });
      return;
    }
    const headers = { ...effect.headers };
    if (key) headers[effect.key.header] = effect.key.prefix + key;

    expectMore();
    const response = await fetch(effect.url, {
      method: "POST",
      headers,
      body,
      signal: connection.signal,
      // A redirect would take the key with it.
      redirect: "manual",
    });
    if (response.ok) {
      for await (const text of wholeLines(response, expectMore)) {
        report("model_data", {}, bytes(text));
      }
      report("model_end", {});
      return;
    }
    let complaint = "";
    for await (const text of wholeLines(response, expectMore)) {
      complaint += text;
      if (complaint.length > MAX_ERROR_BODY) break;
    }
    const head = { status: response.status, headers: retryHeaders(response) };
    report("model_refused", head, bytes(complaint));
  } catch (error) {
    if (aborted.aborted) return;
    const message = `the request to ${effect.provider} failed: ${describe(error)}`;
    report("model_failed", { message: withoutKey(message) });
  } finally {
    clearTimeout(timer);
    connection.abort();
  }
}

/** @param {Response} response */
function retryHeaders(response) {
  const names = ["retry-after", "retry-after-ms", "x-should-retry"];
  return Object.fromEntries(names.map((name) => [name, response.headers.get(name) ?? undefined]));
}

/**
 * The body in pieces that end with a line, so that a key is never split. An event ends with a line
 * too, so none is delayed.
 * @param {Response} response
 * @param {() => void} onBytes
 */
async function* wholeLines(response, onBytes) {
  const reader = response.body?.getReader();
  const decoder = new TextDecoder();
  let held = "";
  while (reader) {
    const { done, value } = await reader.read();
    if (done) break;
    onBytes();
    const text = decoder.decode(value, { stream: true });
    const lineEnd = Math.max(text.lastIndexOf("\n"), text.lastIndexOf("\r")) + 1;
    const end = lineEnd === 0 && held.length > MAX_HELD ? text.length : lineEnd;
    if (end > 0) yield held + text.slice(0, end);
    held = end > 0 ? text.slice(end) : held + text;
  }
  if (held) yield held;
}
