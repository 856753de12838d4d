// Answering the calls that wait for this process: function tools and approvals.

import { abortable, anySignal, SerialQueue } from "./async.js";
import { ConflictError, InvalidRequestError, OutboardError, ToolError } from "./errors.js";
import { EventLog } from "./events.js";
import type { CallAnswer, WaitingOn } from "./generated/types.js";
import type { Http } from "./http.js";
import type { Server } from "./server.js";
import type { Tool, ToolContext } from "./tool.js";
import { randomId, route } from "./wire.js";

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
  call: WaitingCall;
  /** The session whose handle runs it. The call may be that of one of its subagents. */
  root: string;
  hasStarted: boolean;
  cancel: AbortController;
  /** Frees its lock, which it keeps until the server has the answer. */
  unlock: AbortController;
  /** Undefined if the call had stopped waiting before its handler started. */
  answer?: Promise<CallAnswer | undefined>;
}

/**
 * Runs each call's handler at most once in a client. An answer is kept until the server has it, so
 * neither a restart of the server nor a second stream of the session repeats a function.
 */
export class CallRunner {
  readonly #http: Http;
  readonly #server: Server;
  readonly #onError: (error: OutboardError) => void;
  readonly #runs = new Map<string, Run>();

  constructor(http: Http, server: Server, onError: (error: OutboardError) => void) {
    this.#server = server;
    this.#http = http;
    this.#onError = onError;
  }

  /** Resolves once the call no longer waits. */
  async handle(root: string, call: WaitingCall, handler: Handler): Promise<void> {
    const key = keyOf(call, call.on);
    const run = this.#runs.get(key) ?? {
      call,
      root,
      hasStarted: false,
      cancel: new AbortController(),
      unlock: new AbortController(),
    };
    run.answer ??= handler.queue.run(() => this.#run(run, handler));
    this.#runs.set(key, run);
    let answer: CallAnswer | undefined;
    try {
      answer = await run.answer;
    } catch (error) {
      run.unlock.abort();
      this.#runs.delete(key);
      if (!run.cancel.signal.aborted) throw error;
    }
    if (answer && !run.cancel.signal.aborted) await this.#deliver(call, answer);
    run.unlock.abort();
    this.#runs.delete(key);
  }

  /** Aborts the handler of a call that has stopped waiting, if it still runs. */
  cancel(call: CallId, on: WaitingOn): void {
    const key = keyOf(call, on);
    this.#runs.get(key)?.cancel.abort(new OutboardError("cancelled", "the call no longer waits"));
    this.#runs.delete(key);
  }

  /** Aborts a session's present handlers once `request`, which ends their turn, has succeeded. */
  async cancelAfter(root: string, request: Promise<void>): Promise<void> {
    const runs = this.#runsOf(root);
    await request;
    for (const { call } of runs) this.cancel(call, call.on);
  }

  /** Asks whether subagents' calls still wait, since the session's own events do not say so. */
  async cancelAnsweredOfSubagents(root: string, log: EventLog): Promise<void> {
    for (const { call, hasStarted } of this.#runsOf(root)) {
      if (call.session === root || !hasStarted) continue;
      if (!(await log.of(call.session).isWaiting(call))) this.cancel(call, call.on);
    }
  }

  #runsOf(root: string): Run[] {
    return [...this.#runs.values()].filter((run) => run.root === root);
  }

  async #run(run: Run, handler: Handler): Promise<CallAnswer | undefined> {
    const { call, cancel } = run;
    const signal = anySignal(cancel.signal, this.#http.closed);
    run.hasStarted = true;
    // The event may be old: read after a reconnect, by a slow reader, or behind other calls.
    const log = new EventLog(this.#http, call.session, signal);
    if (!(await log.isWaiting(call))) return undefined;
    if ("tool" in handler) {
      if (!(await this.#server.tryLock(runKey(call), anySignal(signal, run.unlock.signal)))) {
        const message = `another program is running this call of \`${call.name}\`; for several workers, run \`outboard serve\` and give a session to one at a time`;
        throw new ConflictError(409, "owned", message);
      }
      const resumed = !(await claim(this.#http, call, signal));
      // The earlier run may just have been answered, or aborted by a cancel that was not yet stored.
      if (resumed && !(await log.isWaiting(call))) return undefined;
      return this.#runTool(handler.tool, call, { resumed, signal });
    }
    const decision = await abortable(Promise.resolve(handler.approve(call, { signal })), signal);
    return typeof decision === "string"
      ? { approve: false, reason: decision }
      : { approve: decision === true };
  }

  async #runTool(
    tool: Tool,
    waiting: WaitingCall,
    { resumed, signal }: Pick<ToolContext, "resumed" | "signal">,
  ): Promise<CallAnswer> {
    const { session, call, name, input } = waiting;
    if (resumed && tool.repeatable === false) {
      const output = `${name} was interrupted, so its outcome is unknown. Check what it did before you repeat it.`;
      return this.#failure("outcome_unknown", output);
    }
    if (resumed && tool.repeatable === undefined) {
      const message = `${name} runs again for a call that another process had started; set its \`repeatable\` to false to prevent that, or to true if it is safe`;
      this.#onError(new OutboardError("tool_repeated", message));
    }

    let result: unknown;
    try {
      result = await tool.call(input, { session, call, resumed, signal });
    } catch (error) {
      signal.throwIfAborted();
      if (error instanceof ToolError) return { output: error.message, isError: true };
      return this.#failure("tool_failed", `${name} failed: ${describeThrown(error)}`, error);
    }
    try {
      return { output: outputText(result) };
    } catch (error) {
      return this.#unsendable(waiting, error);
    }
  }

  /** The model must not take this for a call that had no effect, and repeat it. */
  #unsendable({ name }: WaitingCall, cause: unknown): CallAnswer {
    const output = `${name} ran, but its result cannot be sent: ${describeThrown(cause)}`;
    return this.#failure("tool_failed", output, cause);
  }

  /** Reports a failure to the program, and makes it the model's answer. */
  #failure(code: string, output: string, cause?: unknown): CallAnswer {
    this.#onError(new OutboardError(code, output, { cause }));
    return { output, isError: true };
  }

  async #deliver(call: WaitingCall, answer: CallAnswer): Promise<void> {
    try {
      await postAnswer(this.#http, call, answer);
    } catch (error) {
      if (error instanceof OutboardError && error.code === "not_waiting") return;
      // A result that is too large must not leave the turn waiting for ever.
      if (!(error instanceof InvalidRequestError) || call.on !== "client") throw error;
      await postAnswer(this.#http, call, this.#unsendable(call, error));
    }
  }
}

/**
 * Stores that a call's function starts. Returns false if it had been started before.
 *
 * The record is an idempotency key, which the server binds to the first body that it comes with.
 * `resume` carries it, since that route does nothing to a session that waits.
 */
async function claim(http: Http, call: WaitingCall, signal: AbortSignal) {
  try {
    await http.call({
      method: "POST",
      path: route`/v1/sessions/${call.session}/resume`,
      idempotencyKey: runKey(call),
      json: { run: randomId() },
      // The key has this body, but the server died before it answered.
      doneCode: "outcome_unknown",
      signal,
    });
    return true;
  } catch (error) {
    if (error instanceof OutboardError && error.code === "idempotency_conflict") return false;
    throw error;
  }
}

function runKey({ session, seq }: WaitingCall): string {
  return `run:${session}:${seq}`;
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
  return typeof value === "string" ? value : (JSON.stringify(value, toJsonValue) ?? "null");
}

/** By itself, JSON refuses a bigint and writes the others as `{}`. */
function toJsonValue(_: string, value: unknown): unknown {
  if (typeof value === "bigint" || value instanceof Error) return String(value);
  return value instanceof Map || value instanceof Set ? [...value] : value;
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
