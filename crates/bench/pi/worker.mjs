// Runs one scenario on Pi Durable in a fresh process, and prints its figures as one line of JSON.
// It takes the same options as `outboard-bench worker`.
import { subscribe } from "node:diagnostics_channel";
import { readFileSync, writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { BACKGROUND_CONTEXT as context } from "@earendil-works/chord/context";
import { anthropicMessagesApi } from "@earendil-works/pi-ai/api/anthropic-messages.lazy";
import { createModels, createProvider } from "@earendil-works/pi-ai/models";
import { createRegistry, defineExtension, defineTool, Harness } from "@earendil-works/pi-durable";
import { SqliteStorage } from "@earendil-works/pi-durable/storage/sqlite";
import { openNodeSqliteDatabase } from "@earendil-works/pi-durable/storage/sqlite/node";
import { obj } from "@earendil-works/pi-schema";

/** @type {{scenario: string, url: string, folder: string, lanes: number, runs: number, steps: number}} */
const options = JSON.parse(process.argv[2]);
const now = () => Number(process.hrtime.bigint()) / 1e6;
const cpu = () => (process.cpuUsage().user + process.cpuUsage().system) / 1e3;

const seen = { responses: 0, receivedAt: 0 };
subscribe("undici:request:headers", ({ response: { headers } }) => {
  const name = headers.findIndex((header) => String(header) === "x-received-ns");
  seen.responses++;
  seen.receivedAt = Number(String(headers[name + 1])) / 1e6;
});

const models = createModels();
models.setProvider(
  createProvider({
    id: "bench",
    baseUrl: options.url,
    api: anthropicMessagesApi(),
    auth: {
      apiKey: { name: "dummy", resolve: async () => ({ auth: { apiKey: "dummy" }, source: "" }) },
    },
    models: [
      {
        id: "model",
        name: "model",
        api: "anthropic-messages",
        provider: "bench",
        baseUrl: options.url,
        reasoning: false,
        input: ["text"],
        cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
        contextWindow: 1_000_000,
        maxTokens: 4096,
      },
    ],
  }),
);

const noop = defineTool({
  name: "noop",
  description: "Does nothing",
  parameters: obj({}),
  execute: async () => ({ output: [{ type: "text", text: "ok" }] }),
});
const registry = createRegistry();
registry.install(defineExtension({ name: "bench", tools: [noop] }));

const database = await openNodeSqliteDatabase(`${options.folder}/pi.sqlite`);
const harness = await Harness.open(
  await SqliteStorage.open(database),
  { models, registry },
  context,
);

/** @param {string} content */
async function start(content) {
  const agent = { model: { provider: "bench", modelId: "model" } };
  const settings = { ownership: { kind: "ownerless" }, agent };
  const conversation = await harness.createConversation(settings, context);
  return conversation.submit({ type: "input", content }, context);
}

/** @param {number} steps */
async function run(steps) {
  const settled = await (await start(`steps=${steps}`)).wait(context);
  if (settled.status !== "done") throw new Error(JSON.stringify(settled));
}

async function residentKib() {
  globalThis.gc();
  await sleep(500);
  globalThis.gc();
  return process.memoryUsage.rss() / 1024;
}

/** @type {Record<string, () => Promise<object>>} */
const scenarios = {
  async cold() {
    await run(0);
    return {};
  },
  async first() {
    const times = [];
    for (let round = 0; round < 300; round++) {
      const began = now();
      await run(0);
      times.push(seen.receivedAt - began);
    }
    return { ms: times.slice(100).sort((a, b) => a - b)[100] };
  },
  async load() {
    for (let round = 0; round < 10; round++) await run(10);
    const [began, used, responses] = [now(), cpu(), seen.responses];
    let left = options.runs;
    const lane = async () => {
      while (left-- > 0) await run(options.steps);
    };
    await Promise.all(Array.from({ length: options.lanes }, lane));
    const steps = seen.responses - responses;
    return { steps, ms: (now() - began) / steps, cpu_ms: (cpu() - used) / steps };
  },
  async hold() {
    await run(1);
    const [rest, target] = [await residentKib(), seen.responses + options.runs];
    const anonymous = readFileSync("/proc/self/status", "utf8").match(/RssAnon:\s*(\d+)/)?.[1];
    for (let count = 0; count < options.runs; count++) await start("steps=hold");
    while (seen.responses < target) await sleep(20);
    const each = ((await residentKib()) - rest) / options.runs;
    return { rest_kib: rest, private_kib: Number(anonymous), each_kib: each };
  },
};

writeSync(1, `${JSON.stringify(await scenarios[options.scenario]())}\n`);
process.exit(0);
