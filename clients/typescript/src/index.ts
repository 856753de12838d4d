/// <reference lib="esnext.disposable" preserve="true" />

export type { Approver, CallId, WaitingCall } from "./calls.js";
export {
  APIError,
  AuthenticationError,
  CommandError,
  ConflictError,
  DependencyError,
  InvalidRequestError,
  NotFoundError,
  OutboardError,
  RateLimitError,
  ServerError,
  StartError,
  ToolError,
  TurnError,
  UnreachableError,
  WaitingError,
  WaitTimeoutError,
} from "./errors.js";
export type { Update } from "./events.js";
export type { ExecOptions } from "./exec.js";
export type * from "./generated/types.js";
export type { RequestOptions, WriteOptions } from "./http.js";
export type { List, ListOptions, Page } from "./list.js";
export type { HandlerOptions, OutboardOptions, SessionFilter, SessionOptions } from "./outboard.js";
export { Outboard } from "./outboard.js";
export type { OutputOptions, Process } from "./process.js";
export type { ReadOptions, Sandbox, SpawnOptions, Transfer } from "./sandbox.js";
export type { AskOptions, FollowOptions, MessageOptions, Session } from "./session.js";
export type { JsonSchema, Tool, ToolContext, ToolOptions } from "./tool.js";
export { tool } from "./tool.js";
export type { Toolbox } from "./toolbox.js";
export type { TurnResult, TurnStream, WaitOptions } from "./turn.js";
