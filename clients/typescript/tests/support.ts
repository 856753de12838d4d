// The real server and the model stand-in, for one test file.

import assert from "node:assert/strict";
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { after } from "node:test";
import { fileURLToPath } from "node:url";
import { Outboard, type OutboardOptions } from "outboard-sdk";

export const PACKAGE = fileURLToPath(new URL("..", import.meta.url));
export const BINARY = supplied("OUTBOARD_TEST_BINARY");
export const MODEL = "anthropic/claude-sonnet-5-6";
export const TOKEN = "a-token-for-the-tests-1f9c";
export const PNG = Buffer.from(
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==",
  "base64",
);

// No key, setting or server of the person who runs the tests may be used.
const scratch = mkdtempSync(join(tmpdir(), "outboard-ts-"));
for (const name of Object.keys(process.env)) {
  if (!/^(PATH|OUTBOARD_TEST_.*|NODE_TEST_.*)$/.test(name)) delete process.env[name];
}
process.env.HOME = folder();

// The runner ends a file that times out with this signal, and then waits for the file's servers.
process.once("SIGTERM", () => process.exit(1));

const cleanups: (() => unknown)[] = [() => rmSync(scratch, { recursive: true, force: true })];
after(async () => {
  const errors: unknown[] = [];
  for (const cleanup of cleanups.reverse()) {
    await Promise.resolve()
      .then(cleanup)
      .catch((error) => errors.push(error));
  }
  assert.deepEqual(errors, []);
});

export function supplied(name: string): string {
  return process.env[name] || assert.fail(`this test needs ${name}: run \`cargo xtask test\``);
}

export function folder(): string {
  return mkdtempSync(join(scratch, "folder-"));
}

export interface Reply {
  text?: string;
  calls?: { name: string; input: unknown }[];
  echo?: true;
  status?: number;
  hold?: string;
  cut?: true;
  after?: Reply[];
}

export const ECHO: Reply = { echo: true };

export function call(name: string, input: unknown = {}): Reply {
  return { calls: [{ name, input }] };
}

/** Testkit's strict stand-in; xtask/examples/model.rs has its protocol. */
export async function startModel() {
  const child = spawn(supplied("OUTBOARD_TEST_MODEL"), { stdio: ["pipe", "pipe", "inherit"] });
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const read = async () => JSON.parse((await lines.next()).value);
  const command = (fields: object) => {
    child.stdin.write(`${JSON.stringify(fields)}\n`);
    return read();
  };
  const { url, env }: { url: string; env: Record<string, string> } = await read();
  cleanups.push(async () => {
    const { refusals } = await command({ report: true });
    child.stdin.end();
    assert.deepEqual(refusals, []);
  });

  let cues = 0;
  return {
    url,
    env: { ...env, OUTBOARD_MODEL: MODEL },
    key: env.ANTHROPIC_API_KEY as string,
    on: (cue: string, replies: Reply[]) => command({ on: cue, replies }),
    /** Returns a new prompt, which gets these replies. */
    async prompt(...replies: Reply[]): Promise<string> {
      const cue = `Task number ${++cues}.`;
      await command({ on: cue, replies });
      return cue;
    },
    reached: (gate: string) => command({ reached: gate }),
    open: (gate: string) => command({ open: gate }),
    lastRequest: async () => (await command({ report: true })).requests.at(-1),
  };
}

/** `outboard serve`, which comes back on the same port after a kill. */
export async function startServer(env: Record<string, string>) {
  const dataDir = folder();
  let child: ChildProcess;
  async function start(address: string): Promise<string> {
    const started = spawn(BINARY, ["serve", "--listen", address, "--data-dir", dataDir], {
      env: { ...process.env, ...env, OUTBOARD_TOKEN: TOKEN, OUTBOARD_LOG: "error" },
      stdio: ["ignore", "pipe", "inherit"],
    });
    child = started;
    return (await firstLine(started.stdout)).replace("Listening on ", "");
  }
  async function kill(signal: NodeJS.Signals = "SIGKILL"): Promise<void> {
    if (child.kill(signal)) await once(child, "exit");
  }

  const url = await start("127.0.0.1:0");
  const client = (options?: OutboardOptions) => new Outboard({ url, token: TOKEN, ...options });
  process.once("exit", () => child.kill());
  cleanups.push(() => kill("SIGTERM"));
  cleanups.push(async () => {
    const outboard = client({ retrySeconds: 0 });
    for (const { id } of await outboard.sessions({ rootsOnly: true }).toArray()) {
      await outboard.deleteSession(id);
    }
    for (const { id } of await outboard.sandboxes().toArray()) {
      await (await outboard.getSandbox(id)).delete();
    }
  });
  return { url, client, kill, restart: () => start(new URL(url).host) };
}

export async function firstLine(output: Readable): Promise<string> {
  for await (const line of createInterface({ input: output })) return line;
  assert.fail("the program ended without a line of output");
}

/** The process ids of the programs that a process has started. */
export function childrenOf(pid: number): number[] {
  const text = readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8");
  return text.split(" ").filter(Boolean).map(Number);
}

/** A promise, and the function that resolves it. */
export function latch<T = void>() {
  let open!: (value: T) => void;
  const opened = new Promise<T>((resolve) => {
    open = resolve;
  });
  return { open, opened };
}

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all: T[] = [];
  for await (const item of items) all.push(item);
  return all;
}

/** The error of this class with which `promise` fails. */
export async function failure<E>(
  promise: Promise<unknown>,
  Class: new (...args: never[]) => E,
): Promise<E> {
  const error = await promise.then(
    () => assert.fail(`expected a ${Class.name}`),
    (error: unknown) => error,
  );
  if (error instanceof Class) return error;
  throw error;
}
