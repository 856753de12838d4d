import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import { createServer, type Socket } from "node:net";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import { startTimer } from "../async.js";
import { StartError } from "../errors.js";
import type { PrivateServerOptions } from "../platform.js";
import type { Address, Server } from "../server.js";
import { findBinary } from "./binary.js";

const START_SECONDS = 120;
const STOP_SECONDS = 15;

type Child = ChildProcessWithoutNullStreams;

/**
 * `outboard serve --private` as a child process. It ends when its stdin closes, so it needs no
 * clean-up, however this program ends.
 */
export class PrivateServer implements Server {
  readonly isPrivate = true;
  readonly #binary: string;
  readonly #arguments = ["serve", "--private"];
  /** A restart must find the same data folder and settings, whatever the program has changed. */
  readonly #spawnOptions: { cwd: string; env: NodeJS.ProcessEnv };
  #running: { child: Child; address: Promise<Address> } | undefined;

  constructor({ binary, dataDir, config, env }: PrivateServerOptions) {
    this.#spawnOptions = { cwd: process.cwd(), env: { ...process.env, ...env } };
    this.#binary = binary ?? findBinary();
    if (dataDir) this.#arguments.push(`--data-dir=${resolve(dataDir)}`);
    if (config) this.#arguments.push(`--config=${resolve(config)}`);
  }

  address(): Promise<Address> {
    if (!this.#running || hasEnded(this.#running.child)) {
      const child = spawn(this.#binary, this.#arguments, this.#spawnOptions);
      this.#running = { child, address: waitUntilReady(child) };
    }
    return this.#running.address;
  }

  /** An abstract socket is no file, and Linux frees its name however this program ends. */
  async tryLock(name: string, signal: AbortSignal): Promise<boolean> {
    if (process.platform !== "linux") return true;
    const listener = createServer((socket) => socket.destroy()).unref();
    listener.listen({ path: `\0outboard:${name}`, exclusive: true, signal });
    return once(listener, "listening", { signal }).then(
      () => true,
      (error) => error.code !== "EADDRINUSE",
    );
  }

  async close(): Promise<void> {
    const child = this.#running?.child;
    if (!child || hasEnded(child)) return;
    const exit = new Promise((resolve) => child.once("exit", resolve));
    // The timer also keeps this program alive until the server has ended.
    const cancelTimer = startTimer(STOP_SECONDS, () => {
      child.ref();
      child.kill("SIGKILL");
    });
    child.stdin.destroy();
    await exit;
    cancelTimer();
  }
}

function hasEnded(child: Child): boolean {
  return child.pid === undefined || child.exitCode !== null || child.signalCode !== null;
}

async function waitUntilReady(child: Child): Promise<Address> {
  let stderr = "";
  const collect = (text: string) => {
    stderr += text;
  };
  child.stderr.setEncoding("utf8").on("data", collect);

  let cancelTimer = () => {};
  const line = await new Promise<string>((resolve, reject) => {
    const fail = (reason: string, cause?: unknown) => {
      const message = `the private server (${child.spawnfile}) did not start: ${reason}`;
      reject(new StartError("start_failed", message, cause ? { cause } : undefined));
    };
    cancelTimer = startTimer(START_SECONDS, () => {
      fail(`it was not ready after ${START_SECONDS} s`);
      child.kill("SIGKILL");
    });
    child.on("error", (error) =>
      fail(`${error.message}; check OUTBOARD_BINARY or \`binary\``, error),
    );
    child.once("close", (code, signal) =>
      fail(stderr.trim().replace(/^error: /, "") || `it ended with ${signal ?? `code ${code}`}`),
    );
    createInterface({ input: child.stdout }).once("line", resolve);
  }).finally(() => cancelTimer());

  // From here on it prints only warnings, and must not keep a finished program alive.
  const forward = (text: string) => process.stderr.write(text);
  if (stderr) forward(stderr);
  child.stderr.off("data", collect).on("data", forward);
  child.unref();
  for (const pipe of [child.stdin, child.stdout, child.stderr]) (pipe as Socket).unref();

  const address = parseAddress(line);
  if (address) return address;
  child.kill("SIGKILL");
  const message = `${child.spawnfile} is not this release's \`outboard\`; check OUTBOARD_BINARY`;
  throw new StartError("start_failed", message);
}

/** A parser's error would quote the line, which may hold the token. */
function parseAddress(line: string): Address | undefined {
  try {
    const { url, token } = JSON.parse(line);
    return typeof url === "string" ? { url, token } : undefined;
  } catch {
    return undefined;
  }
}
