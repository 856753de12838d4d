// Running a command, with live output and input.

import { anySignal, backoff, chunksOf, sleep } from "./async.js";
import { CommandError, invalidInput, NotFoundError, OutboardError } from "./errors.js";
import type { Command, Exec, ExecEvent, ExecOutput } from "./generated/types.js";
import type { Http, WriteOptions } from "./http.js";
import { brokenStream, HEARTBEAT, readStream } from "./sse.js";
import { fromBase64, randomId, toBase64 } from "./wire.js";

type Chunk = string | Uint8Array;
type Input = Chunk | Blob | ReadableStream<Chunk> | AsyncIterable<Chunk>;

export interface ExecOptions extends Omit<Exec, "command" | "stdin" | "stdinId">, WriteOptions {
  /** The command's input. A stream is sent while the command runs. */
  stdin?: Input | undefined;
  /** Gets all output as it comes. If it returns a promise, the command waits for it. */
  onStdout?: ((text: string) => unknown) | undefined;
  /** Likewise, for error output. */
  onStderr?: ((text: string) => unknown) | undefined;
  /** Throws a `CommandError` unless the command exits with 0. */
  check?: boolean | undefined;
  /** Stops the command, unless it has an `idempotencyKey`, and throws the signal's reason. */
  signal?: AbortSignal | undefined;
}

/** How much of the start, and of the end, of a live output is kept: as much as the server keeps. */
const KEPT_CHARACTERS = 512 * 1024;
const STDIN_PIECE_BYTES = 1024 * 1024;

/** `sandbox` is the path of the sandbox's routes. */
export async function exec(
  http: Http,
  sandbox: string,
  command: Readonly<Command>,
  options: ExecOptions,
): Promise<ExecOutput> {
  const { stdin, onStdout, onStderr, check, signal, idempotencyKey, ...fields } = options;
  const json = { ...fields, command: typeof command === "string" ? command : [...command] };
  const isLive = Boolean(onStdout || onStderr) || typeof stdin === "object";
  if (isLive && idempotencyKey !== undefined) {
    throw invalidInput("live output or input cannot be repeated; leave out `idempotencyKey`");
  }
  // A command that has a key goes on when its client hangs up, so an abort would not stop it.
  const output =
    isLive || (signal && idempotencyKey === undefined)
      ? await execLive(http, sandbox, json, options)
      : await http.json<ExecOutput>({
          method: "POST",
          path: `${sandbox}/exec`,
          json: { ...json, stdin },
          isSlow: true,
          idempotencyKey,
          signal,
        });
  if (check && (output.exitCode !== 0 || output.timedOut)) throw new CommandError(output);
  return output;
}

async function execLive(
  http: Http,
  sandbox: string,
  fields: Exec,
  { stdin, onStdout, onStderr, signal: given }: ExecOptions,
): Promise<ExecOutput> {
  const ended = new AbortController();
  const signal = anySignal(given, ended.signal);
  const json = { ...fields };
  if (typeof stdin === "object") {
    json.stdinId = randomId();
    const path = `${sandbox}/stdin/${json.stdinId}`;
    sendInput(http, path, stdin, signal).catch((error) => ended.abort(error));
  } else if (stdin !== undefined) {
    json.stdin = stdin;
  }

  const outputs = { stdout: new LiveOutput(onStdout), stderr: new LiveOutput(onStderr) };
  const request = { method: "POST", path: `${sandbox}/exec`, json, signal, isSlow: true };
  try {
    for await (const event of readStream<ExecEvent>(http, { ...request, retry: "unsent" })) {
      if (event === HEARTBEAT) continue;
      if (event.type === "stdout" || event.type === "stderr") {
        await outputs[event.type].add(fromBase64(event.data));
      } else if (event.type === "error") {
        throw new OutboardError(event.error.code, event.error.message);
      } else if (event.type === "exit") {
        const { type: _, ...ending } = event;
        const [stdout, stderr] = [await outputs.stdout.end(), await outputs.stderr.end()];
        const truncated = outputs.stdout.isTruncated || outputs.stderr.isTruncated;
        return { stdout, stderr, truncated, ...ending };
      }
    }
    throw brokenStream("a command");
  } finally {
    ended.abort();
  }
}

async function sendInput(
  http: Http,
  path: string,
  input: Exclude<Input, string>,
  signal: AbortSignal,
) {
  // The answer is 404 until the command's own request has arrived, and after the command has ended.
  async function send(json: { data: string } | { close: true }): Promise<void> {
    for (let failures = 0; ; failures++) {
      try {
        return await http.call({
          method: "POST",
          path,
          json,
          signal,
          retry: "unsent",
          isSlow: true,
        });
      } catch (error) {
        if (!(error instanceof NotFoundError)) throw error;
      }
      await sleep(backoff(failures), signal);
    }
  }

  for await (const chunk of chunksOfInput(input)) {
    const bytes = typeof chunk === "string" ? new TextEncoder().encode(chunk) : chunk;
    for (let start = 0; start < bytes.length; start += STDIN_PIECE_BYTES) {
      await send({ data: toBase64(bytes.subarray(start, start + STDIN_PIECE_BYTES)) });
    }
  }
  await send({ close: true });
}

function chunksOfInput(input: Exclude<Input, string>): Iterable<Chunk> | AsyncIterable<Chunk> {
  if (ArrayBuffer.isView(input)) return [input];
  if (input instanceof Blob) return chunksOf(input.stream());
  return "getReader" in input ? chunksOf(input) : input;
}

/** Decodes one output for its callback, and keeps its start and its end. */
class LiveOutput {
  readonly #onText: ExecOptions["onStdout"];
  readonly #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  #text = "";
  #leftOut = 0;

  constructor(onText: ExecOptions["onStdout"]) {
    this.#onText = onText;
  }

  get isTruncated(): boolean {
    return this.#leftOut > 0;
  }

  async add(bytes?: Uint8Array): Promise<void> {
    const text = this.#decoder.decode(bytes, { stream: bytes !== undefined });
    this.#text += text;
    // Cutting copies the text, so it is done seldom.
    if (this.#text.length > 8 * KEPT_CHARACTERS) this.#cut();
    if (text) await this.#onText?.(text);
  }

  async end(): Promise<string> {
    await this.add();
    if (this.#text.length > 2 * KEPT_CHARACTERS) this.#cut();
    if (!this.isTruncated) return this.#text;
    const [start, end] = [this.#text.slice(0, KEPT_CHARACTERS), this.#text.slice(KEPT_CHARACTERS)];
    return `${start}\n[${this.#leftOut} characters left out]\n${end}`.toWellFormed();
  }

  #cut(): void {
    this.#leftOut += this.#text.length - 2 * KEPT_CHARACTERS;
    this.#text = this.#text.slice(0, KEPT_CHARACTERS) + this.#text.slice(-KEPT_CHARACTERS);
  }
}
