import { platform } from "#platform";
import { invalidInput, NotFoundError, OutboardError } from "./errors.js";
import { type ExecOptions, exec } from "./exec.js";
import type * as api from "./generated/types.js";
import type { ApiRequest, Http, RequestOptions, WriteOptions } from "./http.js";
import { type List, type ListOptions, listAt } from "./list.js";
import { Process } from "./process.js";
import { Toolbox } from "./toolbox.js";
import { route } from "./wire.js";

export interface ReadOptions extends RequestOptions {
  /** The first byte to give. */
  offset?: number | undefined;
  /** The most bytes to give. */
  length?: number | undefined;
}

export interface SpawnOptions extends Omit<api.NewProcess, "command">, WriteOptions {}

/** What `upload` or `download` copied. */
export interface Transfer {
  /** How many files. */
  files: number;
  /** What was in the folder and is neither a file nor a folder, such as links. */
  skipped: string[];
}

/**
 * A computer for commands, files and servers. It wakes when it is used, and sleeps when it is idle.
 * Relative paths start at its workspace.
 */
export class Sandbox implements AsyncDisposable {
  readonly id: string;
  readonly #http: Http;
  readonly #path: string;
  readonly #isOwned: boolean;

  /** @internal */
  constructor(http: Http, id: string, { isOwned }: { isOwned: boolean }) {
    this.id = id;
    this.#http = http;
    this.#path = route`/v1/sandboxes/${id}`;
    this.#isOwned = isOwned;
  }

  /**
   * Runs a command to its end, for 120 seconds at most by default. An exit code other than 0 is an
   * error only with `check`.
   *
   * @example
   * await box.exec("npm test", { cwd: "app", onStdout: (text) => process.stdout.write(text) });
   * await box.exec(["git", "add", path], { check: true });
   */
  exec(command: Readonly<api.Command>, options: ExecOptions = {}): Promise<api.ExecOutput> {
    return exec(this.#http, this.#path, command, options);
  }

  /** A file's bytes. For a large one, use {@link openFile}. */
  readFile(path: string, options?: ReadOptions): Promise<Uint8Array<ArrayBuffer>> {
    return this.#http.bytes(this.#fileRequest(path, options));
  }

  /** A file's text, read as UTF-8. */
  async readText(path: string, options?: ReadOptions): Promise<string> {
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(await this.readFile(path, options));
  }

  /** A file of any size, as a stream. */
  openFile(path: string, options?: ReadOptions): Promise<ReadableStream<Uint8Array>> {
    const request = this.#fileRequest(path, options);
    return this.#http.send(request, async (response) => response.body ?? new Blob().stream());
  }

  /** Writes a file whole or not at all, and makes its folders. A stream is never retried. */
  async writeFile(
    path: string,
    data:
      | string
      | Uint8Array
      | ArrayBuffer
      | Blob
      | ReadableStream<Uint8Array>
      | AsyncIterable<Uint8Array>,
    options?: RequestOptions,
  ): Promise<api.Written> {
    const isStream = Symbol.asyncIterator in Object(data) || data instanceof ReadableStream;
    const isBytes = ArrayBuffer.isView(data) || data instanceof ArrayBuffer || data instanceof Blob;
    // `fetch` would write anything else as "[object Object]" or as nothing, over the file.
    if (typeof data !== "string" && !isBytes && !isStream) {
      throw invalidInput("writeFile() takes a string, bytes, a Blob or a stream");
    }
    const init = { ...platform.uploadInit, body: data as BodyInit, duplex: "half" };
    const request = { ...this.#fileRequest(path, options), method: "PUT", init };
    try {
      return await this.#http.json({ ...request, retry: isStream ? "never" : "always" });
    } catch (error) {
      // `fetch` reports a stream of Node's that fails, as for a missing file, as a network error.
      const own = Object(data).errored;
      throw own && own === Object(Object(error).cause).cause ? own : error;
    }
  }

  /** Lists a folder by name; the workspace by default. */
  listDir(path?: string, { signal, ...paging }: ListOptions = {}): List<api.Entry> {
    const request = { path: `${this.#path}/dir`, query: { path, ...paging }, signal, isSlow: true };
    return listAt<api.Entry, api.Listing>(this.#http, request, (page) => {
      if (!page.truncated) return page;
      const message = `${path ?? "the workspace"} has too many entries to list; use exec() and find`;
      throw new OutboardError("too_large", message);
    });
  }

  /** Makes a folder and its parents, unless it exists. */
  async makeDir(path: string, options?: RequestOptions): Promise<void> {
    await this.exec(["mkdir", "-p", "--", path], { ...options, check: true });
  }

  /** Removes a file, or with `recursive` a folder and all in it. One that is missing is no error. */
  async remove(path: string, options: RequestOptions & { recursive?: boolean } = {}) {
    const { recursive, signal } = options;
    await this.exec(["rm", recursive ? "-rf" : "-f", "--", path], { signal, check: true });
  }

  /** Copies a file or a folder of this machine to `path` in the sandbox. It needs Node.js. */
  upload(localPath: string, path: string, options?: RequestOptions): Promise<Transfer> {
    return platform.upload(this, localPath, path, options?.signal);
  }

  /** Copies a file or a folder of the sandbox to `localPath` on this machine. It needs Node.js. */
  download(path: string, localPath: string, options?: RequestOptions): Promise<Transfer> {
    return platform.download(this, path, localPath, options?.signal);
  }

  /** Starts a background process, such as a server. */
  async spawn(command: Readonly<api.Command>, options: SpawnOptions = {}): Promise<Process> {
    const { signal, idempotencyKey, ...fields } = options;
    const json = { ...fields, command: shellLine(command) };
    const request = this.#post("/processes", json, { signal, idempotencyKey });
    return this.process((await this.#http.json<api.ProcessInfo>(request)).id);
  }

  /** The handle of a process that was started earlier. */
  process(id: string): Process {
    return new Process(this.#http, this.id, id);
  }

  /** Lists running and past processes, oldest first. */
  processes({ signal, ...query }: ListOptions = {}): List<api.ProcessInfo> {
    return listAt(this.#http, { path: `${this.#path}/processes`, query, signal });
  }

  /** The first ten programs that commands have left running, which a sleep ends. */
  async daemons({ signal }: RequestOptions = {}): Promise<string[]> {
    return (await this.#http.json<api.Daemons>({ path: `${this.#path}/daemons`, signal })).commands;
  }

  /** A URL for a port, on the server's machine. It needs no token, and answers while awake. */
  async portUrl(port: number, options?: RequestOptions): Promise<string> {
    const request = this.#post("/ports", { port }, options);
    return (await this.#http.json<api.PortUrl>({ ...request, retry: "always" })).url;
  }

  /**
   * Sends an HTTP request to a port through the server, so it works from any machine. Like `fetch`,
   * it returns any status: 502 if nothing listens. It follows no redirect, and is never retried.
   */
  async fetch(port: number, path = "/", init: RequestInit = {}): Promise<Response> {
    // Resolved by itself first, so that no `..` can lead out of the port's route.
    const { pathname, search } = new URL(`http://sandbox/${path.replace(/^\//, "")}`);
    const request: ApiRequest = {
      path: this.#path + route`/ports/${port}` + pathname + search,
      // A redirect that was followed could take the token to any route of the API.
      init: { ...init, redirect: "manual" },
      signal: init.signal ?? undefined,
      retry: "never",
      isSlow: true,
      isProxied: true,
    };
    return this.#http.send(request, async (response) => response);
  }

  /**
   * This sandbox's tools, for a loop of your own on the Anthropic, OpenAI or Vercel AI SDK.
   *
   * @param names Only these. By default all, and the browser's if it was made with `browser`.
   */
  async tools(names?: readonly string[], { signal }: RequestOptions = {}): Promise<Toolbox> {
    const all = await listAt<api.ToolDefinition>(this.#http, {
      path: "/v1/tools",
      signal,
    }).toArray();
    const known = all.map(({ name }) => name);
    const unknown = names?.find((name) => !known.includes(name));
    if (unknown !== undefined) {
      throw invalidInput(`there is no tool \`${unknown}\`; the tools are ${known.join(", ")}`);
    }
    const hasBrowser = !names && (await this.info({ signal })).config.browser;
    const isOffered = ({ name }: api.ToolDefinition) =>
      names ? names.includes(name) : hasBrowser || !name.startsWith("browser_");
    return new Toolbox(this.#http, this.#path, all.filter(isOffered));
  }

  /** Its state and settings. */
  info({ signal }: RequestOptions = {}): Promise<api.SandboxInfo> {
    return this.#http.json({ path: this.#path, signal });
  }

  /** Changes what is mentioned, and keeps the rest. Null removes a variable of `env`. */
  update(changes: api.SandboxUpdate, { signal }: RequestOptions = {}): Promise<api.SandboxInfo> {
    const request = { method: "PATCH", path: this.#path, json: changes, signal };
    return this.#http.json({ ...request, isSlow: true });
  }

  /** Ends its processes and keeps its files. */
  sleep(options?: RequestOptions): Promise<api.SandboxInfo> {
    return this.#http.json({ ...this.#post("/sleep", {}, options), retry: "always" });
  }

  /** Deletes it and its files. A session's sandbox is replaced by a fresh one. */
  delete({ signal }: RequestOptions = {}): Promise<void> {
    const request = { method: "DELETE", path: this.#path, signal, isSlow: true };
    return this.#http.call({ ...request, doneCode: "sandbox_not_found" });
  }

  /** Deletes a sandbox that `Outboard.sandbox` made, and leaves any other. */
  async [Symbol.asyncDispose](): Promise<void> {
    try {
      if (this.#isOwned) await this.delete();
    } catch (error) {
      if (!(error instanceof NotFoundError)) throw error;
    }
  }

  #fileRequest(path: string, { signal, ...range }: ReadOptions = {}): ApiRequest {
    return { path: `${this.#path}/files`, query: { path, ...range }, signal, isSlow: true };
  }

  #post(suffix: string, json: object, options?: WriteOptions): ApiRequest {
    return { ...options, method: "POST", path: this.#path + suffix, json, isSlow: true };
  }
}

/** A process is always started by a shell. */
function shellLine(command: Readonly<api.Command>): string {
  if (typeof command === "string") return command;
  return command.map((word) => `'${word.replaceAll("'", "'\\''")}'`).join(" ");
}
