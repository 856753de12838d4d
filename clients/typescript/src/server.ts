import { invalidInput } from "./errors.js";

/** Where requests go. */
export interface Address {
  /** With no slash at its end. */
  url: string;
  token: string | undefined;
}

/** A server that is reached by its URL, or a private one that the client runs. */
export interface Server {
  readonly isPrivate: boolean;
  /** Starts a private server that is not running. The same object until the server restarts. */
  address(): Promise<Address>;
  /**
   * Locks a name against other programs until `signal` aborts. Returns false if one of them has it.
   * No private server owns a session that waits, so none would refuse a second worker by itself.
   */
  tryLock(name: string, signal: AbortSignal): Promise<boolean>;
  close(): Promise<void>;
}

/** The errors quote neither argument, since both may hold a secret. */
export function remoteServer(url: string, token: string | undefined): Server {
  // In a browser the URL may be a path on the page's own origin.
  const base = url.startsWith("/") ? globalThis.location?.href : undefined;
  const parsed = URL.canParse(url, base) ? new URL(url, base) : undefined;
  if (!parsed || !["http:", "https:"].includes(parsed.protocol)) {
    throw invalidInput("`url` or OUTBOARD_URL must be a URL such as http://127.0.0.1:7700");
  }
  if (parsed.username || parsed.password) {
    throw invalidInput("the URL must hold no credentials; use `token` or OUTBOARD_TOKEN");
  }
  const address = {
    url: parsed.origin + parsed.pathname.replace(/\/+$/, ""),
    token: token?.trim(),
  };
  if (/[^ -~]/.test(address.token ?? "")) {
    throw invalidInput("`token` or OUTBOARD_TOKEN must be one line of ASCII; copy it again");
  }
  return {
    isPrivate: false,
    address: async () => address,
    tryLock: async () => true,
    close: async () => {},
  };
}
