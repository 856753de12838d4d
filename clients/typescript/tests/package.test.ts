// The packed tarball, installed in a new project outside the checkout.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdirSync, readFileSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import {
  BINARY,
  call,
  childrenOf,
  ECHO,
  firstLine,
  folder,
  PACKAGE,
  startModel,
  startServer,
  TOKEN,
} from "./support.js";

const model = await startModel();
const server = await startServer(model.env);
const project = folder();
const installed = join(project, "node_modules/outboard-sdk");
const manifest = JSON.parse(readFileSync(join(PACKAGE, "package.json"), "utf8"));
const env = {
  ...process.env,
  ...model.env,
  PATH: `${dirname(process.execPath)}:/usr/bin:/bin`,
  npm_config_offline: "true",
  npm_config_update_notifier: "false",
};

async function run(program: string, args: string[], variables = {}): Promise<string> {
  const options = { cwd: project, env: { ...env, ...variables } };
  const ran = await promisify(execFile)(program, args, options).catch((error) => {
    throw Object.assign(error, { message: error.message + error.stdout });
  });
  return ran.stdout;
}

/** The dependencies are packed from this checkout's copies, so that no registry is asked. */
async function install(): Promise<void> {
  const packs = folder();
  const pack = [join(PACKAGE, "scripts/pack.js"), packs, "--binary", BINARY, "--gzip-level=0"];
  const tarballs = [(await run("node", pack)).trim()];
  for (const name of Object.keys(manifest.dependencies)) {
    const [source, tarball] = [
      join(PACKAGE, "node_modules", name),
      join(packs, `${tarballs.length}.tgz`),
    ];
    await run("tar", ["-czf", tarball, "-C", dirname(source), source.split("/").at(-1) as string]);
    tarballs.push(tarball);
  }
  writeFileSync(join(project, "package.json"), "{}");
  await run("npm", ["install", "--no-audit", "--no-fund", ...tarballs]);
}

await install();

test("the example runs, on the binary in the package", async () => {
  await model.on("Where is order 17?", [call("look_up_order", { id: 17 }), ECHO]);
  cpSync(join(installed, "examples/quickstart.mjs"), join(project, "quickstart.mjs"));
  assert.match(
    await run("node", ["quickstart.mjs"]),
    /Order 17 left the depot today.*\nHello from Linux/s,
  );
});

test("the guide, a CommonJS program and a generated client pass tsc, and run", async () => {
  for (const name of [
    "@ai-sdk",
    "@anthropic-ai",
    "@types",
    "ai",
    "openai",
    "openapi-fetch",
    "zod",
  ]) {
    symlinkSync(join(PACKAGE, "node_modules", name), join(project, "node_modules", name));
  }
  const source = join(project, "src");
  cpSync(join(PACKAGE, "tests/project"), source, { recursive: true });
  const tools = join(PACKAGE, "node_modules/.bin");
  const document = join(PACKAGE, "../../docs/openapi.json");
  await run(join(tools, "openapi-typescript"), [document, "-o", "src/schema.d.ts"]);

  // A block may use the client, the session, the sandbox and the tool of the blocks before it.
  const globals = { outboard: "Outboard", session: "Session", box: "Sandbox", lookUpOrder: "Tool" };
  const declared = Object.entries(globals).map(
    ([name, type]) => `declare const ${name}: import("outboard-sdk").${type};`,
  );
  writeFileSync(
    join(source, "globals.d.mts"),
    `export {}; declare global { ${declared.join("\n").replaceAll("declare ", "")} }`,
  );
  const pages = ["../../docs/typescript.md", "README.md", "../../README.md"];
  const text = pages.map((page) => readFileSync(join(PACKAGE, page), "utf8")).join("\n");
  const blocks = [...text.matchAll(/^```ts\n(.*?)^```/gms)];
  assert.ok(blocks.length > 10);
  mkdirSync(join(source, "guide"));
  for (const [n, [, code]] of blocks.entries())
    writeFileSync(join(source, `guide/${n}.mts`), `${code}`);

  const compilerOptions = {
    strict: true,
    module: "node16",
    target: "es2022",
    skipLibCheck: true,
    outDir: "out",
  };
  writeFileSync(
    join(project, "tsconfig.json"),
    JSON.stringify({ compilerOptions, include: ["src"] }),
  );
  await run(join(tools, "tsc"), []);

  // own-loop.test.ts runs the loops on the vendors' SDKs.
  const runnable = blocks.flatMap(([block], n) =>
    /from "@(ai-sdk|anthropic-ai)/.test(block) ? [] : n,
  );
  mkdirSync(join(project, "app"));
  writeFileSync(join(project, "app/test.sh"), "echo The tests pass.");
  await model.on("Where is order 17?", [call("look_up_order", { id: 17 }), ECHO]);
  assert.match(
    await run("node", ["out/run-guide.mjs", ...runnable.map(String)], {
      OUTBOARD_URL: server.url,
      OUTBOARD_TOKEN: TOKEN,
    }),
    /Order 17 left the depot today.*\nhi\n.*The tests pass.*http:\/\/.*Python 3/s,
  );

  assert.equal(await run("node", ["out/commonjs.cjs"]), `${manifest.version}\ntrue\n`);
  const args = ["out/generated-client.mjs", server.url, await model.prompt({ text: "Hello." })];
  assert.equal(await run("node", args, { OUTBOARD_TOKEN: TOKEN }), "generated\nHello.\ndone\n");
});

test("npx gives the command, with its input, exit code and signals", async () => {
  assert.equal(await run("npx", ["outboard", "--version"]), `outboard ${manifest.version}\n`);
  const command = join(project, "node_modules/.bin/outboard");
  await assert.rejects(
    run("sh", ["-c", `echo 7 | ${command} sandbox run -- sh -c 'exit $(cat)'`]),
    { code: 7 },
  );

  async function serve() {
    const child = spawn(command, ["serve", "--listen", "127.0.0.1:0"], { env });
    await firstLine(child.stdout);
    return child;
  }
  const stopped = await serve();
  stopped.kill("SIGTERM");
  assert.deepEqual(await once(stopped, "exit"), [0, null]);
  const killed = await serve();
  process.kill(childrenOf(killed.pid as number)[0] as number, "SIGKILL");
  assert.deepEqual(await once(killed, "exit"), [null, "SIGKILL"]);
});

test("on a platform with no binary, it is a client of a server and says so", async () => {
  renameSync(join(installed, "native", `linux-${process.arch}`), join(installed, "native/other"));
  const advice = /no `outboard` program for linux-\w+; set OUTBOARD_URL/;
  await assert.rejects(run("node", ["quickstart.mjs"]), advice);
  await assert.rejects(run("npx", ["outboard", "--version"]), advice);
  const remote = { OUTBOARD_URL: server.url, OUTBOARD_TOKEN: TOKEN };
  assert.match(await run("node", ["quickstart.mjs"], remote), /Order 17 left the depot today/);
});
