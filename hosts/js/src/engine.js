/** @import {OpenOptions, RestoreOptions, SessionOptions} from "./types.js" */

import { Rpc } from "./rpc.js";
import { Session } from "./session.js";

/** One instance of the module. It runs any number of sessions. */
export class Engine {
  #rpc;

  /** @param {WebAssembly.Instance} instance */
  constructor(instance) {
    this.#rpc = new Rpc(instance);
  }

  /** @param {BufferSource | WebAssembly.Module | Response | Promise<BufferSource | Response>} source */
  static async load(source) {
    const given = await source;
    if (given instanceof Response && !given.ok) {
      throw new Error(`can't load the module: ${given.url} answered ${given.status}`);
    }
    const code = given instanceof Response ? await given.arrayBuffer() : given;
    const module = code instanceof WebAssembly.Module ? code : await WebAssembly.compile(code);
    return new Engine(await WebAssembly.instantiate(module));
  }

  /**
   * Begins a session.
   * @param {OpenOptions} options
   */
  async open(options) {
    if ((await options.journal?.load())?.length) {
      throw new Error("`journal` already holds a session; `restore` it, or give an empty one");
    }
    return this.#start("open", options);
  }

  /**
   * Loads a session from its journal, and goes on with any turn that was under way.
   * @param {RestoreOptions} options
   */
  async restore(options) {
    const lines = await options.journal.load();
    if (lines.length === 0) throw new Error("`journal` is empty; `open` a session in it");
    return this.#start("restore", options, new TextEncoder().encode(lines.join("\n")));
  }

  /**
   * @param {string} method
   * @param {SessionOptions} options
   * @param {Uint8Array} [payload]
   */
  async #start(method, options, payload) {
    // The module refuses whatever is left that it does not know.
    const { id, journal, tools = {}, keys, onEvent, fetch, stallMs, ...rest } = options;
    if (typeof id !== "string") throw new TypeError("a session needs a string as `id`");
    const definitions = Object.entries(tools).map(([name, { run, ...definition }]) => {
      if (typeof run !== "function") throw new TypeError(`the tool \`${name}\` needs \`run\``);
      return { ...definition, name };
    });
    const params = { ...rest, session: id, now: Date.now(), tools: definitions };
    const session = new Session(this.#rpc, options, this.#rpc.call(method, params, payload));
    await session.stored();
    return session;
  }
}
