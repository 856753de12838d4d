import { anySignal, startTimer } from "./async.js";
import { WaitTimeoutError } from "./errors.js";
import type { ProcessInfo, ProcessInput, ProcessOutput } from "./generated/types.js";
import type { Http, RequestOptions, WriteOptions } from "./http.js";
import { followStream, HEARTBEAT } from "./sse.js";
import type { WaitOptions } from "./turn.js";
import { type Query, route, toBase64 } from "./wire.js";

export interface OutputOptions extends RequestOptions {
  /** The first byte to give: 0 by default, or the `next` of an earlier part. */
  offset?: number | undefined;
  /** Starts this many bytes before the end instead. */
  tail?: number | undefined;
  /** If true, `output` is the exact bytes, in base64. */
  base64?: boolean | undefined;
}

/** A background process in a sandbox. It outlives this handle, and keeps the sandbox awake. */
export class Process {
  readonly id: string;
  readonly #http: Http;
  readonly #path: string;

  /** @internal */
  constructor(http: Http, sandbox: string, id: string) {
    this.id = id;
    this.#http = http;
    this.#path = route`/v1/sandboxes/${sandbox}/processes/${id}`;
  }

  /** Whether it still runs, and its exit code. */
  info({ signal }: RequestOptions = {}): Promise<ProcessInfo> {
    return this.#http.json({ path: this.#path, signal });
  }

  /** What it has written so far: stdout and stderr, in the order written. */
  output({ signal, ...query }: OutputOptions = {}): Promise<ProcessOutput> {
    return this.#http.json({ path: `${this.#path}/output`, query, signal });
  }

  /** Its output as it comes, until it exits. It reconnects by itself. */
  async *follow({ signal, ...start }: OutputOptions = {}): AsyncGenerator<ProcessOutput, void> {
    let query: Query = start;
    const request = () => ({ path: `${this.#path}/output`, query, signal });
    for await (const part of followStream<ProcessOutput>(this.#http, request)) {
      if (part === HEARTBEAT) continue;
      query = { offset: part.next, base64: start.base64 };
      yield part;
      if (!part.running && part.next >= part.total) return;
    }
  }

  /** Writes to its standard input. No newline is added. */
  input(data: string | Uint8Array, options?: WriteOptions): Promise<void> {
    return this.#send(
      typeof data === "string" ? { text: data } : { data: toBase64(data) },
      options,
    );
  }

  /** Ends its standard input. */
  closeInput(options?: WriteOptions): Promise<void> {
    return this.#send({ close: true }, options);
  }

  /** Waits until it exits. An abort or a timeout leaves it running. */
  async wait({ signal, timeoutSeconds }: WaitOptions = {}): Promise<ProcessInfo> {
    const timeout = new AbortController();
    const cancelTimer = startTimer(timeoutSeconds, () => {
      const message = `the process still runs after ${timeoutSeconds} s; wait() again, or stop() it`;
      timeout.abort(new WaitTimeoutError(message));
    });
    try {
      for await (const _ of this.follow({ tail: 0, signal: anySignal(signal, timeout.signal) }));
    } finally {
      cancelTimer();
    }
    return this.info({ signal });
  }

  /** Ends it and its children. */
  stop({ signal }: RequestOptions = {}): Promise<ProcessInfo> {
    return this.#http.json({ method: "DELETE", path: this.#path, signal });
  }

  #send(json: ProcessInput, options?: WriteOptions): Promise<void> {
    const path = `${this.#path}/input`;
    return this.#http.call({ ...options, method: "POST", path, json, isSlow: true });
  }
}
