import { readFileSync } from "node:fs";

import { fileJournal, loadEngine } from "../../../../hosts/js/src/node.js";
import { scenario } from "./scenario.mjs";

const report = await scenario({
  engine: await loadEngine(),
  journal: fileJournal("journal.jsonl"),
  agent: JSON.parse(readFileSync(new URL("agent.json", import.meta.url))),
  model: process.argv[2],
  url: process.env.ANTHROPIC_BASE_URL,
  key: process.env.ANTHROPIC_API_KEY,
  crash: () => process.kill(process.pid, "SIGKILL"),
});
console.log(JSON.stringify(report));
