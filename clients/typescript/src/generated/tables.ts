// Generated from docs/openapi.json by `npm run generate`. Do not edit.
// biome-ignore-all format: generated
// biome-ignore-all lint: generated

/** The fields whose values are objects of the API, or lists of them. */
export const NESTED_FIELDS: ReadonlySet<string> = new Set([
  "attachments",
  "calls",
  "clientTools",
  "config",
  "data",
  "error",
  "inherited",
  "lastTurn",
  "limits",
  "message",
  "modelWait",
  "mounts",
  "network",
  "prices",
  "repo",
  "sandbox",
  "tools",
  "totalUsage",
  "usage",
  "warnings"
]);

/** The types of stored events. */
export const EVENT_TYPES: ReadonlySet<string> = new Set([
  "agent.message",
  "context.compacted",
  "context.compaction_failed",
  "harness.restarted",
  "mcp.state",
  "model.retrying",
  "model.used",
  "model.waiting",
  "process.exited",
  "process.started",
  "sandbox.state",
  "session.created",
  "subagent.finished",
  "subagent.started",
  "subagent.waiting",
  "tool.approved",
  "tool.finished",
  "tool.started",
  "tool.waiting",
  "turn.ended",
  "turn.started",
  "user.message",
  "warning"
]);
