import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { ConflictError, NotFoundError, TurnError, WaitTimeoutError } from "outboard-sdk";
import { call, collect, failure, folder, MODEL, PNG, startModel, startServer } from "./support.js";

const model = await startModel();
const server = await startServer(model.env);
const outboard = server.client();

test("ask returns the answer of its own turn", async () => {
  const session = await outboard.session({ model: MODEL });
  await assert.rejects(session.wait(), { code: "no_turn" });
  const first = await session.ask(await model.prompt({ text: "One." }));
  const second = await session.ask(await model.prompt({ text: "Two." }));
  assert.deepEqual(first, { turn: 1, reason: "done", text: "One.", error: null });
  assert.equal(second.text, "Two.");
  assert.deepEqual(await session.wait(), second);
});

test("a stream gives text before the reply is complete", async () => {
  const text = "A long answer, which comes in several pieces: naïve 🙂.";
  const session = await outboard.session();
  const turn = await session.stream(await model.prompt({ text, hold: "live" }));
  const pieces = [];
  for await (const piece of turn.text()) {
    pieces.push(piece);
    await model.open("live");
  }
  assert.ok(pieces.length > 1);
  assert.equal(pieces.join(""), text);
  assert.equal((await turn.result()).text, text);
});

test("text is not repeated when the model call is retried", async () => {
  const text = "The same answer, given twice by the provider.";
  const session = await outboard.session();
  const turn = await session.stream(await model.prompt({ text, after: [{ text, cut: true }] }));
  assert.equal((await collect(turn.text())).join(""), text);
});

test("a stream that was left can be read on, with each event once", async () => {
  const session = await outboard.session();
  const turn = await session.stream(await model.prompt({ text: "Done." }));
  const types = [];
  for await (const { type } of turn) {
    types.push(type);
    break;
  }
  types.push(...(await collect(turn)).map(({ type }) => type).filter((type) => type !== "delta"));
  assert.deepEqual(types, ["user.message", "agent.message", "turn.ended"]);
});

test("a message steers or queues behind an open turn, and wait covers both", async () => {
  const session = await outboard.session({
    message: await model.prompt({ text: "A b", hold: "busy" }),
  });
  await model.reached("busy");
  const refusal = await failure(session.ask("No.", { whenBusy: "reject" }), ConflictError);
  assert.equal(refusal.code, "busy");
  await session.send(await model.prompt({ text: "Steered." }));
  await session.send(await model.prompt({ text: "Queued." }), { whenBusy: "queue" });
  const turns = await session.stream();
  await model.open("busy");
  assert.equal((await collect(turns.text())).join(""), "A b\n\nSteered.\n\nQueued.");
  assert.deepEqual(await turns.result(), { turn: 2, reason: "done", text: "Queued.", error: null });
});

test("a timeout or an abort stops the waiting, and cancel stops the turn", async () => {
  const session = await outboard.session({
    message: await model.prompt({ text: "A b", hold: "never" }),
  });
  await failure(session.wait({ timeoutSeconds: 0.05 }), WaitTimeoutError);
  const controller = new AbortController();
  const aborted = (await session.stream(undefined, { signal: controller.signal })).result();
  controller.abort(new RangeError("enough"));
  await failure(aborted, RangeError);
  assert.equal((await session.info()).status, "running");

  await session.cancel();
  const error = await failure(session.wait(), TurnError);
  assert.deepEqual([error.code, error.result.reason], ["cancelled", "cancelled"]);
});

test("a turn that fails throws with the server's code", async () => {
  const session = await outboard.session();
  const error = await failure(session.ask(await model.prompt({ status: 401 })), TurnError);
  assert.deepEqual((await session.info()).lastTurn?.error, {
    code: error.code,
    message: error.message,
  });
});

test("compact() has the conversation summarised", async () => {
  const session = await outboard.session();
  await session.ask(await model.prompt({ text: "One." }));
  await session.compact();
  for await (const update of session.follow()) {
    if (!update.type.startsWith("context.")) continue;
    assert.equal(update.type, "context.compacted");
    break;
  }
});

test("a repeated ask with the same key gets the first answer", async () => {
  const session = await outboard.session();
  const prompt = await model.prompt({ text: "First." });
  await session.ask(prompt, { idempotencyKey: "order-17" });
  await session.ask(await model.prompt({ text: "Second." }));
  assert.equal((await session.ask(prompt, { idempotencyKey: "order-17" })).text, "First.");
  assert.equal((await session.info()).turn, 2);
});

test("settings are camelCase, and the user's own keys stay as they are", async () => {
  const metadata = { user_id: "a&b=c", orgName: "é", "x=y.z": "1" };
  const session = await outboard.session({
    metadata,
    approval: { write_file: "ask" },
    limits: { stepsPerTurn: 7 },
    sandbox: { memoryMb: 300, env: { myVar: "1", other_var: "2" } },
  });
  const agent = await session.agent();
  assert.deepEqual((await session.info()).metadata, metadata);
  assert.equal(agent.approval?.write_file, "ask");
  assert.deepEqual([agent.limits?.stepsPerTurn, agent.sandbox?.memoryMb], [7, 300]);
  assert.deepEqual(Object.keys(agent.sandbox?.env ?? {}), ["myVar", "other_var"]);
  const found = await outboard.sessions({ metadata, createdAfter: new Date(0) }).toArray();
  assert.deepEqual(
    found.map(({ id }) => id),
    [session.id],
  );

  const changed = await session.update({ title: "New", metadata: { orgName: null } });
  assert.deepEqual([changed.title, "orgName" in changed.metadata], ["New", false]);
  await assert.rejects(session.update({ limits: { usdPerSession: Number.NaN } }), /usdPerSession/);
});

test("lists page themselves, and can be followed", async () => {
  const metadata = { batch: "paged" };
  const changes = outboard.followSessions({ metadata });
  assert.deepEqual((await changes.next()).value, []);
  const ids = [];
  for (let i = 0; i < 5; i++) ids.unshift((await outboard.session({ metadata })).id);

  const list = outboard.sessions({ metadata, limit: 2 });
  assert.deepEqual(
    (await list.toArray()).map(({ id }) => id),
    ids,
  );
  assert.equal((await list.page()).data.length, 2);
  for await (const page of changes) if (page.length === 5) break;
});

test("follow gives the stored events, and ends when the session is deleted", async () => {
  const session = await outboard.session();
  await session.ask(await model.prompt({ text: "Hi." }));
  const stored = await session.events({ limit: 2 }).toArray();
  const followed = [];
  for await (const update of session.follow()) {
    followed.push(update);
    if (update.type === "turn.ended") await session.delete();
  }
  assert.deepEqual(followed, stored);
  await failure(collect(session.follow()), NotFoundError);
});

test("images are sent from bytes or a Blob, and can be fetched again", async () => {
  const session = await outboard.session();
  await session.ask(await model.prompt({ text: "Red." }), { attachments: [PNG, new Blob([PNG])] });
  const sent = (await session.events().toArray()).find((event) => event.type === "user.message");
  assert.deepEqual(
    sent?.attachments.map(({ mediaType }) => mediaType),
    ["image/png", "image/png"],
  );
  assert.deepEqual(Buffer.from(await session.attachment(sent.attachments[0]?.id ?? "")), PNG);
});

test("work can be diffed, forked and pushed", async () => {
  const url = folder();
  const git = (...args: string[]) =>
    execFileSync(
      "git",
      ["-C", url, "-c", "user.name=T", "-c", "user.email=t@example.com", ...args],
      {
        encoding: "utf8",
      },
    );
  git("init", "-qb", "main");
  git("commit", "-qm", "Start", "--allow-empty");
  const session = await outboard.session({ repo: { url } });
  await session.ask(await model.prompt(call("write_file", { path: "a.txt", content: "one\n" })));

  assert.match(Buffer.from(await session.diff()).toString(), /^\+one$/m);
  const fork = await session.fork({ sandbox: { idleSeconds: 30 } });
  assert.equal(await fork.sandbox.readText("a.txt"), "one\n");
  const { commit } = await session.push("work", { message: "Add a" });
  assert.equal(git("log", "-1", "--format=%H %s", "work"), `${commit} Add a\n`);
});

test("the catalog and the server's state can be read", async () => {
  assert.ok(
    (await outboard.models().toArray()).some((it) => it.id === MODEL && it.contextWindow > 0),
  );
  const exec = (await outboard.tools().toArray()).find(({ name }) => name === "exec");
  assert.match(JSON.stringify(exec?.inputSchema), /timeout_seconds/);
  assert.deepEqual(await outboard.agents().toArray(), []);
  assert.deepEqual(await outboard.mcpServers().toArray(), []);
  assert.deepEqual((await outboard.unknownSandboxes({ kind: "local" })).data, []);
  assert.deepEqual(await outboard.readiness(), await outboard.health());
  assert.match(await outboard.metrics(), /^# HELP outboard_/m);
});
