import assert from "node:assert/strict";
import { test } from "node:test";
import { type BuildOptions, build } from "esbuild";
import type * as Sdk from "outboard-sdk";
import { chromium } from "playwright-core";
import { call, ECHO, PACKAGE, startModel, startServer, supplied, TOKEN } from "./support.js";

const model = await startModel();
const server = await startServer(model.env);

function bundle(options: BuildOptions) {
  const stdin = { contents: 'export * from "outboard-sdk";', resolveDir: PACKAGE };
  return build({ stdin, bundle: true, write: false, metafile: true, ...options });
}

const TARGETS: Record<string, BuildOptions> = {
  "a browser": { platform: "browser" },
  "Cloudflare Workers": { platform: "neutral", conditions: ["workerd", "worker", "browser"] },
  "Vercel's edge": { platform: "neutral", conditions: ["edge-light", "node"] },
  "a worker": { platform: "neutral", conditions: ["worker"] },
  "an unknown runtime": { platform: "neutral" },
};

for (const [name, options] of Object.entries(TARGETS)) {
  test(`a bundle for ${name} has nothing of Node's`, async () => {
    const inputs = Object.keys((await bundle(options)).metafile?.inputs ?? {});
    assert.ok(inputs.some((path) => path.endsWith("dist/esm/web.js")));
    assert.deepEqual(
      inputs.filter((path) => path.includes("/node/")),
      [],
    );
  });
}

test("in Chromium, a turn streams with a function, and a sandbox runs", async () => {
  const script = (await bundle({ platform: "browser", globalName: "sdk" })).outputFiles?.[0]?.text;
  const prompt = await model.prompt(call("page_title"), ECHO);
  const browser = await chromium.launch({ executablePath: supplied("OUTBOARD_TEST_CHROMIUM") });
  try {
    const page = await browser.newPage();
    // The server allows no other origin, so the page takes its own.
    await page.goto(`${server.url}/healthz`);
    await page.evaluate(`${script}; globalThis.sdk = sdk; document.title = "A page";`);
    const seen = await page.evaluate(
      async ({ token, prompt }) => {
        const { Outboard, tool } = (globalThis as unknown as { sdk: typeof Sdk }).sdk;
        const outboard = new Outboard({ url: "/", token });
        const title = tool({
          name: "page_title",
          description: "The title.",
          run: () => document.title,
        });
        const session = await outboard.session({ tools: [title] });
        let text = "";
        for await (const piece of (await session.stream(prompt)).text()) text += piece;

        let output = "";
        await session.sandbox.writeFile("a.txt", new Blob(["from a Blob, "]));
        await session.sandbox.exec("cat a.txt -", {
          stdin: new Blob(["and a stream"]).stream(),
          onStdout: (piece) => (output += piece),
        });
        const refusal = await (async () => new Outboard())().catch((error) => error.code);
        return { hasTitle: text.includes("A page"), output, refusal };
      },
      { token: TOKEN, prompt },
    );
    assert.deepEqual(seen, {
      hasTitle: true,
      output: "from a Blob, and a stream",
      refusal: "no_binary",
    });
  } finally {
    await browser.close();
  }
});
