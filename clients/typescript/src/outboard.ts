import { platform } from "#platform";
import { type Approver, CallRunner, Handlers } from "./calls.js";
import { invalidInput, OutboardError, refuseUnknownOptions } from "./errors.js";
import { EventLog } from "./events.js";
import type * as api from "./generated/types.js";
import { Http, type RequestOptions, type WriteOptions } from "./http.js";
import { type List, type ListOptions, listAt, type Page } from "./list.js";
import { environmentVariable, type PrivateServerOptions } from "./platform.js";
import { Sandbox } from "./sandbox.js";
import { remoteServer, type Server } from "./server.js";
import { deleteSession, Session, type SessionContext } from "./session.js";
import { followStream, HEARTBEAT } from "./sse.js";
import { functionsOf, type Tool } from "./tool.js";
import { type Query, route } from "./wire.js";

export interface OutboardOptions extends PrivateServerOptions {
  /** The server's address. By default OUTBOARD_URL; with neither, a private server is started. */
  url?: string | undefined;
  /** The server's token. By default OUTBOARD_TOKEN. */
  token?: string | undefined;
  /** How long one attempt may take, unless it waits for a sandbox or a turn. 60 by default. */
  timeoutSeconds?: number | undefined;
  /** For how long a request or a stream is retried while the server is down. 60 by default. */
  retrySeconds?: number | undefined;
  /** Replaces the global `fetch`, as for a proxy or for tracing. */
  fetch?: typeof fetch | undefined;
  /** Gets errors that no call throws, such as a tool's exception. By default they are logged. */
  onError?: ((error: OutboardError) => void) | undefined;
}

const OPTION_NAMES = [
  "url",
  "token",
  "timeoutSeconds",
  "retrySeconds",
  "fetch",
  "onError",
  "dataDir",
  "config",
  "binary",
  "env",
] satisfies (keyof OutboardOptions)[];

/** What a handle answers by itself during `ask`, `stream` and `wait`. */
export interface HandlerOptions {
  /** The list that `session()` got. Its functions cannot be stored, so they are given again. */
  tools?: readonly (api.ToolGroup | Tool)[] | undefined;
  /** Decides the calls that the `approval` rules ask about, one at a time. */
  approve?: Approver | undefined;
}

export interface SessionOptions
  extends Omit<api.NewSession, "tools">,
    Omit<HandlerOptions, "tools">,
    WriteOptions {
  /** Exactly the groups and functions that the agent gets. By default, the server's groups. */
  tools?: readonly (api.ToolGroup | Tool)[] | undefined;
}

export interface SessionFilter
  extends Omit<api.SessionQuery, "createdAfter" | "metadata" | keyof ListOptions>,
    ListOptions {
  /** Only those that were made after this time. */
  createdAfter?: Date | string | undefined;
  /** Only those that have all of these labels. */
  metadata?: Record<string, string> | undefined;
}

/**
 * A client of Outboard: of the server at `url` or OUTBOARD_URL, or else of a private server, which
 * starts at the first request and ends with this program.
 *
 * @example
 * const outboard = new Outboard();
 * const session = await outboard.session({ model: "anthropic/claude-sonnet-5-6" });
 * console.log((await session.ask("Which kernel does your sandbox run?")).text);
 */
export class Outboard implements AsyncDisposable {
  readonly #http: Http;
  readonly #context: SessionContext;
  readonly #isPrivate: boolean;

  constructor(options: OutboardOptions = {}) {
    refuseUnknownOptions("new Outboard()", options, OPTION_NAMES);
    const { fetch, timeoutSeconds = 60, retrySeconds = 60 } = options;
    const onError = options.onError ?? ((error) => console.error(error));
    const server = chooseServer(options);
    const onRestart = () =>
      this.#resumeOpened().catch((cause) => {
        if (this.#http.closed.aborted) return;
        const message = `the private server restarted, and cannot resume a session: ${cause}`;
        onError(new OutboardError("resume_failed", message, { cause }));
      });
    const http = new Http(server, { fetch, timeoutSeconds, retrySeconds, onRestart });
    this.#http = http;
    const opened = server.isPrivate ? new Set<string>() : undefined;
    this.#context = { http, runner: new CallRunner(http, server, onError), opened };
    this.#isPrivate = server.isPrivate;
  }

  /** Makes a session. No sandbox starts until a tool needs one. */
  async session(options: SessionOptions = {}): Promise<Session> {
    const { tools, approve, signal, idempotencyKey, ...fields } = options;
    const functions = functionsOf(tools);
    const json: api.NewSession = fields;
    if (tools) json.tools = tools.filter((tool) => typeof tool === "string");
    if (functions.length > 0) {
      json.clientTools = [...(fields.clientTools ?? []), ...functions.map(definitionOf)];
    }
    const request = { method: "POST", path: "/v1/sessions", json, signal, idempotencyKey };
    const info = await this.#http.json<api.SessionInfo>({ ...request, isSlow: true });
    // With the user's own key, this may be a session that an earlier program left in mid-turn.
    if (idempotencyKey !== undefined) await this.#resumeIfInterrupted(info, signal);
    return new Session(this.#context, info, new Handlers(functions, approve));
  }

  /** Opens a session that exists. Call `wait()` on it to run the calls that are pending. */
  async getSession(id: string, options: HandlerOptions & RequestOptions = {}): Promise<Session> {
    refuseUnknownOptions("getSession()", options, ["tools", "approve", "signal"]);
    const { approve, signal } = options;
    const tools = functionsOf(options.tools);
    const info = await new EventLog(this.#http, id, signal).info();
    const session = new Session(this.#context, info, new Handlers(tools, approve));
    if (tools.length > 0) refuseUndeclared(tools, await session.agent({ signal }));
    await this.#resumeIfInterrupted(info, signal);
    return session;
  }

  /** Lists sessions, newest first. */
  sessions({ signal, ...filter }: SessionFilter = {}): List<api.SessionInfo> {
    return listAt(this.#http, { path: "/v1/sessions", query: sessionQuery(filter), signal });
  }

  /** The first page of {@link sessions}, and then that page whenever it changes. */
  async *followSessions(options: SessionFilter = {}): AsyncGenerator<api.SessionInfo[], void> {
    const { signal, ...filter } = options;
    const request = { path: "/v1/sessions", query: sessionQuery(filter), signal };
    for await (const page of followStream<Page<api.SessionInfo>>(this.#http, () => request)) {
      if (page !== HEARTBEAT) yield page.data;
    }
  }

  /** Deletes a session, its subagents and its sandbox. */
  deleteSession(id: string, options?: RequestOptions): Promise<void> {
    return deleteSession(this.#context, id, options);
  }

  /**
   * Makes a sandbox, which starts when it is first used. `await using` deletes it at the end of
   * the block. Otherwise it is kept until `delete()` or `deleteAfterSeconds`.
   *
   * @example
   * await using box = await outboard.sandbox();
   * console.log((await box.exec("python3 -V")).stdout);
   */
  async sandbox(options: api.SandboxConfig & WriteOptions = {}): Promise<Sandbox> {
    const { signal, idempotencyKey, ...json } = options;
    const request = { method: "POST", path: "/v1/sandboxes", json, signal, idempotencyKey };
    const { id } = await this.#http.json<api.SandboxInfo>(request);
    return new Sandbox(this.#http, id, { isOwned: true });
  }

  /** Opens a sandbox that exists. `await using` does not delete it. */
  async getSandbox(id: string, options?: RequestOptions): Promise<Sandbox> {
    const sandbox = new Sandbox(this.#http, id, { isOwned: false });
    await sandbox.info(options);
    return sandbox;
  }

  /** Lists sandboxes, those of sessions too, oldest first. */
  sandboxes(options?: ListOptions): List<api.SandboxInfo> {
    return this.#list("/v1/sandboxes", options);
  }

  /** The sandboxes that a restore, a copy or a move has separated from the store. */
  unknownSandboxes(options: UnknownOptions = {}): Promise<api.UnknownSandboxes> {
    const { signal, ...query } = options;
    return this.#http.json({ path: "/v1/unknown-sandboxes", query, signal, isSlow: true });
  }

  /** Makes an unknown sandbox this store's. It gets a new id if its own is taken. */
  async adoptSandbox(id: string, { signal, ...json }: UnknownOptions = {}): Promise<Sandbox> {
    const path = route`/v1/unknown-sandboxes/${id}/adopt`;
    const request = { method: "POST", path, json, signal, isSlow: true };
    const info = await this.#http.json<api.SandboxInfo>(request);
    return new Sandbox(this.#http, info.id, { isOwned: false });
  }

  /** Deletes an unknown sandbox and its files. */
  async deleteUnknownSandbox(id: string, { signal, ...json }: UnknownOptions = {}): Promise<void> {
    const path = route`/v1/unknown-sandboxes/${id}/delete`;
    await this.#http.call({ method: "POST", path, json, signal, isSlow: true });
  }

  /** The configured agents, without their secrets. */
  agents(options?: ListOptions): List<api.NamedAgent> {
    return this.#list("/v1/agents", options);
  }

  /** The catalog of models. */
  models(options?: ListOptions): List<api.ModelInfo> {
    return this.#list("/v1/models", options);
  }

  /** The definitions of the sandbox tools. `Sandbox.tools` gives them ready to call. */
  tools(options?: ListOptions): List<api.ToolDefinition> {
    return this.#list("/v1/tools", options);
  }

  /** Asks each configured MCP server for its tools. */
  mcpServers(options?: ListOptions): List<api.McpServerInfo> {
    return this.#list("/v1/mcp", options);
  }

  /** Says that the server is up, and gives its version. It does not check the token. */
  health({ signal }: RequestOptions = {}): Promise<api.Health> {
    return this.#http.json({ path: "/healthz", signal });
  }

  /** Like {@link health}, but throws `not_ready` at once if the server can store nothing. */
  readiness({ signal }: RequestOptions = {}): Promise<api.Health> {
    return this.#http.json({ path: "/readyz", signal, retry: "never" });
  }

  /** The server's metrics, in Prometheus's text format. */
  metrics({ signal }: RequestOptions = {}): Promise<string> {
    return this.#http.send({ path: "/metrics", signal }, (response) => response.text());
  }

  /**
   * Aborts this client's open calls, and stops its private server. Open turns and running commands
   * are left for the next client to rejoin. A program that just ends need not call it.
   */
  close(): Promise<void> {
    return this.#http.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #list<T>(path: string, { signal, ...query }: ListOptions = {}): List<T> {
    return listAt(this.#http, { path, query, signal });
  }

  /** A shared server resumes every turn by itself, and a private one only when it is told to. */
  async #resumeIfInterrupted({ id, status }: api.SessionInfo, signal?: AbortSignal) {
    if (!this.#isPrivate || status !== "running") return;
    const path = route`/v1/sessions/${id}/resume`;
    await this.#http.call({ method: "POST", path, retry: "always", signal });
  }

  async #resumeOpened(): Promise<void> {
    const running = await this.sessions({ status: "running", limit: 1000 }).toArray();
    const opened = running.filter(({ id }) => this.#context.opened?.has(id));
    await Promise.all(opened.map((info) => this.#resumeIfInterrupted(info)));
  }
}

type UnknownOptions = api.UnknownFilter & RequestOptions;

function chooseServer({ url, token, dataDir, config, binary, env }: OutboardOptions): Server {
  const given = url || environmentVariable("OUTBOARD_URL");
  if (!given) {
    if (token) throw invalidInput("`token` needs a server; set `url` or OUTBOARD_URL too");
    return platform.privateServer({ dataDir, config, binary, env });
  }
  if (dataDir || config || binary || env) {
    throw invalidInput(
      "`dataDir`, `config`, `binary` and `env` are for a private server; unset `url` and OUTBOARD_URL",
    );
  }
  return remoteServer(given, token ?? environmentVariable("OUTBOARD_TOKEN"));
}

function definitionOf({ name, description, inputSchema }: Tool): api.ClientTool {
  return { name, description, inputSchema };
}

function refuseUndeclared(tools: readonly Tool[], agent: api.Agent): void {
  const added = tools.find(({ name }) => !agent.clientTools?.some((tool) => tool.name === name));
  if (added) {
    throw invalidInput(
      `the session has no function \`${added.name}\`; its tools are fixed, so make a new session`,
    );
  }
}

function sessionQuery({ metadata, createdAfter, ...rest }: Omit<SessionFilter, "signal">): Query {
  const labels = Object.entries(metadata ?? {}).map(([key, value]) => [`metadata.${key}`, value]);
  return {
    ...rest,
    ...Object.fromEntries(labels),
    createdAfter: createdAfter instanceof Date ? createdAfter.toISOString() : createdAfter,
  };
}
