// Serves the host to a page, with the stand-in behind the same origin, and reloads the page mid-write.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createServer, request as forward } from "node:http";
import { createRequire } from "node:module";

const [model, executablePath, modules] = process.argv.slice(2);
const { chromium } = createRequire(import.meta.url)(`${modules}/playwright-core`);
const root = new URL("../../../../", import.meta.url);

const server = createServer(async (request, response) => {
  const { method, headers } = request;
  const path = new URL(request.url, root).pathname;
  if (method === "POST") {
    const onward = forward(process.env.ANTHROPIC_BASE_URL + path, { method, headers }, (answer) =>
      answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
    );
    request.pipe(onward);
  } else if (/\.(m?js|wasm)$/.test(path)) {
    const type = path.endsWith("js") ? "text/javascript" : "application/wasm";
    response.setHeader("content-type", type).end(await readFile(new URL(`.${path}`, root)));
  } else {
    response.setHeader("content-type", "text/html").end("<!doctype html><title>Orders</title>");
  }
});
await once(server.listen(0, "127.0.0.1"), "listening");

async function inPage(settings) {
  const { Engine, indexedDbJournal } = await import("/hosts/js/src/index.js");
  const { scenario } = await import("/crates/wasm/tests/js/scenario.mjs");
  const engine = await Engine.load(fetch("/hosts/js/outboard-engine.wasm"));
  const journal = indexedDbJournal("orders");
  return new Promise((crash, reject) => {
    scenario({ ...settings, engine, journal, url: location.origin, crash }).then(crash, reject);
  });
}

const browser = await chromium.launch({ executablePath });
try {
  const page = await browser.newPage();
  const agent = JSON.parse(readFileSync(new URL("agent.json", import.meta.url)));
  const settings = { agent, model, key: process.env.ANTHROPIC_API_KEY };
  await page.goto(`http://127.0.0.1:${server.address().port}/`);
  await page.evaluate(inPage, settings);
  await page.reload();
  console.log(JSON.stringify(await page.evaluate(inPage, settings)));
} finally {
  await browser.close();
  server.close();
  server.closeAllConnections();
}
