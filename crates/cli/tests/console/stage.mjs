// What the scenes share: a browser, the API, and cues to the Rust test that runs them.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createRequire } from "node:module";

const require = createRequire(import.meta.url);
const { chromium } = require(`${process.env.OUTBOARD_TEST_NODE_MODULES}/playwright-core`);

export const link = process.argv[2];
export const [origin, token] = link.split("/#token=");

setTimeout(() => assert.fail("the scene did not end"), 600_000).unref();

export async function api(path, body, method = body ? "POST" : "GET") {
  const response = await fetch(`${origin}/v1/${path}`, {
    method,
    // No connection is kept, since the server may be killed.
    headers: { authorization: `Bearer ${token}`, connection: "close" },
    body: body instanceof Buffer ? body : JSON.stringify(body),
  });
  assert(response.ok, `${path}: ${await response.clone().text()}`);
  return response.json();
}

/** Reads a session's events until one is `wanted`, and gives them all. */
export async function eventsUntil(session, wanted) {
  const events = [];
  while (!events.some(wanted)) {
    const after = events.at(-1)?.seq ?? 0;
    const { data } = await api(`sessions/${session}/events?after=${after}&wait=120`);
    assert(data.length > 0, `nothing follows ${JSON.stringify(events.at(-1))}`);
    events.push(...data);
  }
  return events;
}

export async function cue(action) {
  console.log(action);
  await once(process.stdin, "data");
}

/** Runs a scene, which fails if the page throws or breaks its content security policy. */
export async function play(scene) {
  const browser = await chromium.launch({ executablePath: process.env.OUTBOARD_TEST_CHROMIUM });
  const context = await browser.newContext({
    viewport: { width: 1300, height: 800 },
    reducedMotion: "reduce",
  });
  context.setDefaultTimeout(120_000);
  const page = await context.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => {
    if (/Content Security Policy|Trusted/.test(message.text())) faults.push(message.text());
  });
  try {
    await scene(page);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(faults, (await page.locator("body").innerText()).slice(-4000));
    throw error;
  } finally {
    await browser.close();
    process.stdin.destroy();
  }
}

export function press(scope, name) {
  return scope.getByRole("button", { name, exact: true }).click();
}

export function openTab(page, name) {
  return page.getByRole("link", { name, exact: true }).click();
}

export function shown(scope, selector, text) {
  return scope.locator(selector, { hasText: text }).first().waitFor();
}

/** Waits until the transcript has exactly the rows of these events, each once and in order. */
export async function expectRows(page, events) {
  const own = /^(user\.message|turn\.ended|process\.exited|model\.retrying)$/;
  const wanted = events.flatMap(({ seq, type, text, reasoning, calls = [] }) => [
    ...(own.test(type) || text || reasoning ? [String(seq)] : []),
    ...calls.map(({ id }) => id),
  ]);
  await page.locator(`[data-seq="${wanted.at(-1)}"]`).waitFor();
  await page.locator(".conversation .scroller").evaluate((scroller) => scroller.scrollTo(0, 0));
  await page.locator(`[data-seq="${wanted[0]}"]`).waitFor();
  const keys = (rows) => rows.map(({ dataset }) => dataset.seq ?? dataset.call);
  assert.deepEqual(await page.locator(".rows > *").evaluateAll(keys), wanted);
}
