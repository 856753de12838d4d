/** @import {SessionEvent, Totals, WaitingCall} from "./types.js" */

/**
 * @typedef {{type: "call_model", request: number, provider: string, url: string,
 *   headers: Record<string, string>, key: {header: string, prefix: string, required: boolean}}} CallModel
 * @typedef {{type: "run_tool", call: string, name: string, input: unknown, after_commit: boolean,
 *   resumed: boolean}} RunTool
 * @typedef {CallModel | RunTool | {type: "abort_model", request: number}
 *   | {type: "abort_tool", call: string}} Effect
 * @typedef {{status: "idle" | "running" | "waiting", waiting: WaitingCall[], totals: Totals}} State
 * @typedef {State & {message?: string, history?: SessionEvent[], effects: Effect[],
 *   commit: {line: string, snapshot: boolean} | null, events: SessionEvent[],
 *   deadline: number | null}} Answer
 * @typedef {{result: Answer, body: Uint8Array<ArrayBuffer>}} Reply
 * @typedef {{memory: WebAssembly.Memory, outboard_input(length: number): number,
 *   outboard_call(jsonLength: number): number}} Exports
 */

const PROTOCOL = 1;
const encoder = new TextEncoder();
const decoder = new TextDecoder();

/** A call that the module refused. It changed nothing. */
export class RpcError extends Error {
  /** @param {{code: number, message: string}} error */
  constructor({ code, message }) {
    super(message);
    this.name = "RpcError";
    this.code = code;
  }
}

/** JSON-RPC calls into one instance of the module. */
export class Rpc {
  #exports;
  #calls = 0;
  /** @type {Error | undefined} */
  #trap;

  /** @param {WebAssembly.Instance} instance */
  constructor(instance) {
    this.#exports = /** @type {Exports} */ (instance.exports);
    if (!("outboard_call" in instance.exports)) {
      throw new Error("this is not outboard-engine.wasm; build it with `cargo xtask wasm`");
    }
    const { result } = this.call("describe", {});
    if (!("protocol" in result) || result.protocol !== PROTOCOL) {
      throw new Error("this host and this module are of different versions; use a matching pair");
    }
  }

  /**
   * @param {string} method
   * @param {object} params
   * @param {Uint8Array} [payload]
   * @returns {Reply}
   */
  call(method, params, payload = new Uint8Array()) {
    if (this.#trap) throw this.#trap;
    // Text that was cut inside an emoji is not Unicode, and the module would refuse it.
    const request = JSON.stringify(
      { jsonrpc: "2.0", id: ++this.#calls, method, params },
      (_, value) => (typeof value === "string" ? value.toWellFormed() : value),
    );
    const json = encoder.encode(request);
    const { memory, outboard_input, outboard_call } = this.#exports;

    // `memory.buffer` is read anew after each call, which may have grown it.
    const input = outboard_input(json.length + payload.length) >>> 0;
    if (input === 0) {
      const message = `the input of \`${method}\` is over 256 MiB, or the module is out of memory`;
      throw new RpcError({ code: -32600, message });
    }
    new Uint8Array(memory.buffer).set(json, input);
    new Uint8Array(memory.buffer).set(payload, input + json.length);
    let address;
    try {
      address = outboard_call(json.length) >>> 0;
    } catch (cause) {
      const advice = "load it again and restore its sessions";
      this.#trap = new Error(`the module stopped, perhaps for lack of memory; ${advice}`, {
        cause,
      });
      throw this.#trap;
    }

    const table = new Uint32Array(memory.buffer, address);
    const [response, ...parts] = Array.from(
      { length: table[0] },
      (_, part) => new Uint8Array(memory.buffer, table[1 + 2 * part], table[2 + 2 * part]),
    );
    const { result, error } = JSON.parse(decoder.decode(response));
    if (error) throw new RpcError(error);
    return { result, body: concat(parts) };
  }
}

/** @param {Uint8Array[]} parts */
function concat(parts) {
  const whole = new Uint8Array(parts.reduce((length, part) => length + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    whole.set(part, offset);
    offset += part.length;
  }
  return whole;
}
