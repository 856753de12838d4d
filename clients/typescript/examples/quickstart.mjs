// A function tool, a streamed answer and a sandbox command.
//
//   export ANTHROPIC_API_KEY=...
//   node quickstart.mjs

import { Outboard, tool } from "outboard-sdk";

const lookUpOrder = tool({
  name: "look_up_order",
  description: "Finds where an order is.",
  inputSchema: { type: "object", properties: { id: { type: "integer" } }, required: ["id"] },
  run: ({ id }) => `Order ${id} left the depot today.`,
});

const outboard = new Outboard();

const session = await outboard.session({ tools: ["shell", lookUpOrder] });
const turn = await session.stream("Where is order 17?");
for await (const text of turn.text()) process.stdout.write(text);
console.log();

const box = await outboard.sandbox();
try {
  console.log((await box.exec("echo Hello from $(uname)")).stdout);
} finally {
  await box.delete();
}
