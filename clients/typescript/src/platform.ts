import type { Sandbox, Transfer } from "./sandbox.js";
import type { Server } from "./server.js";

/** The settings of a private server. */
export interface PrivateServerOptions {
  /** Where sessions and sandboxes are kept. By default OUTBOARD_DATA_DIR, or the usual folder. */
  dataDir?: string | undefined;
  /** The path of an `outboard.toml`. */
  config?: string | undefined;
  /** The `outboard` program. By default OUTBOARD_BINARY, or the one in this package. */
  binary?: string | undefined;
  /** Variables on top of this program's own, such as a provider's key. Undefined removes one. */
  env?: Record<string, string | undefined> | undefined;
}

/**
 * All that needs more than web standards. The import `#platform` is node/platform.ts in Node.js,
 * and web.ts everywhere else, so that no import of Node's reaches other bundles.
 */
export interface Platform {
  privateServer(options: PrivateServerOptions): Server;
  upload(sandbox: Sandbox, from: string, to: string, signal?: AbortSignal): Promise<Transfer>;
  download(sandbox: Sandbox, from: string, to: string, signal?: AbortSignal): Promise<Transfer>;
  /** Further options for a `fetch` that sends a file. */
  uploadInit: RequestInit;
  /** Further options for a global `fetch` that may wait for as long as a command runs. */
  slowInit(): object;
}

/** An empty variable counts as unset. */
export function environmentVariable(name: string): string | undefined {
  return globalThis.process?.env?.[name] || undefined;
}
