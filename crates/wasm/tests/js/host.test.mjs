// `module.rs` runs this, and scripts the stand-in's answer to each first word.

import assert from "node:assert/strict";
import { once } from "node:events";
import { appendFile, readFile, writeFile } from "node:fs/promises";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";

import { fileJournal, loadEngine, memoryJournal } from "../../../../hosts/js/src/node.js";

const engine = await loadEngine();
const key = process.env.ANTHROPIC_API_KEY;
const access = {
  keys: { anthropic: async () => `${key}\n` },
  providers: { anthropic: { base_url: process.env.ANTHROPIC_BASE_URL } },
};
let sessions = 0;

async function open({ refund, ...options } = {}) {
  const [events, lines, emitter] = [[], [], new EventTarget()];
  const session = await engine.open({
    ...access,
    id: `session-${++sessions}`,
    model: "anthropic/claude-sonnet-5-6",
    journal: memoryJournal(lines),
    tools: { refund: { description: "Refunds.", run: () => "Refunded.", ...refund } },
    onEvent(event) {
      events.push(event);
      emitter.dispatchEvent(new Event(event.type));
    },
    ...options,
  });
  const shown = (type) => events.filter((event) => event.type === type);
  return { session, lines, shown, next: (type) => once(emitter, type) };
}

test("the module has no imports, and no length makes it trap", async () => {
  const path = new URL("../../../../hosts/js/outboard-engine.wasm", import.meta.url);
  const { module, instance } = await WebAssembly.instantiate(await readFile(path));
  assert.deepEqual(WebAssembly.Module.imports(module), []);
  const { memory, outboard_input, outboard_call } = instance.exports;
  const refusal = (length) => {
    const table = outboard_call(length);
    const [, address, size] = new Uint32Array(memory.buffer, table, 3);
    return JSON.parse(Buffer.from(memory.buffer, address, size)).error.code;
  };
  assert.equal(refusal(100), -32700);
  assert.equal(outboard_input(2 ** 32 - 1), 0);
  assert.equal(refusal(2 ** 32 - 1), -32700);
  const deep = outboard_input(100_000);
  new Uint8Array(memory.buffer, deep, 100_000).fill("[".charCodeAt(0));
  assert.equal(refusal(100_000), -32700);
});

test("a steering message shares its turn, and a prompt gets the next", async () => {
  const { session, next } = await open({ refund: { approval: "ask" } });
  const first = session.prompt("Refund it.");
  await next("tool.waiting");
  const turns = Promise.all([first, session.prompt("Later."), session.steer("Now.")]);
  await session.approve(session.waiting[0].call);
  assert.equal((await turns).map((it) => it.turn).join(), "1,2,1");
});

test("a denied call does not run, and the model gets the reason", async () => {
  const { session } = await open({ refund: { approval: "ask" } });
  const turn = session.prompt("Refund it.");
  await session.settled();
  await session.deny(session.waiting[0].call, "Too late.");
  assert.match((await turn).text, /nothing was run.*Too late/);
});

test("deltas arrive while the reply streams, and cancel drops the request", async () => {
  let signal;
  const spy = (url, init) => {
    signal = init.signal;
    return fetch(url, init);
  };
  const { session, next } = await open({ fetch: spy });
  const turn = session.prompt("Hang.");
  await next("delta");
  await session.cancel();
  assert.equal((await turn).reason, "cancelled");
  assert.ok(signal.aborted);
});

test("cancel aborts a running tool and keeps what it returns", async () => {
  async function run(_, { signal }) {
    await Promise.all([once(signal, "abort"), session.cancel()]);
    return "Stopped halfway.";
  }
  const { session, shown } = await open({ refund: { run } });
  assert.equal((await session.prompt("Refund it.")).reason, "cancelled");
  assert.equal(shown("tool.finished")[0].output, "Stopped halfway.");
});

test("a refusal and a broken connection are tried again on a timer", async () => {
  const { session, shown } = await open();
  assert.equal((await session.prompt("Retry.")).text, "At last.");
  const retries = shown("model.retrying");
  assert.ok(retries[0].wait_ms >= 30 && retries[0].wait_ms < 40);
  assert.equal(retries[1].error.code, "connection_failed");
});

test("a silent stream counts as a failure, and closing rejects the turn", async () => {
  const { session, shown, next } = await open({ stallMs: 50 });
  const turn = assert.rejects(session.prompt("Hang."), /closed/);
  await next("model.retrying");
  assert.match(shown("model.retrying")[0].error.message, /silent for 50 ms/);
  await Promise.all([session.close(), turn]);
});

test("a write never runs if its line cannot be stored", async () => {
  let ran = false;
  async function append(line) {
    await setImmediate();
    if (line.includes("call_started")) throw new Error("the disk is full");
  }
  const run = () => {
    ran = true;
  };
  const { session } = await open({ journal: { load: async () => [], append }, refund: { run } });
  await assert.rejects(session.prompt("Refund it."), /disk is full/);
  await assert.rejects(session.prompt("Again."), /disk is full/);
  assert.equal(ran, false);
});

test("whatever a tool returns or throws reaches the model", async () => {
  for (const [run, expected] of [
    [() => ({ paid: 5 }), /{"paid":5}/],
    [() => "🦀".slice(0, 1), /\ufffd/],
    [() => "x".repeat(300_000), /x{1000}/],
    [() => Promise.reject(new Error("No such order.")), /No such order/],
    [(_, { attach }) => attach({ media_type: "image/png" }), /ran, but.*`images\[0\]`/],
  ]) {
    const { session } = await open({ refund: { run } });
    assert.match((await session.prompt("Refund it.")).text, expected);
  }
});

test("a key that a provider quotes stays out of the journal", async () => {
  const { session, lines } = await open();
  assert.match((await session.prompt("Quote.")).error.message, /Bad key \[key\].*keys\.anthropic/);
  assert.ok(!lines.join().includes(key));

  const event = `event: error\ndata: {"error":{"type":"authentication_error","message":"${key}"}}\n\n`;
  const byteByByte = ReadableStream.from([...event].map((letter) => Buffer.from(letter)));
  const split = await open({ fetch: async () => new Response(byteByByte) });
  assert.match((await split.session.prompt("Hello.")).error.message, /\[key\]/);
});

test("a missing key, an unknown option and a used journal are named", async () => {
  const { session, lines } = await open({ keys: {} });
  assert.match((await session.prompt("Hello.")).error.message, /`keys.anthropic` is not set/);
  await assert.rejects(session.prompt(""), { name: "RpcError", code: -32602 });
  await assert.rejects(open({ system: "Hi." }), /unknown param `system`/);
  await assert.rejects(open({ journal: memoryJournal(lines) }), /`restore` it/);
});

test("a file journal drops a torn line, and refuses a second writer and a stranger's file", async () => {
  const { session } = await open({ journal: fileJournal("torn.jsonl") });
  await appendFile("torn.jsonl", '{"records":[{"se');
  await assert.rejects(session.prompt("Hello."), /another process/);
  for (const turn of [1, 2]) {
    const again = await engine.restore({ ...access, id: "it", journal: fileJournal("torn.jsonl") });
    assert.equal((await again.prompt("Hello.")).turn, turn);
    await again.close();
  }
  await writeFile("notes.txt", "Mine.");
  await assert.rejects(open({ journal: fileJournal("notes.txt") }), /not a journal/);
});
