import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import {
  createReadStream,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { CommandError, NotFoundError, WaitTimeoutError } from "outboard-sdk";
import { collect, failure, folder, latch, startServer } from "./support.js";

const outboard = (await startServer({})).client();
const box = await outboard.sandbox();

test("`await using` deletes a sandbox that it made, and no other", async () => {
  let id: string;
  {
    await using made = await outboard.sandbox({ idleSeconds: 30 });
    await using opened = await outboard.getSandbox(box.id);
    id = made.id;
    assert.equal((await made.update({ idleSeconds: 40 })).config.idleSeconds, 40);
    assert.equal(opened.id, box.id);
  }
  await failure(outboard.getSandbox(id), NotFoundError);
  assert.equal((await box.info()).id, box.id);
});

test("a command takes input, variables and arguments that no shell reads", async () => {
  const output = await box.exec("cat; echo $myVar $my_var >&2; exit 3", {
    stdin: "in",
    env: { myVar: "1", my_var: "2" },
  });
  assert.deepEqual([output.stdout, output.stderr, output.exitCode], ["in", "1 2\n", 3]);
  const word = `it's $(not) "run" *\n`;
  assert.equal((await box.exec(["printf", "%s", word])).stdout, word);
  await using other = await outboard.sandbox();
  const printing = await other.spawn(["printf", "%s", word]);
  await printing.wait();
  assert.equal((await printing.output()).output, word);
});

test("check turns a failure or a timeout into an error", async () => {
  const failed = await failure(box.exec("echo why >&2; exit 3", { check: true }), CommandError);
  assert.deepEqual(
    [failed.message, failed.output.exitCode],
    ["the command exited with code 3\nwhy", 3],
  );
  await assert.rejects(box.exec("sleep 60", { timeoutSeconds: 0.05, check: true }), /timed out/);
});

test("output and input are live, with characters whole", async () => {
  const prompted = latch();
  async function* stdin() {
    await prompted.opened;
    yield "go\n";
  }
  const pieces: string[] = [];
  const output = await box.exec(String.raw`printf 'a\xc3'; read word; printf '\xa9 %s' $word`, {
    stdin: stdin(),
    onStdout: (text) => prompted.open(void pieces.push(text)),
  });
  assert.deepEqual([pieces[0], pieces.join(""), output.stdout], ["a", "aé go", "aé go"]);
});

test("large input arrives exactly, and large output is given whole but kept cut", async () => {
  const bytes = randomBytes(1_200_000);
  await box.exec("cat > input.bin", { stdin: bytes });
  assert.ok(bytes.equals(await box.readFile("input.bin")));

  let length = 0;
  const onStdout = (text: string) => (length += text.length);
  const output = await box.exec("echo first; head -c 1500000 /dev/zero; echo last", { onStdout });
  assert.deepEqual([length, output.truncated], [1_500_011, true]);
  assert.equal(
    output.stdout.replaceAll("\0", ""),
    `first\n\n[${length - 2 ** 20} characters left out]\nlast\n`,
  );
  assert.equal((await box.exec("cat", { stdin: new Blob(["a Blob"]) })).stdout, "a Blob");
});

test("an abort stops the command", async () => {
  const controller = new AbortController();
  let pid = "";
  const onStdout = (text: string) => {
    pid = text.trim();
    controller.abort(new RangeError("enough"));
  };
  await failure(
    box.exec("echo $$; sleep 600", { onStdout, signal: controller.signal }),
    RangeError,
  );
  await box.exec(`while kill -0 ${pid}; do sleep 0.02; done`, { check: true });
});

test("a tool call outlasts the time for which Node's fetch waits", async (context) => {
  const toolbox = await box.tools();
  const key = Symbol.for("undici.globalDispatcher.1");
  const usual = Reflect.get(globalThis, key);
  context.after(() => Reflect.set(globalThis, key, usual));
  Reflect.set(globalThis, key, new usual.constructor({ headersTimeout: 1 }));
  // Its timers fire up to a second late.
  const [input, { signal }] = [{ command: "sleep 2; echo done" }, new AbortController()];
  assert.match((await toolbox.call("exec", input, { signal })).output, /done/);
});

test("a command with a key runs once", async () => {
  for (let i = 0; i < 2; i++) await box.exec("echo x >> once", { idempotencyKey: "job-17" });
  assert.equal(await box.readText("once"), "x\n");
});

test("files with any name are written, read, listed and removed", async () => {
  const name = "-a b&c=d#e?f%20+é.txt";
  assert.deepEqual(await box.writeFile(`files/${name}`, "héllo"), { bytes: 6, created: true });
  await box.writeFile("files/stream", new Blob(["0123456789"]).stream());
  await box.writeFile("files/empty", new Uint8Array());
  await box.makeDir("files/sub/deep");
  assert.equal(await box.readText(`files/${name}`), "héllo");
  assert.equal(await box.readText("files/stream", { offset: 2, length: 3 }), "234");
  assert.equal(await new Response(await box.openFile("files/empty")).text(), "");
  const listed = await box.listDir("files", { limit: 1 }).toArray();
  assert.deepEqual(
    listed.map((entry) => entry.name),
    [name, "empty", "stream", "sub"],
  );

  const missing = createReadStream(join(folder(), "missing"));
  await assert.rejects(box.writeFile("files/stream", missing), { code: "ENOENT" });
  assert.equal(await box.readText("files/stream"), "0123456789");

  await failure(box.remove("files"), CommandError);
  await box.remove("files", { recursive: true });
  await assert.rejects(box.readFile("files/stream"), { code: "file_not_found", status: 404 });
});

test("a folder goes up and comes down with its programs, and without links", async () => {
  const [source, target] = [folder(), join(folder(), "copy")];
  mkdirSync(join(source, "a b/empty"), { recursive: true });
  writeFileSync(join(source, "a b/data"), Uint8Array.of(0, 255));
  writeFileSync(join(source, "run.sh"), "#!/bin/sh\nln -s data 'a b/link'", { mode: 0o755 });
  symlinkSync("run.sh", join(source, "link"));

  assert.deepEqual(await box.upload(source, "app"), { files: 2, skipped: [join(source, "link")] });
  await box.exec("./run.sh", { cwd: "app", check: true });
  assert.deepEqual(await box.download("app", target), { files: 2, skipped: ["app/a b/link"] });
  assert.deepEqual(readdirSync(target, { recursive: true }).sort(), [
    "a b",
    "a b/data",
    "a b/empty",
    "run.sh",
  ]);
  assert.ok(statSync(join(target, "run.sh")).mode & 0o100);

  await box.download("app/a b/data", join(target, "new/one"));
  assert.deepEqual([...readFileSync(join(target, "new/one"))], [0, 255]);
  await failure(box.download("missing", join(target, "missing")), NotFoundError);
});

test("a process takes input, and can be followed, waited for and stopped", async () => {
  const cat = await box.spawn(["cat"]);
  await cat.input("one\n");
  await cat.input(new TextEncoder().encode("two\n"));
  await failure(cat.wait({ timeoutSeconds: 0.05 }), WaitTimeoutError);
  await cat.closeInput();
  assert.equal((await cat.wait()).exitCode, 0);
  assert.equal((await collect(cat.follow())).map(({ output }) => output).join(""), "one\ntwo\n");
  assert.equal((await box.process(cat.id).output({ tail: 4 })).output, "two\n");

  const sleeper = await box.spawn("sleep 600");
  assert.equal((await sleeper.stop()).running, false);
  assert.deepEqual(
    (await box.processes().toArray()).map(({ id }) => id),
    [cat.id, sleeper.id],
  );
});

test("a port is reached by its URL and through the server", async () => {
  await box.writeFile("site/index.html", "Hello");
  const web = await box.spawn("python3 -u -m http.server 8000 -b 127.0.0.1", { cwd: "site" });
  for await (const { output } of web.follow()) if (output.includes("Serving")) break;

  assert.equal(await (await fetch(await box.portUrl(8000))).text(), "Hello");
  assert.equal(await (await box.fetch(8000)).text(), "Hello");
  assert.equal(await (await box.fetch(8000, "/../../index.html?a=b")).text(), "Hello");
  assert.equal((await box.fetch(8000, "/", { method: "POST" })).status, 501);
  assert.equal((await box.sleep()).state, "asleep");
  assert.deepEqual(await box.daemons(), []);
});
