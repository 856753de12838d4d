import { anySignal, startTimer } from "./async.js";
import type { CallRunner, Handlers, WaitingCall } from "./calls.js";
import { OutboardError, TurnError, WaitingError, WaitTimeoutError } from "./errors.js";
import { EventLog, type Update, waitingCall } from "./events.js";
import type { EndReason, Problem } from "./generated/types.js";
import type { Http, RequestOptions } from "./http.js";
import { HEARTBEAT, type Heartbeat } from "./sse.js";
import { AnswerText, LiveText } from "./text.js";

/** How a turn ended. */
export interface TurnResult {
  turn: number;
  reason: EndReason;
  /** The model's answer: its last reply that is not blank. */
  text: string;
  error: Problem | null;
}

export interface WaitOptions extends RequestOptions {
  /** Stops waiting after so long, with a `WaitTimeoutError`. By default there is no limit. */
  timeoutSeconds?: number | undefined;
}

/** @internal */
export interface TurnSetup extends WaitOptions {
  http: Http;
  session: string;
  runner: CallRunner;
  handlers: Handlers;
}

/** @internal */
export interface OutgoingMessage {
  /** Returns the message's id. */
  send(signal: AbortSignal): Promise<string>;
  /** With the user's own idempotency key, it may have been sent and answered long ago. */
  mayBeRepeat: boolean;
}

/**
 * A turn as it happens. Iterate it for events and deltas, or call {@link text} or {@link result}.
 *
 * While it is read, it runs the session's functions and `approve`. It reconnects by itself, and
 * gives each event once. Leaving it stops the reading, not the turn, and you can read on later.
 */
export class TurnStream implements AsyncIterable<Update>, AsyncDisposable {
  readonly #setup: TurnSetup;
  /** Aborts with the error that ends this stream. */
  readonly #failure = new AbortController();
  readonly #signal: AbortSignal;
  readonly #log: EventLog;
  readonly #deadline: number | undefined;
  readonly #liveText = new LiveText();
  #answer = new AnswerText();
  #connection: AsyncGenerator<Update | Heartbeat, void> | undefined;
  #cursor = 0;
  /** The last event when the stream opened. The calls up to it were dealt with then. */
  #openedAt = 0;
  /** The id of the message that was sent, if any. */
  #message: string | undefined;
  #hasBegun = false;
  #hasEnded = false;
  #isBeingRead = false;
  #hasUnhandledCalls = false;
  #result: TurnResult | undefined;

  private constructor(setup: TurnSetup) {
    this.#setup = setup;
    this.#signal = anySignal(setup.signal, this.#failure.signal);
    this.#log = new EventLog(setup.http, setup.session, this.#signal);
    const { timeoutSeconds } = setup;
    this.#deadline = timeoutSeconds === undefined ? undefined : now() + timeoutSeconds;
  }

  /** @internal Follows the turn of a message. With none, follows the session until it is idle. */
  static async open(setup: TurnSetup, message?: OutgoingMessage): Promise<TurnStream> {
    const stream = new TurnStream(setup);
    const cancelTimer = stream.#startTimer();
    try {
      await stream.#open(message);
      return stream;
    } catch (error) {
      await stream.#disconnect();
      throw error;
    } finally {
      cancelTimer();
    }
  }

  /** Waits for as long as the turn does, also for answers that must come from elsewhere. */
  [Symbol.asyncIterator](): AsyncGenerator<Update, void> {
    return this.#read({ throwsIfBlocked: false });
  }

  /** The text of the model's replies as it comes. It throws as {@link result} does. */
  async *text(): AsyncGenerator<string, void> {
    for await (const update of this.#read({ throwsIfBlocked: true })) {
      const text = this.#liveText.add(update);
      if (text) yield text;
    }
    await this.result();
  }

  /**
   * Reads on to the end of the turn.
   *
   * @throws {TurnError} if it failed, reached a limit or was cancelled.
   * @throws {WaitingError} if it needs an answer that this handle cannot give.
   */
  async result(): Promise<TurnResult> {
    for await (const _ of this.#read({ throwsIfBlocked: true }));
    if (!this.#result) throw new OutboardError("no_turn", "the session has had no message yet");
    if (this.#result.reason !== "done") throw new TurnError(this.#result);
    return this.#result;
  }

  /** Frees the connection of a stream that you will not read to its end. The turn goes on. */
  async close(): Promise<void> {
    this.#failure.abort(new OutboardError("closed", "this stream is closed"));
    await this.#disconnect();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #open(message: OutgoingMessage | undefined): Promise<void> {
    const info = await this.#log.info();
    const isIdle = info.status === "idle";
    const events = message && isIdle ? [] : await this.#log.latestTurn(info);
    const waiting = await this.#log.waitingAfter(events);
    this.#openedAt = events.at(-1)?.seq ?? info.lastSeq;
    if (message) {
      this.#cursor = message.mayBeRepeat ? 0 : info.lastSeq;
      // Deltas are not stored, so the stream must be open before the model can answer.
      await this.#connect().next();
      this.#message = await message.send(this.#signal);
    } else {
      this.#cursor = (events[0]?.seq ?? 1) - 1;
      this.#hasBegun = true;
      this.#hasEnded = isIdle && info.turn === 0;
    }
    for (const call of waiting) this.#handle(call);
  }

  async *#read({ throwsIfBlocked }: { throwsIfBlocked: boolean }): AsyncGenerator<Update, void> {
    if (this.#isBeingRead) {
      throw new OutboardError("busy", "this stream is being read; let that loop end first");
    }
    this.#isBeingRead = true;
    const cancelTimer = this.#startTimer();
    try {
      while (!this.#hasEnded) {
        const { value: update = HEARTBEAT } = await this.#connect().next();
        if (update !== HEARTBEAT) {
          await this.#apply(update);
          if (this.#hasBegun) yield update;
          if (update.type === "delta") continue;
        }
        if (this.#hasEnded || this.#cursor < this.#openedAt) continue;
        const isQuiet = update === HEARTBEAT || this.#cursor === this.#openedAt;
        await this.#checkStatus(isQuiet, throwsIfBlocked);
      }
    } finally {
      cancelTimer();
      this.#isBeingRead = false;
      await this.#disconnect();
    }
  }

  async #apply(update: Update): Promise<void> {
    if (update.type === "delta") return;
    const { runner, session } = this.#setup;
    const isNew = update.seq > this.#openedAt;
    switch (update.type) {
      case "turn.started":
        this.#answer = new AnswerText();
        this.#result = undefined;
        break;
      case "user.message":
        this.#hasBegun ||= update.id === this.#message;
        break;
      case "agent.message":
        if (this.#hasBegun) this.#answer.add(update);
        break;
      case "tool.waiting":
        if (isNew) this.#handle(waitingCall(update));
        break;
      case "subagent.waiting":
        if (!isNew) break;
        await runner.cancelAnsweredOfSubagents(session, this.#log);
        for (const call of await this.#log.of(update.child).waiting()) this.#handle(call);
        break;
      case "subagent.finished":
        await runner.cancelAnsweredOfSubagents(session, this.#log);
        break;
      case "tool.approved":
        runner.cancel(update, "approval");
        break;
      case "tool.finished":
        runner.cancel(update, "approval");
        runner.cancel(update, "client");
        break;
      case "turn.ended":
        if (!this.#hasBegun) break;
        this.#result = {
          turn: update.turn,
          reason: update.reason,
          text: this.#answer.text,
          error: update.error,
        };
        this.#hasEnded = this.#message !== undefined || (await this.#isIdleAfter(update.turn));
    }
    this.#cursor = update.seq;
  }

  /** Looks for what no event announces: that the session is idle, has failed, or is blocked. */
  async #checkStatus(isQuiet: boolean, throwsIfBlocked: boolean): Promise<void> {
    const mayBeBlocked = throwsIfBlocked && this.#hasUnhandledCalls;
    if (this.#result) this.#hasEnded = await this.#isIdleAfter(this.#result.turn);
    if (this.#result || !(isQuiet || mayBeBlocked)) return;

    const { status } = await this.#log.info();
    if (status === "failed") {
      throw new OutboardError("session_failed", "the session has failed; resume() revives it");
    }
    if (status !== "waiting" || !mayBeBlocked) return;
    const calls = await this.#log.waiting();
    if (calls.length > 0 && !calls.some((call) => this.#setup.handlers.find(call))) {
      throw new WaitingError(calls);
    }
  }

  async #isIdleAfter(turn: number): Promise<boolean> {
    const info = await this.#log.info();
    return info.status === "idle" && info.turn === turn;
  }

  /** Handlers run beside the stream, so that it can tell them of a cancel. */
  #handle(call: WaitingCall): void {
    const { runner, session, handlers } = this.#setup;
    const handler = handlers.find(call);
    if (!handler) this.#hasUnhandledCalls = true;
    else runner.handle(session, call, handler).catch((error) => this.#failure.abort(error));
  }

  #connect(): AsyncGenerator<Update | Heartbeat, void> {
    this.#connection ??= this.#log.follow(this.#cursor);
    return this.#connection;
  }

  async #disconnect(): Promise<void> {
    const connection = this.#connection;
    this.#connection = undefined;
    await connection?.return();
  }

  /** It runs only during a call, so that it never keeps a program alive. */
  #startTimer(): () => void {
    return startTimer(this.#deadline && this.#deadline - now(), () => {
      const message = `the turn is still open after ${this.#setup.timeoutSeconds} s`;
      this.#failure.abort(new WaitTimeoutError(`${message}; wait() for it, or cancel() it`));
    });
  }
}

function now(): number {
  return performance.now() / 1000;
}
