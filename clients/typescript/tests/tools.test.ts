import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { toStandardJsonSchema } from "@valibot/to-json-schema";
import { type } from "arktype";
import { type OutboardError, ToolError, TurnError, tool, WaitingError } from "outboard-sdk";
import * as v from "valibot";
import { z } from "zod";
import { call, ECHO, failure, latch, startModel, startServer } from "./support.js";

const model = await startModel();
const server = await startServer(model.env);
const reported: OutboardError[] = [];
const outboard = server.client({ onError: (error) => reported.push(error) });

const named = { name: "double", description: "Doubles a number." };
const plain = {
  type: "object",
  properties: { first_number: { type: "number" } },
  required: ["first_number"],
} as const;
const DOUBLERS = {
  Zod: tool({
    ...named,
    inputSchema: z.object({ first_number: z.number(), timesBy: z.number().default(2) }),
    run: ({ first_number, timesBy }) => ({ the_result: first_number * timesBy }),
  }),
  ArkType: tool({
    ...named,
    inputSchema: type({ first_number: "number" }),
    run: ({ first_number }) => ({ the_result: first_number * 2 }),
  }),
  Valibot: tool({
    ...named,
    inputSchema: toStandardJsonSchema(v.object({ first_number: v.number() })),
    run: ({ first_number }) => ({ the_result: first_number * 2 }),
  }),
  "a schema with its JSON Schema beside it": tool({
    ...named,
    inputSchema: v.object({ first_number: v.number() }),
    jsonSchema: plain,
    run: ({ first_number }) => ({ the_result: first_number * 2 }),
  }),
  "JSON Schema": tool<{ first_number: number }>({
    ...named,
    inputSchema: plain,
    run: ({ first_number }) => ({ the_result: first_number * 2 }),
  }),
};

for (const [library, double] of Object.entries(DOUBLERS)) {
  test(`a function is described and validated by ${library}`, async () => {
    const session = await outboard.session({ tools: [double] });
    const good = await session.ask(await model.prompt(call("double", { first_number: 4 }), ECHO));
    assert.match(good.text, /{"the_result":8}/);
    const { tools } = await model.lastRequest();
    assert.equal(tools.length, 1);
    assert.deepEqual(tools[0].input_schema.required, ["first_number"]);

    const bad = await session.ask(await model.prompt(call("double", { first_number: "x" }), ECHO));
    assert.match(bad.text, /double was not run: .*first_number/);
    assert.deepEqual(reported, []);
  });
}

test("a schema types its function, and one without JSON Schema is refused", () => {
  // @ts-expect-error: `id` is a number.
  tool({ ...named, inputSchema: z.object({ id: z.number() }), run: ({ id }) => id.trim() });
  const make = () => tool({ ...named, inputSchema: v.object({}), run: () => "" });
  assert.throws(make, /`double` gives no JSON Schema; wrap it in toStandardJsonSchema/);
  const dated = () => tool({ ...named, inputSchema: z.object({ at: z.date() }), run: () => "" });
  assert.throws(dated, /`double` gives no JSON Schema; use only types that JSON has .*Date/);
  // @ts-expect-error: the fields are not wrapped in `z.object`.
  assert.throws(() => tool({ ...named, inputSchema: { id: z.number() }, run() {} }), /z\.object/);
});

test("the calls of one reply run at once, unless the tool is not parallel", async () => {
  const both = latch();
  let arrived = 0;
  const meet = tool({
    name: "meet",
    description: "Waits for the other call.",
    async run() {
      if (++arrived === 2) both.open();
      await both.opened;
    },
  });
  const steps: unknown[] = [];
  const inTurn = tool({
    name: "in_turn",
    description: "Runs alone.",
    parallel: false,
    async run({ n }) {
      steps.push(n);
      await outboard.health();
      steps.push(n);
    },
  });
  const calls = ["meet", "meet", "in_turn", "in_turn"].map((name, n) => ({ name, input: { n } }));
  const session = await outboard.session({ tools: [meet, inTurn] });
  await session.ask(await model.prompt({ calls }));
  assert.deepEqual(steps, [2, 2, 3, 3]);
});

test("a function that throws is reported once, and the turn goes on", async () => {
  const cause = new TypeError("no database");
  const row = { message: "no such row" };
  const circle: unknown[] = [];
  circle.push(circle);
  const tools = [
    tool({ name: "circle", description: "Has no JSON.", run: () => circle }),
    tool({ name: "map", description: "Maps.", run: () => new Map([[1n, new Set([cause])]]) }),
    tool({ name: "broken", description: "Throws.", run: () => Promise.reject(cause) }),
    tool({
      name: "refuses",
      description: "Refuses.",
      run: () => Promise.reject(new ToolError("No.")),
    }),
    tool({ name: "plain", description: "Throws.", run: () => Promise.reject(row) }),
    tool({ name: "cut", description: "Cuts an emoji.", run: () => "a🙂".slice(0, 2) }),
  ];
  const session = await outboard.session({ tools });
  await session.ask(await model.prompt({ calls: tools.map(({ name }) => ({ name, input: {} })) }));

  const results = (await session.events().toArray()).filter((it) => it.type === "tool.finished");
  const firstLines = results.map((it) => [it.name, [it.output.split("\n")[0], it.isError]]);
  assert.deepEqual(Object.fromEntries(firstLines), {
    circle: [
      "circle ran, but its result cannot be sent: TypeError: Converting circular structure to JSON",
      true,
    ],
    map: ['[["1",["TypeError: no database"]]]', false],
    broken: ["broken failed: TypeError: no database", true],
    plain: ["plain failed: no such row", true],
    refuses: ["No.", true],
    cut: ["a\ufffd", false],
  });
  assert.deepEqual(
    reported.map(({ code }) => code),
    ["tool_failed", "tool_failed", "tool_failed"],
  );
  const causes = reported.splice(0).map((it) => it.cause);
  assert.ok(causes.includes(cause) && causes.includes(row));
});

test("cancelling a turn aborts its function", async () => {
  const started = latch<AbortSignal>();
  const slow = tool({
    name: "slow",
    description: "Never ends by itself.",
    async run(_, { signal }) {
      started.open(signal);
      await once(signal, "abort");
      throw signal.reason;
    },
  });
  const session = await outboard.session({ tools: [slow] });
  const asked = failure(session.ask(await model.prompt(call("slow"))), TurnError);
  const signal = await started.opened;
  await (await server.client().getSession(session.id)).cancel();
  assert.equal((await asked).code, "cancelled");
  assert.ok(signal.aborted);
  assert.deepEqual(reported, []);
});

for (const end of ["cancel", "delete"] as const) {
  test(`${end}() aborts a function that nothing waits for any more`, async () => {
    const started = latch<AbortSignal>();
    let runs = 0;
    const hang = tool({
      name: "hang",
      description: "Hangs.",
      run(_, { signal }) {
        runs++;
        return new Promise(() => started.open(signal));
      },
    });
    const session = await outboard.session({ tools: [hang] });
    const turn = await session.stream(await model.prompt(call("hang")));
    for await (const { type } of turn) if (type === "tool.waiting") break;
    const signal = await started.opened;
    await session[end]();
    assert.ok(signal.aborted);
    await assert.rejects(session.wait(), { code: end === "cancel" ? "cancelled" : "not_found" });
    assert.equal(runs, 1);
  });
}

test("an undecided call of a cancelled subagent does not block later approvals", async () => {
  const exec = call("exec", { command: "true" });
  const started = latch<AbortSignal>();
  const session = await outboard.session({
    approval: { exec: "ask" },
    approve: (waiting, { signal }) =>
      waiting.session === session.id ? "Decided." : new Promise(() => started.open(signal)),
  });
  const prompt = await model.prompt(call("subagent", { task: await model.prompt(exec) }));
  const asked = failure(session.ask(prompt), TurnError);
  const signal = await started.opened;
  await (await server.client().getSession(session.id)).cancel();
  await asked;
  assert.ok(signal.aborted);
  assert.match((await session.ask(await model.prompt(exec, ECHO))).text, /Decided/);
});

test("two waiters share one run, and a call that was cancelled unread never runs", async () => {
  let runs = 0;
  const count = tool({ name: "count", description: "Counts.", run: () => ++runs });
  const tools = ["shell", count] as const;
  const session = await outboard.session({ tools });
  await session.send(await model.prompt(call("count"), ECHO));
  const again = await outboard.getSession(session.id, { tools });
  const [first, second] = await Promise.all([session.wait(), again.wait()]);
  assert.deepEqual([runs, first], [1, second]);

  const unread = await session.stream(await model.prompt(call("count")));
  const observer = await outboard.getSession(session.id);
  await failure(observer.wait(), WaitingError);
  await observer.cancel();
  await failure(observer.wait(), TurnError);
  await failure(unread.result(), TurnError);
  assert.equal(runs, 1);
});

test("a function that the session does not have is refused", async () => {
  const { id } = await outboard.session();
  await assert.rejects(outboard.getSession(id, { tools: [DOUBLERS.Zod] }), /no function `double`/);
});

test("approve decides during ask, also for functions and subagents", async () => {
  const task = await model.prompt(call("exec", { command: "echo from the child" }), ECHO);
  const asked: string[] = [];
  const session = await outboard.session({
    tools: ["shell", "subagents", DOUBLERS.Zod],
    approval: { exec: "ask", double: "ask" },
    approve(waiting) {
      asked.push(`${waiting.name} of ${waiting.session === session.id ? "root" : "child"}`);
      return JSON.stringify(waiting.input).includes("rm") ? "Keep the files." : true;
    },
  });
  const ask = async (...replies: Parameters<typeof model.prompt>) =>
    (await session.ask(await model.prompt(...replies))).text;
  assert.match(await ask(call("exec", { command: "rm x" }), ECHO), /Keep the files/);
  assert.match(await ask(call("double", { first_number: 2 }), ECHO), /"the_result":4/);
  assert.match(await ask(call("subagent", { task }), ECHO), /from the child/);
  assert.deepEqual(asked, ["exec of root", "double of root", "exec of child"]);
});

test("an approver that throws fails the ask, and leaves the call waiting", async () => {
  const approve = () => Promise.reject(new RangeError("no terminal"));
  const session = await outboard.session({ approval: { exec: "ask" }, approve });
  await failure(session.ask(await model.prompt(call("exec", { command: "true" }))), RangeError);
  assert.equal((await session.waiting()).length, 1);
});

test("without an approver, ask throws, and the turn goes on once it is answered", async () => {
  const task = await model.prompt(call("exec", { command: "true" }), ECHO);
  const calls = [
    { name: "by_hand", input: { someKey: 1, other_key: 2 } },
    { name: "subagent", input: { task } },
  ];
  const session = await outboard.session({
    approval: { exec: "ask" },
    clientTools: [{ name: "by_hand", description: "By hand.", inputSchema: { type: "object" } }],
  });
  const error = await failure(session.ask(await model.prompt({ calls }, ECHO)), WaitingError);
  assert.match(error.message, /the result of `by_hand` and approval of `exec`/);
  assert.deepEqual(error.calls, await session.waiting());

  const [own, ofChild] = error.calls;
  assert.ok(own && ofChild);
  assert.deepEqual(own.input, { someKey: 1, other_key: 2 });
  await session.answer(own.call, { isDone: true });
  await session.deny(ofChild, "Not today.");
  const { text } = await session.wait();
  assert.match(text, /{"isDone":true}.*Not today/s);
  await assert.rejects(session.answer(own, "again"), { code: "not_waiting" });
});

test("iterating a stream lets the loop approve", async () => {
  const session = await outboard.session({ approval: { exec: "ask" } });
  const turn = await session.stream(await model.prompt(call("exec", { command: "echo hi" }), ECHO));
  for await (const update of turn)
    if (update.type === "tool.waiting") await session.approve(update);
  assert.match((await turn.result()).text, /hi/);
});
