import type { WaitingCall } from "./calls.js";
import type { ExecOutput } from "./generated/types.js";
import type { TurnResult } from "./turn.js";

/** The base of every error of this package. An aborted call throws its signal's reason instead. */
export class OutboardError extends Error {
  override name = "OutboardError";
  /** A stable name for the cause, such as `not_found`. Decide by this, not by the message. */
  readonly code: string;

  constructor(code: string, message: string, options?: { cause?: unknown }) {
    super(message, options);
    this.code = code;
  }
}

/** The server refused a request, or failed on it. */
export class APIError extends OutboardError {
  override name = "APIError";
  /** The HTTP status. */
  readonly status: number;

  constructor(status: number, code: string, message: string) {
    super(code, message);
    this.status = status;
  }
}

/** 400, 413 or 422: the input is wrong or too large. */
export class InvalidRequestError extends APIError {
  override name = "InvalidRequestError";
}

/** 401 or 403: the token is missing or wrong, or may not do this. */
export class AuthenticationError extends APIError {
  override name = "AuthenticationError";
}

/** 404: there is no such session, sandbox, file or process. */
export class NotFoundError extends APIError {
  override name = "NotFoundError";
}

/** 409: the request does not fit the present state, as with a fork during a turn. */
export class ConflictError extends APIError {
  override name = "ConflictError";
}

/** 424: a sandbox, git or an MCP server failed. */
export class DependencyError extends APIError {
  override name = "DependencyError";
}

/** 429: too many messages are waiting, or too many streams are open. */
export class RateLimitError extends APIError {
  override name = "RateLimitError";
}

/** 500 and above. */
export class ServerError extends APIError {
  override name = "ServerError";
}

/** The server did not answer, or the connection broke and the request is not safe to repeat. */
export class UnreachableError extends OutboardError {
  override name = "UnreachableError";

  constructor(message: string, options?: { cause?: unknown }) {
    super("unreachable", message, options);
  }
}

/** The private server could not be started. The code is `no_binary` or `start_failed`. */
export class StartError extends OutboardError {
  override name = "StartError";
}

/** `timeoutSeconds` passed. The turn or the process goes on. */
export class WaitTimeoutError extends OutboardError {
  override name = "WaitTimeoutError";

  constructor(message: string) {
    super("timeout", message);
  }
}

/** A turn failed, reached a limit or was cancelled. The session takes further messages. */
export class TurnError extends OutboardError {
  override name = "TurnError";
  /** How it ended, with the text that the model had given by then. */
  readonly result: TurnResult;

  constructor(result: TurnResult) {
    super(result.error?.code ?? result.reason, result.error?.message ?? "the turn was cancelled");
    this.result = result;
  }
}

/** The turn needs answers that this handle cannot give. It stays open until they are given. */
export class WaitingError extends OutboardError {
  override name = "WaitingError";
  readonly calls: WaitingCall[];

  constructor(calls: WaitingCall[]) {
    const needs = calls.map(
      ({ name, on }) => `${on === "approval" ? "approval" : "the result"} of \`${name}\``,
    );
    super(
      "waiting",
      `the turn is waiting for ${needs.join(" and ")}; answer with approve(), deny() or answer() ` +
        "and then call wait(), or give the session `approve` and its `tools`",
    );
    this.calls = calls;
  }
}

/** A command that ran with `check: true` did not exit with 0. */
export class CommandError extends OutboardError {
  override name = "CommandError";
  readonly output: ExecOutput;

  constructor(output: ExecOutput) {
    const outcome = output.timedOut
      ? "timed out; raise `timeoutSeconds`, or use spawn()"
      : `exited with code ${output.exitCode}`;
    const details = [output.stderr.trim().slice(-2000), ...output.notes].filter(Boolean);
    super("command_failed", [`the command ${outcome}`, ...details].join("\n"));
    this.output = output;
  }
}

/** Throw this in a tool to give the model exactly this message. It is not reported as a bug. */
export class ToolError extends OutboardError {
  override name = "ToolError";

  constructor(message: string, options?: { cause?: unknown }) {
    super("tool_error", message, options);
  }
}

const CLASS_OF_STATUS: Record<number, typeof APIError> = {
  400: InvalidRequestError,
  401: AuthenticationError,
  403: AuthenticationError,
  404: NotFoundError,
  409: ConflictError,
  413: InvalidRequestError,
  422: InvalidRequestError,
  424: DependencyError,
  429: RateLimitError,
};

export function apiError(status: number, code: string, message: string): APIError {
  const Class = CLASS_OF_STATUS[status] ?? (status >= 500 ? ServerError : APIError);
  return new Class(status, code, message);
}

/** For input that is refused before any request is sent. */
export function invalidInput(message: string): OutboardError {
  return new OutboardError("invalid_input", message);
}

/** For options that the server never sees, so that a mistyped one is not ignored in JavaScript. */
export function refuseUnknownOptions(where: string, options: object, known: string[]): void {
  if (typeof options !== "object") throw invalidInput(`${where} takes one object of options`);
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown !== undefined) {
    throw invalidInput(`${where} has no option \`${unknown}\`; it takes ${known.join(", ")}`);
  }
}
