import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { inspect, promisify } from "node:util";
import {
  ConflictError,
  Outboard,
  type OutboardError,
  StartError,
  tool,
  UnreachableError,
} from "outboard-sdk";
import {
  BINARY,
  call,
  childrenOf,
  collect,
  failure,
  firstLine,
  folder,
  latch,
  PACKAGE,
  startModel,
  startServer,
} from "./support.js";

const model = await startModel();
const server = await startServer(model.env);
const privately = (dataDir = folder()) => ({ binary: BINARY, dataDir, env: model.env });

/** Kills this process's private server on a data folder. */
function killPrivateServer(dataDir: string): void {
  const isIt = (pid: number) => readFileSync(`/proc/${pid}/cmdline`, "utf8").includes(dataDir);
  process.kill(childrenOf(process.pid).find(isIt) ?? assert.fail("no server"), "SIGKILL");
}

/** Kills the server once while a function runs, and once while the answer streams. */
async function surviveTwoKills(outboard: Outboard, kill: () => Promise<void>, gate: string) {
  const text = "Order 17 left the depot today, and will arrive tomorrow.";
  let runs = 0;
  const lookUp = tool({
    name: "look_up_order",
    description: "Finds where an order is.",
    async run() {
      runs++;
      await kill();
      return "At the depot.";
    },
  });
  const session = await outboard.session({ tools: [lookUp] });
  const prompt = await model.prompt(call("look_up_order"), { text, after: [{ text, hold: gate }] });
  const followed = collect(session.follow());
  const turn = await session.stream(prompt);
  // The kill cannot wait for text: deltas are missed if the stream is not yet back from the first.
  const [pieces] = await Promise.all([collect(turn.text()), model.reached(gate).then(kill)]);

  assert.deepEqual([pieces.join(""), (await turn.result()).text, runs], [text, text, 1]);
  const stored = await session.events().toArray();
  assert.equal(stored.filter(({ type }) => type === "tool.finished").length, 1);
  await session.delete();
  assert.deepEqual(
    (await followed).filter(({ type }) => type !== "delta"),
    stored,
  );
}

test("kill -9 of a server in mid-stream loses and doubles nothing", async () => {
  const kill = async () => {
    await server.kill();
    server.restart();
  };
  await surviveTwoKills(server.client(), kill, "shared");
});

test("kill -9 of a private server in mid-stream loses and doubles nothing", async () => {
  const options = privately();
  await using outboard = new Outboard(options);
  await surviveTwoKills(outboard, async () => killPrivateServer(options.dataDir), "private");
});

test("a process's output goes on after a restart, and a live command is not repeated", async () => {
  await using box = await server.client().sandbox();
  const cat = await box.spawn("echo one; cat");
  let output = "";
  for await (const part of cat.follow()) {
    output += part.output;
    if (part.output !== "one\n") continue;
    await server.kill();
    await server.restart();
    await cat.input("two\n");
    await cat.closeInput();
  }
  assert.equal(output, "one\ntwo\n");

  const onStdout = () => server.kill();
  await failure(box.exec("echo x | tee -a runs; sleep 60", { onStdout }), UnreachableError);
  await server.restart();
  assert.equal(await box.readText("runs"), "x\n");
});

test("calls are picked up after the program is killed, and none is repeated silently", async () => {
  const options = privately();
  const repeatable = { usual: undefined, safe: true, pay: false, unstarted: false };
  const names = Object.keys(repeatable);
  const prompt = await model.prompt({ calls: names.map((name) => ({ name, input: {} })) });
  const script = `
    import { Outboard, tool } from "outboard-sdk";
    let running = 0;
    const run = (_, { session }) => new Promise(() => ++running === 3 && console.log(session));
    const session = await new Outboard(${JSON.stringify(options)}).session({
      tools: ["usual", "safe", "pay"].map((name) => tool({ name, description: "Hangs.", run })),
      clientTools: [{ name: "unstarted", description: "Waits.", inputSchema: { type: "object" } }],
    });
    await session.ask(${JSON.stringify(prompt)});`;
  const program = spawn(process.execPath, ["--input-type=module", "-e", script], { cwd: PACKAGE });
  const id = await firstLine(program.stdout);

  const reported: string[] = [];
  const onError = ({ code, message }: OutboardError) =>
    reported.push(`${message.split(" ")[0]} ${code}`);
  await using outboard = new Outboard({ ...options, onError });
  const tools = Object.entries(repeatable).map(([name, repeatable]) =>
    tool({ name, description: "Ends.", repeatable, run: (_, { resumed }) => ({ resumed }) }),
  );
  const session = await outboard.getSession(id, { tools });
  const refusal = await failure(session.wait(), ConflictError).finally(() =>
    program.kill("SIGKILL"),
  );
  assert.match(refusal.message, /another program is running.*outboard serve/);
  await once(program, "exit");
  await session.wait();
  const results = (await session.events().toArray()).filter((it) => it.type === "tool.finished");
  assert.deepEqual(Object.fromEntries(results.map((it) => [it.name, it.output])), {
    usual: '{"resumed":true}',
    safe: '{"resumed":true}',
    pay: "pay was interrupted, so its outcome is unknown. Check what it did before you repeat it.",
    unstarted: '{"resumed":false}',
  });
  assert.deepEqual(reported.sort(), ["pay outcome_unknown", "usual tool_repeated"]);
});

test("sandboxes that a restore has separated from the store are adopted or deleted", async () => {
  const options = privately();
  const [store, backup] = [join(options.dataDir, "outboard.db"), join(folder(), "backup")];
  {
    await using empty = new Outboard(options);
    await empty.health();
  }
  copyFileSync(store, backup);
  const ids: string[] = [];
  {
    await using later = new Outboard(options);
    for (const text of ["kept", "deleted"]) {
      const box = await later.sandbox();
      await box.writeFile("note", text);
      ids.push(box.id);
    }
  }
  copyFileSync(backup, store);

  await using outboard = new Outboard(options);
  const local = { kind: "local" } as const;
  const unknown = async () => (await outboard.unknownSandboxes(local)).data.map(({ id }) => id);
  assert.deepEqual((await unknown()).sort(), ids.toSorted());
  const box = await outboard.adoptSandbox(ids[0] as string, local);
  assert.equal(await box.readText("note"), "kept");
  await outboard.deleteUnknownSandbox(ids[1] as string, local);
  assert.deepEqual(await unknown(), []);
});

test("a private server ends with a program that never closes it", async () => {
  const script = `
    const { Outboard } = require("outboard-sdk");
    new Outboard(${JSON.stringify(privately())})
      .session()
      .then((session) => session.ask(${JSON.stringify(await model.prompt({ text: "Bye." }))}))
      .then(({ text }) => console.log(text));`;
  const args = ["--input-type=commonjs", "-e", script];
  const ran = await promisify(execFile)(process.execPath, args, { cwd: PACKAGE });
  assert.deepEqual(ran, { stdout: "Bye.\n", stderr: "" });
});

test("two programs share a data folder, and each resumes only what it opens", async () => {
  const options = privately();
  const first = new Outboard(options);
  const text = "An answer that is cut off.";
  const message = await model.prompt({ text, after: [{ text, hold: "cut off" }] });
  const { id } = await first.session({ message });
  await model.reached("cut off");

  await using second = new Outboard(options);
  await (await second.session()).ask(await model.prompt({ text: "Mine." }));
  const conflict = await failure(second.getSession(id), ConflictError);
  assert.match(conflict.message, /outboard serve/);

  await first.close();
  await assert.rejects(first.health(), { code: "closed" });
  assert.equal((await (await second.getSession(id)).wait()).text, text);
});

test("resume() goes on with a turn that the end of another program interrupted", async () => {
  const options = privately();
  await using first = new Outboard(options);
  await using second = new Outboard(options);
  const { id } = await first.session();
  const session = await second.getSession(id);
  const text = "An answer that is resumed.";
  const prompt = await model.prompt({ text, after: [{ text, hold: "resumed" }] });
  await (await first.getSession(id)).send(prompt);
  await model.reached("resumed");
  await first.close();
  await session.resume();
  assert.equal((await session.wait()).text, text);
});

test("closing a client aborts its functions and streams, and hides its token", async () => {
  let token = "";
  const outboard = new Outboard({
    ...privately(),
    fetch(url, init) {
      token = new Headers(init?.headers).get("authorization")?.slice(7) ?? "";
      return fetch(url, init);
    },
  });
  const started = latch<AbortSignal>();
  const run = (_: unknown, { signal }: { signal: AbortSignal }) =>
    new Promise(() => started.open(signal));
  const session = await outboard.session({
    tools: [tool({ name: "hang", description: "Hangs.", run })],
  });
  const asked = assert.rejects(session.ask(await model.prompt(call("hang"))), { code: "closed" });
  const signal = await started.opened;
  assert.ok(
    token && !inspect([outboard, session], { depth: null, showHidden: true }).includes(token),
  );
  await outboard.close();
  await asked;
  assert.ok(signal.aborted);
});

test("a private server that cannot start gives its reason", async () => {
  const config = join(folder(), "outboard.toml");
  writeFileSync(config, "no_such_setting = 1");
  const refused = await failure(new Outboard({ ...privately(), config }).health(), StartError);
  assert.match(`${refused.code} ${refused.message}`, /^start_failed .*no_such_setting/s);
  const missing = await failure(new Outboard({ binary: "/no/outboard" }).health(), StartError);
  assert.match(missing.message, /\/no\/outboard.*ENOENT/);
});
