import type { Platform } from "../platform.js";
import { PrivateServer } from "./private-server.js";
import { download, upload } from "./transfer.js";

/** What Node's `fetch` sends its requests through. */
interface Dispatcher {
  dispatch(options: object, handler: unknown): boolean;
}

/** It holds the program's own proxy settings. Bun and Deno have none. */
function globalDispatcher(): Dispatcher | undefined {
  return Reflect.get(globalThis, Symbol.for("undici.globalDispatcher.1"));
}

/** By default, `fetch` hangs up after five minutes of silence, which stops a command. */
const withoutTimeouts: Dispatcher = {
  dispatch: (options, handler) =>
    globalDispatcher()?.dispatch({ ...options, headersTimeout: 0, bodyTimeout: 0 }, handler) ??
    false,
};

export const platform: Platform = {
  privateServer: (options) => new PrivateServer(options),
  upload,
  download,
  // Otherwise `fetch` keeps all of the body in memory, in case it has to follow a redirect.
  uploadInit: { redirect: "error", window: null },
  slowInit: () => (globalDispatcher() ? { dispatcher: withoutTimeouts } : {}),
};
