// Runs the guide's blocks with the given numbers, and gives them what earlier blocks would have made.

import { Outboard, tool } from "outboard-sdk";

const outboard = new Outboard();
const lookUpOrder = tool({ name: "look_up_order", description: "Finds an order.", run: () => "" });
await using box = await outboard.sandbox();
Object.assign(globalThis, { outboard, lookUpOrder, box, session: await outboard.session() });
for (const block of process.argv.slice(2)) await import(`./guide/${block}.mjs`);
