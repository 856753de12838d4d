import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { test } from "node:test";
import { inspect } from "node:util";
import {
  AuthenticationError,
  InvalidRequestError,
  NotFoundError,
  Outboard,
  tool,
  UnreachableError,
} from "outboard-sdk";
import { collect, failure, startModel, startServer, TOKEN } from "./support.js";

const model = await startModel();
const server = await startServer(model.env);

async function listen(handler: RequestListener) {
  const listener = createServer(handler).listen(0, "127.0.0.1");
  await once(listener, "listening");
  const close = () => listener.close().closeAllConnections();
  return {
    url: `http://127.0.0.1:${(listener.address() as AddressInfo).port}`,
    [Symbol.dispose]: close,
  };
}

function shows(value: unknown, secret: string): boolean {
  return inspect(value, { depth: null, showHidden: true }).includes(secret);
}

test("a missing server gives one clear error", async () => {
  await server.kill();
  const error = await failure(server.client().session(), UnreachableError).finally(server.restart);
  assert.equal(
    error.message,
    `cannot reach Outboard at ${server.url} (ECONNREFUSED); start \`outboard serve\`, or correct \`url\` or OUTBOARD_URL`,
  );
  assert.ok(!shows(error, TOKEN));
});

test("a wrong token gives one clear error, which does not show it", async () => {
  const outboard = server.client({ token: "a-wrong-secret" });
  const error = await failure(outboard.session(), AuthenticationError);
  assert.deepEqual([error.status, error.code], [401, "unauthorized"]);
  assert.match(error.message, /OUTBOARD_TOKEN/);
  assert.ok(!shows([error, outboard], "a-wrong-secret"));

  for (const options of [{ token: "a-secret\nline" }, { url: "http://me:a-secret@127.0.0.1" }]) {
    assert.throws(
      () => server.client(options),
      (error) => !shows(error, "a-secret"),
    );
  }
});

test("options that do not fit together are refused, and variables are read", async () => {
  assert.throws(() => new Outboard({ url: "127.0.0.1:7700" }), /must be a URL such as/);
  assert.throws(() => server.client({ dataDir: "data" }), /are for a private server/);
  assert.throws(() => new Outboard({ token: TOKEN }), /needs a server/);
  assert.throws(() => new Outboard(), { code: "no_binary" });
  Object.assign(process.env, { OUTBOARD_URL: `${server.url}/`, OUTBOARD_TOKEN: `${TOKEN}\n` });
  assert.deepEqual(await new Outboard().agents().toArray(), []);
});

test("wrong input keeps the server's words", async () => {
  // @ts-expect-error: there is no such setting.
  const error = await failure(server.client().session({ modle: "x" }), InvalidRequestError);
  assert.match(error.message, /`modle`.*`model`/);
});

test("mistakes that only a type checker would catch are refused", async () => {
  const untyped = (value: unknown) => value as never;
  assert.throws(() => new Outboard(untyped({ baseUrl: server.url })), /no option `baseUrl`/);
  assert.throws(() => new Outboard(untyped(server.url)), /takes one object/);
  assert.throws(() => tool(untyped({ name: "a", parameters: {} })), /no option `parameters`/);
  assert.throws(() => tool(untyped({ name: "a" })), /needs `run`/);
  const session = await server.client().session();
  await assert.rejects(server.client().session({ tools: [untyped(() => 1)] }), /wrapped in tool/);
  await assert.rejects(server.client().getSession(session.id, untyped({ tool: [] })), /`tool`/);
  await assert.rejects(session.ask(untyped(undefined)), /takes the message's text/);
  await assert.rejects(session.sandbox.writeFile("a", untyped({})), /takes a string, bytes/);
});

test("an id cannot lead to another route", async () => {
  const outboard = server.client();
  const box = await outboard.sandbox();
  for (const id of ["", ".", ".."]) assert.throws(() => box.process(id), { code: "invalid_input" });
  await failure(outboard.deleteSession(`../sandboxes/${box.id}`), NotFoundError);
  await failure(outboard.getSandbox(`${box.id}?a`), NotFoundError);
  await box.delete();
});

test("a write whose answer is lost is repeated, and happens once", async () => {
  const seen = new Set<string>();
  const outboard = server.client({
    async fetch(url, init) {
      const response = await fetch(url, init);
      const request = `${init?.method} ${url}`;
      if (init?.method === "GET" || seen.has(request)) return response;
      seen.add(request);
      throw new TypeError("fetch failed");
    },
  });
  const metadata = { answer: "lost" };
  const session = await outboard.session({ metadata });
  await session.ask(await model.prompt({ text: "Once." }));
  await session.sandbox.exec("echo x >> runs");

  assert.equal((await outboard.sessions({ metadata }).toArray()).length, 1);
  assert.equal(
    (await session.events().toArray()).filter((it) => it.type === "user.message").length,
    1,
  );
  assert.equal(await session.sandbox.readText("runs"), "x\n");
  await session.delete();
});

test("a gateway's errors and silence are retried, and another server is named", async () => {
  const statuses = [503, 0, 502];
  using gateway = await listen((_, response) => {
    const status = statuses.shift() ?? 200;
    if (status) response.writeHead(status).end("<html>");
  });
  const outboard = new Outboard({ url: gateway.url, timeoutSeconds: 0.5 });
  await assert.rejects(outboard.health(), { code: "unexpected_answer", status: 200 });
  assert.deepEqual(statuses, []);
});

test("events and fields of a newer server are passed over", async () => {
  const events = [
    { seq: 1, type: "turn.started", new_field: { user_key: 1 } },
    { seq: 2, type: "checkpoint.saved" },
  ];
  const cursors: (string | null)[] = [];
  using newer = await listen((request, response) => {
    const { pathname, searchParams } = new URL(request.url ?? "", "http://127.0.0.1");
    if (!pathname.endsWith("/events")) {
      response.end(JSON.stringify({ id: "ses_1", status: "dreaming", sandbox: { id: "sbx_1" } }));
    } else if (request.headers.accept !== "text/event-stream") {
      response.end(JSON.stringify({ data: events, next: null }));
    } else if (cursors.push(searchParams.get("after")) === 1) {
      response.writeHead(200, { "content-type": "text/event-stream" });
      response.end(
        `${events.map((it) => `data: ${JSON.stringify(it)}\n\n`).join("")}data: {"seq": 3`,
      );
    } else {
      response.writeHead(404).end('{"error": {"code": "not_found", "message": "gone"}}');
    }
  });
  const session = await new Outboard({ url: newer.url }).getSession("ses_1");
  const known = [{ seq: 1, type: "turn.started", newField: { user_key: 1 } }];
  assert.deepEqual(await session.events().toArray(), known);
  assert.deepEqual(await collect(session.follow()), known);
  assert.deepEqual(cursors, ["0", "2"]);
});
