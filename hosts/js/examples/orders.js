// An agent with two tools that remembers the conversation between runs, in orders.jsonl.
//
//   cargo xtask wasm
//   ANTHROPIC_API_KEY=… node hosts/js/examples/orders.js "Where is order 17?"

import { fileJournal, loadEngine } from "../src/node.js";

const input_schema = {
  type: "object",
  properties: { order: { type: "integer" } },
  required: ["order"],
};

/** @type {import("../src/index.js").RestoreOptions} */
const options = {
  id: "orders",
  journal: fileJournal("orders.jsonl"),
  keys: { anthropic: process.env.ANTHROPIC_API_KEY },
  providers: { anthropic: { base_url: process.env.ANTHROPIC_BASE_URL || undefined } },
  tools: {
    look_up: {
      description: "Finds an order.",
      input_schema,
      read_only: true,
      run: ({ order }) => ({ order, state: "shipped" }),
    },
    refund: {
      description: "Refunds an order.",
      input_schema,
      run: ({ order }) => `Order ${order} is refunded.`,
    },
  },
  onEvent(event) {
    if (event.type === "tool.started") console.error(`[${event.name}]`);
    if (event.type === "delta" && event.kind === "text") {
      // Control characters would be commands to the terminal.
      process.stdout.write(event.text.replace(/[^\P{Cc}\n\t]/gu, ""));
    }
  },
};

const engine = await loadEngine();
const session = (await options.journal.load()).length
  ? await engine.restore(options)
  : await engine.open({ ...options, model: "anthropic/claude-sonnet-5-6" });
process.once("SIGINT", () => session.cancel());

const turn = await session.prompt(process.argv[2] ?? "Where is order 17?");
console.log();
if (turn.error) console.error(turn.error.message);
process.exitCode = turn.reason === "done" ? 0 : 1;
await session.close();
