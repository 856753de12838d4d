import { platform } from "#platform";
import { abortable, anySignal, backoff, sleep, startTimer } from "./async.js";
import { APIError, apiError, invalidInput, OutboardError, UnreachableError } from "./errors.js";
import type { ErrorBody } from "./generated/types.js";
import type { Address, Server } from "./server.js";
import { decodeJson, encodeJson, encodeQuery, type Query, randomId } from "./wire.js";

/** What every call takes. */
export interface RequestOptions {
  /** Aborts the call, which then throws the signal's reason. */
  signal?: AbortSignal | undefined;
}

/** What a call that creates or changes something takes. */
export interface WriteOptions extends RequestOptions {
  /**
   * A repeat with the same key does nothing, and gets the first answer. Each call has a random key
   * for its own retries; give one to make the call safe to repeat after your program restarts.
   */
  idempotencyKey?: string | undefined;
}

export interface ApiRequest extends WriteOptions {
  method?: string;
  path: string;
  query?: Query;
  /** Sent as JSON, with its fields renamed. */
  json?: object;
  /** Passed on to `fetch`, for a body that is sent as it is. */
  init?: RequestInit;
  /**
   * When it may be sent again: `always` if that does no harm, `keyed` with an idempotency key, and
   * `unsent` only if the server cannot have acted on it. By default a POST is `keyed`.
   */
  retry?: "always" | "keyed" | "unsent" | "never";
  /** The error code by which a retry learns that an earlier attempt succeeded. */
  doneCode?: string;
  /** It may wait for a sandbox or a command, so the client's timeout does not apply. */
  isSlow?: boolean;
  /** Statuses are the caller's to judge, since they may come from a program in a sandbox. */
  isProxied?: boolean;
}

export interface HttpSettings {
  fetch: typeof fetch | undefined;
  timeoutSeconds: number;
  retrySeconds: number;
  /** Called when a private server has been started again. */
  onRestart: () => void;
}

const TRANSIENT_STATUSES = [408, 429, 502, 503, 504];
/** A server that has never answered is more likely missing than restarting. */
const FIRST_CONTACT_SECONDS = 1;
/** The private server of a program that was just killed holds its sessions for a moment. */
const OWNED_SECONDS = 3;

/** Sends requests with the token, retries them where that is safe, and makes typed errors. */
export class Http {
  readonly #server: Server;
  readonly #settings: HttpSettings;
  readonly #closing = new AbortController();
  #address: Address | undefined;
  #hasAnswered = false;

  constructor(server: Server, settings: HttpSettings) {
    this.#server = server;
    this.#settings = settings;
  }

  /** Aborts when the client is closed. */
  get closed(): AbortSignal {
    return this.#closing.signal;
  }

  json<T>(request: ApiRequest): Promise<T> {
    return this.send(request, async (response) => {
      const text = await response.text();
      try {
        return decodeJson<T>(text);
      } catch {
        throw unexpectedAnswer(response);
      }
    });
  }

  bytes(request: ApiRequest): Promise<Uint8Array<ArrayBuffer>> {
    return this.send(request, async (response) => new Uint8Array(await response.arrayBuffer()));
  }

  /** For a request whose answer says nothing. */
  async call(request: ApiRequest): Promise<void> {
    await this.bytes(request);
  }

  /** `read` is part of each attempt, so an answer that breaks off is retried too. */
  async send<T>(request: ApiRequest, read: (response: Response) => Promise<T>): Promise<T> {
    const retry = request.retry ?? (request.method === "POST" ? "keyed" : "always");
    const init = buildInit(request, retry === "keyed");
    const signal = anySignal(this.closed, request.signal);
    let firstFailure: number | undefined;
    for (let failures = 0; ; failures++) {
      signal.throwIfAborted();
      const address = await abortable(this.#currentAddress(), signal);
      const timeout = new AbortController();
      const seconds = request.isSlow ? undefined : this.#settings.timeoutSeconds;
      const cancelTimer = startTimer(seconds, () =>
        timeout.abort(new Error(`no answer in ${seconds} s`)),
      );
      let error: OutboardError;
      let retryAfter = 0;
      try {
        const response = await this.#fetch(address, request, {
          ...init,
          signal: anySignal(signal, timeout.signal),
        });
        if (response.ok || request.isProxied) return await read(response);
        error = await errorOf(response);
        if (failures > 0 && error.code === request.doneCode) return await read(new Response());
        retryAfter = Number(response.headers.get("retry-after")) || 0;
      } catch (cause) {
        signal.throwIfAborted();
        if (cause instanceof OutboardError) throw cause;
        error = unreachable(address, cause, this.#hasAnswered);
      } finally {
        cancelTimer();
      }

      // A `fetch` of the user's own may give up after five minutes, which says nothing of the server.
      if (systemCode(error) === "UND_ERR_HEADERS_TIMEOUT") firstFailure = undefined;
      firstFailure ??= performance.now();
      const left = this.#retrySeconds(error, retry) - (performance.now() - firstFailure) / 1000;
      if (left <= retryAfter) throw error;
      await sleep(Math.min(left, Math.max(retryAfter, backoff(failures))), signal);
    }
  }

  async close(): Promise<void> {
    this.#closing.abort(new OutboardError("closed", "this client is closed; make a new Outboard"));
    await this.#server.close();
  }

  async #currentAddress(): Promise<Address> {
    const address = await this.#server.address();
    const hasRestarted = this.#address !== undefined && this.#address !== address;
    this.#address = address;
    if (hasRestarted) this.#settings.onRestart();
    return address;
  }

  async #fetch({ url, token }: Address, request: ApiRequest, init: RequestInit): Promise<Response> {
    const headers = new Headers(init.headers);
    if (token) headers.set("authorization", `Bearer ${token}`);
    const send = this.#settings.fetch ?? fetch;
    const slowInit = request.isSlow && !this.#settings.fetch ? platform.slowInit() : {};
    const response = await send(url + request.path + encodeQuery(request.query), {
      ...slowInit,
      ...init,
      headers,
    });
    this.#hasAnswered = true;
    return response;
  }

  /** For how long, from a request's first failure, this one is worth retrying. */
  #retrySeconds(error: OutboardError, retry: NonNullable<ApiRequest["retry"]>): number {
    const { retrySeconds } = this.#settings;
    const { isPrivate } = this.#server;
    if (retry === "never") return 0;
    if (error instanceof APIError) {
      if (isPrivate && ["owned", "sandbox_owned"].includes(error.code)) return OWNED_SECONDS;
      const statuses = retry === "unsent" ? [429] : TRANSIENT_STATUSES;
      return statuses.includes(error.status) ? retrySeconds : 0;
    }
    if (retry === "unsent" && systemCode(error) !== "ECONNREFUSED") return 0;
    if (this.#hasAnswered || isPrivate) return retrySeconds;
    return Math.min(retrySeconds, FIRST_CONTACT_SECONDS);
  }
}

function buildInit(request: ApiRequest, isKeyed: boolean): RequestInit {
  const headers = new Headers(request.init?.headers);
  if (isKeyed) {
    const key = request.idempotencyKey ?? randomId();
    if (!/^[ -~]{1,255}$/.test(key)) {
      throw invalidInput("`idempotencyKey` must have 1 to 255 ASCII characters");
    }
    headers.set("idempotency-key", key);
  }
  if (request.json) headers.set("content-type", "application/json");
  return {
    method: request.method ?? "GET",
    body: request.json ? encodeJson(request.json) : null,
    // Following a redirect would turn a POST into a GET.
    redirect: "manual",
    ...request.init,
    headers,
  };
}

async function errorOf(response: Response): Promise<APIError> {
  const body: Partial<ErrorBody> | null = await response.json().catch(() => null);
  if (typeof body?.error?.code !== "string") return unexpectedAnswer(response);
  const { code, message } = body.error;
  // The server's own advice is about a header, which users of this package never write.
  const advice = "the token is missing or wrong; set `token` or OUTBOARD_TOKEN to the server's";
  return apiError(response.status, code, code === "unauthorized" ? advice : message);
}

/** For an answer of a proxy, or of some other server. */
export function unexpectedAnswer({ status, url }: Response): APIError {
  const message = `the answer from ${url.split("?")[0]} (HTTP ${status}) is not Outboard's`;
  return apiError(status, "unexpected_answer", `${message}; check the URL, and any proxy`);
}

function unreachable({ url }: Address, cause: unknown, hasAnswered: boolean): UnreachableError {
  const reason = systemCode(cause) ?? (cause instanceof Error ? cause.message : String(cause));
  const advice = hasAnswered
    ? "check that it is running, and whether the request took effect"
    : "start `outboard serve`, or correct `url` or OUTBOARD_URL";
  return new UnreachableError(`cannot reach Outboard at ${url} (${reason}); ${advice}`, { cause });
}

/** A code such as `ECONNREFUSED`, which Node's `fetch` keeps in the causes of its error. */
function systemCode(error: unknown): string | undefined {
  if (!(error instanceof Error)) return undefined;
  const code = "code" in error && !(error instanceof OutboardError) ? error.code : undefined;
  return typeof code === "string" ? code : systemCode(error.cause);
}
