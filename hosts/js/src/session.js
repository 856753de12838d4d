/** @import {Answer, Effect, Reply, Rpc, RunTool, State} from "./rpc.js" */
/** @import {MessageOptions, SessionEvent, SessionOptions, TurnEnded} from "./types.js" */

import { callModel } from "./model.js";
import { RpcError } from "./rpc.js";
import { runTool } from "./tool.js";

/** @typedef {{resolve(value: any): void, reject(error: unknown): void}} Waiter */

/** One conversation. `Engine.open` and `Engine.restore` make it. */
export class Session {
  /** @type {SessionEvent[]} The stored events, after `restore` with `history: true`. */
  history;
  #rpc;
  #options;
  /** @type {State} As of the last stored line. */
  #state;
  /** Settles when every line so far is stored and its events are shown. */
  #queue = Promise.resolve();
  /** @type {Map<number | string, AbortController>} Model requests by number, and calls by id. */
  #running = new Map();
  /** @type {Map<string, Waiter & {joined?: boolean}>} By message id. */
  #messages = new Map();
  /** @type {Waiter[]} */
  #awaitingRest = [];
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;
  /** @type {{reason: unknown} | undefined} */
  #ended;

  /**
   * @param {Rpc} rpc
   * @param {SessionOptions} options
   * @param {Reply} opened
   */
  constructor(rpc, options, opened) {
    this.#rpc = rpc;
    this.#options = options;
    this.#state = opened.result;
    this.history = opened.result.history ?? [];
    this.#follow(opened);
  }

  get status() {
    return this.#state.status;
  }

  /** The calls that need `approve` or `deny`. */
  get waiting() {
    return this.#state.waiting;
  }

  get totals() {
    return this.#state.totals;
  }

  /**
   * Sends a message that gets a turn of its own, and resolves when that turn ends, however it ends.
   * @param {string} text
   * @param {MessageOptions} [options]
   */
  prompt(text, options) {
    return this.#send("prompt", { ...options, text });
  }

  /**
   * Like `prompt`, but joins a turn that is under way.
   * @param {string} text
   * @param {MessageOptions} [options]
   */
  steer(text, options) {
    return this.#send("steer", { ...options, text });
  }

  /** Stops the turn. Messages that are still queued then start the next one. */
  cancel() {
    return this.#command("cancel", {});
  }

  /** Replaces the conversation with a summary, at the next safe point. */
  compact() {
    return this.#command("compact", {});
  }

  /** @param {string} call */
  approve(call) {
    return this.#command("approve", { call, approve: true });
  }

  /**
   * @param {string} call
   * @param {string} [reason]
   */
  deny(call, reason) {
    return this.#command("approve", { call, approve: false, reason });
  }

  /** Resolves once all that has been sent is in the journal. */
  stored() {
    return this.#queue;
  }

  /**
   * Resolves when the session is idle or waits for an approval.
   * @returns {Promise<void>}
   */
  async settled() {
    await this.#queue;
    if (this.status !== "running") return;
    if (this.#ended) throw this.#ended.reason;
    return new Promise((resolve, reject) => this.#awaitingRest.push({ resolve, reject }));
  }

  /** Frees the session. A turn that is under way goes on when it is restored. */
  async close() {
    this.#end(new Error("the session is closed; `restore` it to go on"));
    await this.#queue;
  }

  /**
   * @param {string} method
   * @param {object} params
   * @returns {Promise<TurnEnded>}
   */
  #send(method, params) {
    return new Promise((resolve, reject) => {
      this.#messages.set(String(this.#call(method, params).message), { resolve, reject });
    });
  }

  /**
   * @param {string} method
   * @param {object} params
   */
  async #command(method, params) {
    this.#call(method, params);
    await this.#queue;
  }

  /**
   * @param {string} method
   * @param {object} params
   * @param {Uint8Array} [payload]
   */
  #call(method, params, payload) {
    if (this.#ended) throw this.#ended.reason;
    const address = { session: this.#options.id, now: Date.now() };
    const reply = this.#rpc.call(method, { ...params, ...address }, payload);
    this.#follow(reply);
    return reply.result;
  }

  /**
   * Does what an answer asks. Nothing here calls the module again before it returns.
   * @param {Reply} reply
   */
  #follow({ result, body }) {
    const { commit, deadline } = result;
    // Once an append fails, the queue stays rejected: no later line is stored and no write runs.
    this.#queue = this.#queue.then(async () => {
      if (commit) await this.#options.journal?.append(commit.line, { snapshot: commit.snapshot });
      this.#show(result);
    });
    this.#queue.catch((error) => this.#end(error));
    for (const effect of result.effects) this.#carryOut(effect, body);

    clearTimeout(this.#timer);
    if (deadline !== null) {
      const tick = async () => void this.#call("tick", {});
      this.#timer = setTimeout(() => this.#start("tick", tick), Math.max(0, deadline - Date.now()));
    }
  }

  /**
   * @param {Effect} effect
   * @param {Uint8Array<ArrayBuffer>} body
   */
  #carryOut(effect, body) {
    switch (effect.type) {
      case "call_model":
        return this.#start(effect.request, (signal) =>
          callModel(effect, body, this.#options, signal, (method, params, payload) =>
            this.#call(method, { ...params, request: effect.request }, payload),
          ),
        );
      case "run_tool": {
        const commit = effect.after_commit ? this.#queue : undefined;
        return this.#start(effect.call, async (signal) => {
          await commit;
          this.#report(effect, await runTool(effect, this.#options.tools ?? {}, signal));
        });
      }
      // Later, since a tool's abort listener may call the session.
      case "abort_model":
        return queueMicrotask(() => this.#running.get(effect.request)?.abort());
      case "abort_tool":
        return queueMicrotask(() => this.#running.get(effect.call)?.abort());
    }
  }

  /**
   * @param {number | string} key
   * @param {(signal: AbortSignal) => Promise<void>} work
   */
  #start(key, work) {
    const controller = new AbortController();
    this.#running.set(key, controller);
    Promise.resolve(controller.signal)
      .then(work)
      .catch((error) => this.#end(error))
      .finally(() => this.#running.delete(key));
  }

  /**
   * @param {RunTool} effect
   * @param {object} result
   */
  #report({ call }, result) {
    try {
      this.#call("tool_result", { ...result, call });
    } catch (error) {
      if (!(error instanceof RpcError)) throw error;
      const output = `The tool ran, but its result is unusable: ${error.message}`;
      this.#call("tool_result", { call, output, is_error: true });
    }
  }

  /** @param {Answer} answer */
  #show({ status, waiting, totals, events }) {
    this.#state = { status, waiting, totals };
    for (const event of events) {
      try {
        this.#options.onEvent?.(event);
      } catch (error) {
        // As with any event listener, it becomes an uncaught exception.
        queueMicrotask(() => {
          throw error;
        });
      }
      if (event.type === "user.message") {
        const message = this.#messages.get(event.id);
        if (message) message.joined = true;
      } else if (event.type === "turn.ended") {
        for (const [id, { joined, resolve }] of this.#messages) {
          if (joined && this.#messages.delete(id)) resolve(event);
        }
      }
    }
    if (status === "running") return;
    for (const { resolve } of this.#awaitingRest.splice(0)) resolve(undefined);
  }

  /** @param {unknown} reason */
  #end(reason) {
    if (this.#ended) return;
    this.#ended = { reason };
    clearTimeout(this.#timer);
    for (const controller of this.#running.values()) controller.abort();
    for (const { reject } of [...this.#messages.values(), ...this.#awaitingRest]) reject(reason);
    try {
      this.#rpc.call("close", { session: this.#options.id });
    } catch {
      // A module that has stopped holds nothing worth freeing.
    }
  }
}
