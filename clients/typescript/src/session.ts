import {
  type CallId,
  type CallRunner,
  type Handlers,
  outputText,
  postAnswer,
  type WaitingCall,
} from "./calls.js";
import { invalidInput, NotFoundError } from "./errors.js";
import { EventLog, type Update } from "./events.js";
import type * as api from "./generated/types.js";
import type { ApiRequest, Http, RequestOptions, WriteOptions } from "./http.js";
import type { List } from "./list.js";
import { Sandbox } from "./sandbox.js";
import { HEARTBEAT } from "./sse.js";
import { type OutgoingMessage, type TurnResult, TurnStream, type WaitOptions } from "./turn.js";
import { route, toBase64 } from "./wire.js";

export interface MessageOptions extends Omit<api.NewMessage, "text" | "attachments">, WriteOptions {
  /** At most 20 images: their bytes, a `Blob` or a `File`, or `{ data }` in base64. */
  attachments?: readonly (Uint8Array | Blob | api.NewAttachment)[] | undefined;
}

export interface AskOptions extends MessageOptions, WaitOptions {}

export interface FollowOptions extends RequestOptions {
  /** Starts after the event with this `seq`. By default, at the first event. */
  after?: number | undefined;
}

/** @internal What the sessions of one client share. */
export interface SessionContext {
  http: Http;
  runner: CallRunner;
  /** With a private server, the ids of the sessions that it must resume after a restart. */
  opened: Set<string> | undefined;
}

/** A conversation with an agent. It is stored on the server, and outlives this handle. */
export class Session {
  readonly id: string;
  /** The computer that the agent works in. It starts when it is first used. */
  readonly sandbox: Sandbox;
  readonly #context: SessionContext;
  readonly #http: Http;
  readonly #handlers: Handlers;

  /** @internal */
  constructor(context: SessionContext, info: api.SessionInfo, handlers: Handlers) {
    this.id = info.id;
    this.sandbox = new Sandbox(context.http, info.sandbox.id, { isOwned: false });
    this.#context = context;
    this.#http = context.http;
    this.#handlers = handlers;
    context.opened?.add(info.id);
  }

  /**
   * Sends a message, runs the functions that the model calls, and returns its answer.
   * An abort or a timeout stops the waiting, not the turn: {@link cancel} does that.
   *
   * @throws {TurnError} if the turn fails, reaches a limit or is cancelled.
   * @throws {WaitingError} if it needs an answer that this handle cannot give.
   */
  async ask(text: string, options?: AskOptions): Promise<TurnResult> {
    // With no text, `stream` would give the answer to an earlier message.
    if (typeof text !== "string") throw invalidInput("ask() takes the message's text first");
    return (await this.stream(text, options)).result();
  }

  /**
   * Like {@link ask}, but gives the turn as it happens. It resolves once the message is stored.
   *
   * @example
   * const turn = await session.stream("Run the tests.");
   * for await (const text of turn.text()) process.stdout.write(text);
   */
  stream(text: string, options?: AskOptions): Promise<TurnStream>;
  /** Like {@link wait}, but gives the latest turn from its start, and any that follow it. */
  stream(text?: undefined, options?: WaitOptions): Promise<TurnStream>;
  stream(text?: string, options: AskOptions = {}): Promise<TurnStream> {
    const { signal, timeoutSeconds, ...fields } = options;
    const { http, runner } = this.#context;
    const setup = { http, runner, session: this.id, handlers: this.#handlers };
    const message: OutgoingMessage | undefined =
      text === undefined
        ? undefined
        : {
            send: (signal) => this.send(text, { ...fields, signal }),
            mayBeRepeat: fields.idempotencyKey !== undefined,
          };
    return TurnStream.open({ ...setup, signal, timeoutSeconds }, message);
  }

  /**
   * Sends nothing, runs the calls that are pending, and waits until the session is idle. This is
   * how a restarted program picks up its work. It throws as {@link ask} does.
   *
   * @returns The result of the last turn. If there has been none, it throws `no_turn`.
   */
  async wait(options?: WaitOptions): Promise<TurnResult> {
    return (await this.stream(undefined, options)).result();
  }

  /**
   * Sends a message without waiting for the answer, and runs no functions. If a turn is open, the
   * message steers it, unless `whenBusy` says otherwise.
   *
   * @returns The message's id, once it is stored.
   */
  async send(text: string, options: MessageOptions = {}): Promise<string> {
    const { signal, idempotencyKey, attachments, ...fields } = options;
    const encoded = attachments && (await Promise.all(attachments.map(encodeAttachment)));
    const json = { ...fields, text, attachments: encoded };
    const request = this.#post("/messages", { signal, idempotencyKey });
    return (await this.#http.json<api.SentMessage>({ ...request, json })).id;
  }

  /** Ends the open turn, with its commands and subagents. `turn.ended` follows. */
  cancel(options?: WriteOptions): Promise<void> {
    const request = this.#http.call(this.#post("/cancel", options));
    // With the user's own key it may be a repeat, which cancels nothing.
    if (options?.idempotencyKey !== undefined) return request;
    return this.#context.runner.cancelAfter(this.id, request);
  }

  /** Has the conversation summarised at the next safe point. */
  compact(options?: WriteOptions): Promise<void> {
    return this.#http.call(this.#post("/compact", options));
  }

  /** Revives a session that is `failed`, or goes on with a turn that was interrupted. */
  resume(options?: RequestOptions): Promise<void> {
    return this.#http.call({ ...this.#post("/resume", options), retry: "always" });
  }

  /** The calls that wait for an approval or a result, with those of subagents. */
  waiting(options?: RequestOptions): Promise<WaitingCall[]> {
    return this.#log(options).waiting();
  }

  /** Lets a call run. Give a waiting call, a `tool.waiting` event, or the id of a call. */
  approve(call: CallId | string, options?: RequestOptions): Promise<void> {
    return this.#answer(call, { approve: true }, options);
  }

  /** Refuses a call. The model is told the reason. */
  deny(call: CallId | string, reason?: string, options?: RequestOptions): Promise<void> {
    return this.#answer(call, { approve: false, reason: reason ?? null }, options);
  }

  /** Gives the result of a call to a client tool: a string as it is, anything else as JSON. */
  answer(
    call: CallId | string,
    output: unknown,
    options: RequestOptions & { isError?: boolean } = {},
  ): Promise<void> {
    const answer = { output: outputText(output), isError: options.isError ?? false };
    return this.#answer(call, answer, options);
  }

  /**
   * Each event once and in order, with live deltas between them, until the session is deleted.
   * It reconnects by itself, and runs no functions.
   */
  async *follow(options: FollowOptions = {}): AsyncGenerator<Update, void> {
    let hasConnected = false;
    try {
      for await (const update of this.#log(options).follow(options.after ?? 0)) {
        hasConnected = true;
        if (update !== HEARTBEAT) yield update;
      }
    } catch (error) {
      if (!(hasConnected && error instanceof NotFoundError)) throw error;
    }
  }

  /** The stored events, oldest first. */
  events(options: FollowOptions & { limit?: number } = {}): List<api.SessionEvent> {
    return this.#log(options).list({ after: options.after, limit: options.limit });
  }

  /** Where the session stands: its status, usage and last turn. */
  info(options?: RequestOptions): Promise<api.SessionInfo> {
    return this.#log(options).info();
  }

  /** Its settings, without their secrets. */
  agent(options?: RequestOptions): Promise<api.Agent> {
    return this.#http.json(this.#get("/agent", options));
  }

  /** Changes what is mentioned, and keeps the rest. Null removes a label or a limit. */
  update(changes: api.SessionUpdate, options?: RequestOptions): Promise<api.SessionInfo> {
    return this.#http.json({ ...this.#get("", options), method: "PATCH", json: changes });
  }

  /** The bytes of an image that an event names. */
  async attachment(id: string, options?: RequestOptions): Promise<Uint8Array<ArrayBuffer>> {
    return this.#http.bytes(this.#get(route`/attachments/${id}`, options));
  }

  /** The workspace's changes, as a patch for `git apply`. Its files may be in any encoding. */
  diff(options: RequestOptions & { warnIgnored?: boolean } = {}): Promise<Uint8Array<ArrayBuffer>> {
    const query = { warnIgnored: options.warnIgnored };
    return this.#http.bytes({ ...this.#get("/diff", options), query, isSlow: true });
  }

  /** Pushes the work to a branch of the session's `repo`, never by force. */
  push(branch: string, options: WriteOptions & { message?: string } = {}): Promise<api.Pushed> {
    const json = { branch, message: options.message };
    return this.#http.json({ ...this.#post("/push", options), json, isSlow: true });
  }

  /** A new session with a copy of the conversation and the files, and the same functions. */
  async fork(options: WriteOptions & api.Fork = {}): Promise<Session> {
    const { signal, idempotencyKey, ...json } = options;
    const request = { ...this.#post("/fork", { signal, idempotencyKey }), json, isSlow: true };
    return new Session(this.#context, await this.#http.json(request), this.#handlers.copy());
  }

  /** Deletes the session, its subagents and its sandbox. */
  delete(options?: RequestOptions): Promise<void> {
    return deleteSession(this.#context, this.id, options);
  }

  #answer(call: CallId | string, answer: api.CallAnswer, options?: RequestOptions): Promise<void> {
    const id = typeof call === "string" ? { session: this.id, call } : call;
    return postAnswer(this.#http, id, answer, options?.signal);
  }

  #log(options?: RequestOptions): EventLog {
    return new EventLog(this.#http, this.id, options?.signal);
  }

  #get(suffix: string, options?: RequestOptions): ApiRequest {
    return { path: route`/v1/sessions/${this.id}` + suffix, signal: options?.signal };
  }

  #post(suffix: string, options?: WriteOptions): ApiRequest {
    const idempotencyKey = options?.idempotencyKey;
    return { ...this.#get(suffix, options), method: "POST", idempotencyKey };
  }
}

/** @internal */
export async function deleteSession(
  { http, runner, opened }: SessionContext,
  id: string,
  { signal }: RequestOptions = {},
): Promise<void> {
  const path = route`/v1/sessions/${id}`;
  const request = { method: "DELETE", path, doneCode: "not_found", isSlow: true, signal };
  await runner.cancelAfter(id, http.call(request));
  opened?.delete(id);
}

async function encodeAttachment(
  image: Uint8Array | Blob | api.NewAttachment,
): Promise<api.NewAttachment> {
  if ("data" in image) return image;
  const bytes = "arrayBuffer" in image ? new Uint8Array(await image.arrayBuffer()) : image;
  return { data: toBase64(bytes) };
}
