// The parts of docs/openapi.json that the console reads.

/**
 * @template T
 * @typedef {{data: T[], next: string | null}} Page
 */

/**
 * @typedef {"none" | "starting" | "awake" | "asleep" | "lost"} SandboxState
 * @typedef {{input_tokens: number, cache_read_tokens: number, cache_write_tokens: number, output_tokens: number, cost_usd: number | null}} Usage
 * @typedef {{id: string, media_type: string, width: number, height: number, note?: string}} Attachment
 * @typedef {{code: string, message: string}} Problem
 * @typedef {{id: string, command: string, running: boolean, exit_code: number | null}} Process
 * @typedef {{output: string, offset: number, next: number, total: number, running: boolean}} ProcessOutput
 * @typedef {{name: string, kind: string, size: number, modified: string}} Entry
 * @typedef {{name: string, model?: string, harness?: string, approval?: Record<string, string>, repo?: {url: string}, sandbox?: {kind?: string}}} Agent
 * @typedef {{id: string, available: boolean}} Model
 * @typedef {{type: "delta", call?: string, kind: "text" | "reasoning" | "output", index?: number, text: string}} Delta
 */

/**
 * @typedef {object} Session
 * @property {string} id
 * @property {"idle" | "running" | "waiting" | "failed"} status
 * @property {{error: Problem} | null} model_wait
 * @property {string | null} title
 * @property {string | null} parent
 * @property {string} model
 * @property {{id: string, state: SandboxState}} sandbox
 * @property {Usage} total_usage
 * @property {{turn: number, reason: string, error: Problem | null} | null} last_turn
 * @property {{session: string | null, usage: Usage} | null} inherited
 * @property {Record<string, string>} mcp_unavailable
 * @property {number} last_seq
 * @property {string} updated_at
 */

/**
 * @typedef {{seq: number, at: string, turn: number} & (
 *   | {type: "session.created" | "turn.started"}
 *   | {type: "user.message", id: string, text: string, attachments: Attachment[]}
 *   | {type: "agent.message", text: string, reasoning: string, calls: {id: string, name: string, input: unknown}[]}
 *   | {type: "tool.waiting", call: string, name: string, on: "approval" | "client"}
 *   | {type: "tool.approved", call: string}
 *   | {type: "tool.started", call: string, name: string}
 *   | {type: "tool.finished", call: string, name: string, output: string, is_error: boolean, attachments: Attachment[]}
 *   | {type: "turn.ended", reason: string, error: Problem | null}
 *   | {type: "model.retrying" | "harness.restarted", attempt: number, wait_ms: number, error: Problem}
 *   | {type: "model.waiting", error: Problem}
 *   | {type: "context.compacted", summary: string, tokens_before: number, tokens_after: number}
 *   | {type: "context.compaction_failed", error: Problem}
 *   | {type: "sandbox.state", state: SandboxState}
 *   | {type: "process.started", process: string, command: string}
 *   | {type: "process.exited", process: string, command: string, exit_code: number | null}
 *   | {type: "mcp.state", server: string, available: boolean}
 *   | {type: "model.used"}
 *   | {type: "warning", code: string, message: string}
 *   | {type: "subagent.started" | "subagent.waiting" | "subagent.finished", call: string, child: string}
 * )} SessionEvent
 */

export {};
