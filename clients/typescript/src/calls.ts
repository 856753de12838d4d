// Answering the calls that wait for this process: function tools and approvals.

import { abortable, anySignal, SerialQueue } from "./async.js";
import { InvalidRequestError, OutboardError, ToolError } from "./errors.js";
import { EventLog } from "./events.js";
import type { CallAnswer, WaitingOn } from "./generated/types.js";
import type { Http } from "./http.js";
import type { Tool } from "./tool.js";
import { route } from "./wire.js";

/** A tool call that cannot go on until it is answered. */
export interface WaitingCall {
  /** The session that made the call, which may be a subagent. */
  session: string;
  /** The call's id within that session. */
  call: string;
  /** The `seq` of its `tool.waiting` event. */
  seq: number;
  name: string;
  input: unknown;
  on: WaitingOn;
}

/**
 * Decides whether a call may run. Only `true` approves it; a string denies it with that reason.
 * The signal aborts when the decision is no longer needed.
 */
export type Approver = (
  call: WaitingCall,
  context: { signal: AbortSignal },
) => boolean | string | Promise<boolean | string>;

/** What one handle of a session can answer. */
export class Handlers {
  readonly #tools: Map<string, { tool: Tool; queue: SerialQueue }>;
  readonly #approve: Approver | undefined;
  readonly #approvals = new SerialQueue();

  constructor(tools: readonly Tool[], approve: Approver | undefined) {
    this.#tools = new Map(tools.map((tool) => [tool.name, { tool, queue: new SerialQueue() }]));
    this.#approve = approve;
  }

  /** The same functions for another session, which does not wait for this one's. */
  copy(): Handlers {
    const tools = Array.from(this.#tools.values(), ({ tool }) => tool);
    return new Handlers(tools, this.#approve);
  }

  find({ on, name }: WaitingCall): Handler | undefined {
    if (on === "approval" && this.#approve) {
      return { approve: this.#approve, queue: this.#approvals };
    }
    const found = on === "client" ? this.#tools.get(name) : undefined;
    return found?.tool.parallel ? { tool: found.tool, queue: new SerialQueue() } : found;
  }
}

type Handler = ({ tool: Tool } | { approve: Approver }) & { queue: SerialQueue };

interface Run {
  cancel: AbortController;
  /** Undefined if the call had stopped waiting before its handler started. */
  answer: Promise<CallAnswer | undefined>;
}

/**
 * Runs each call's handler at most once in a client. An answer is kept until the server has it, so
 * neither a restart of the server nor a second stream of the session repeats a function.
 */
export class CallRunner {
  readonly #http: Http;
  readonly #onError: (error: OutboardError) => void;
  readonly #runs = new Map<string, Run>();

  constructor(http: Http, onError: (error: OutboardError) => void) {
    this.#http = http;
    this.#onError = onError;
  }

  /** Resolves once the call no longer waits. */
  async handle(call: WaitingCall, handler: Handler): Promise<void> {
    const key = keyOf(call, call.on);
    const run = this.#runs.get(key) ?? this.#start(call, handler);
    this.#runs.set(key, run);
    let answer: CallAnswer | undefined;
    try {
      answer = await run.answer;
    } catch (error) {
      this.#runs.delete(key);
      if (!run.cancel.signal.aborted) throw error;
    }
    if (answer && !run.cancel.signal.aborted) await this.#deliver(call, answer);
    this.#runs.delete(key);
  }

  /** Aborts the handler of a call that has stopped waiting, if it still runs. */
  cancel(call: CallId, on: WaitingOn): void {
    const key = keyOf(call, on);
    this.#runs.get(key)?.cancel.abort(new OutboardError("cancelled", "the call no longer waits"));
    this.#runs.delete(key);
  }

  #start(call: WaitingCall, handler: Handler): Run {
    const cancel = new AbortController();
    const signal = anySignal(cancel.signal, this.#http.closed);
    const answer = handler.queue.run(async () => {
      // The event may be old: read after a reconnect, by a slow reader, or behind other calls.
      if (!(await new EventLog(this.#http, call.session, signal).isWaiting(call))) return undefined;
      if ("tool" in handler) return this.#runTool(handler.tool, call, signal);
      const decision = await abortable(Promise.resolve(handler.approve(call, { signal })), signal);
      return typeof decision === "string"
        ? { approve: false, reason: decision }
        : { approve: decision === true };
    });
    return { cancel, answer };
  }

  async #runTool(tool: Tool, waiting: WaitingCall, signal: AbortSignal): Promise<CallAnswer> {
    const { session, call, input } = waiting;
    try {
      return { output: outputText(await tool.call(input, { session, call, signal })) };
    } catch (error) {
      signal.throwIfAborted();
      if (error instanceof ToolError) return { output: error.message, isError: true };
      return this.#failure(waiting, error);
    }
  }

  /** Reports a failure once to the program, and words it for the model. */
  #failure({ name }: WaitingCall, cause: unknown): CallAnswer {
    const output = `${name} failed: ${describeThrown(cause)}`;
    this.#onError(new OutboardError("tool_failed", output, { cause }));
    return { output, isError: true };
  }

  async #deliver(call: WaitingCall, answer: CallAnswer): Promise<void> {
    try {
      await postAnswer(this.#http, call, answer);
    } catch (error) {
      if (error instanceof OutboardError && error.code === "not_waiting") return;
      // A result that is too large must not leave the turn waiting for ever.
      if (!(error instanceof InvalidRequestError) || call.on !== "client") throw error;
      await postAnswer(this.#http, call, this.#failure(call, error));
    }
  }
}

export type CallId = Pick<WaitingCall, "session" | "call">;

/** It needs no idempotency key, since a call takes only one answer. */
export function postAnswer(
  http: Http,
  { session, call }: CallId,
  answer: CallAnswer,
  signal?: AbortSignal,
): Promise<void> {
  const path = route`/v1/sessions/${session}/calls/${call}`;
  const retries = { retry: "always", doneCode: "not_waiting" } as const;
  return http.call({ method: "POST", path, json: answer, signal, ...retries });
}

/** Made here, so that a value which JSON cannot hold fails as its tool and not as a request. */
export function outputText(value: unknown): string {
  return typeof value === "string" ? value : (JSON.stringify(value) ?? "null");
}

/** Some libraries throw plain objects, of which only the message is meant to be shown. */
function describeThrown(thrown: unknown): string {
  if (typeof thrown !== "object" || thrown === null || thrown instanceof Error)
    return String(thrown);
  return "message" in thrown ? String(thrown.message) : "it threw an object with no message";
}

function keyOf({ session, call }: CallId, on: WaitingOn): string {
  return `${session} ${call} ${on}`;
}
