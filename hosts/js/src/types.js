// Options and events keep the module's own spelling; docs/portable.md describes them.

/**
 * @typedef {object} SessionOptions What both `open` and `restore` take.
 * @property {string} id Unique among open sessions, and the key of the prompt cache.
 * @property {Journal} [journal] Without one, the session ends with the process.
 * @property {Record<string, Tool>} [tools]
 * @property {Record<string, Key>} [keys] By provider. They never enter the module or the journal.
 * @property {Record<string, Provider>} [providers]
 * @property {Record<string, object>} [models] Corrections to the catalog, by `provider/id`.
 * @property {{steps_per_turn?: number, seconds_per_turn?: number, usd_per_session?: number, retry_seconds?: number}} [limits]
 * @property {number} [context_window]
 * @property {(event: SessionEvent) => void} [onEvent] Called in order, once the event is stored.
 * @property {typeof fetch} [fetch]
 * @property {number} [stallMs] How long a model may be silent before the request is tried again.
 */

/**
 * @typedef {SessionOptions & {model: string, instructions?: string, effort?: Effort}} OpenOptions
 * @typedef {SessionOptions & {journal: Journal, history?: boolean}} RestoreOptions
 * @typedef {{images?: Image[], model?: string, effort?: Effort}} MessageOptions
 * @typedef {"none" | "low" | "medium" | "high" | "xhigh" | "max"} Effort
 * @typedef {string | undefined | (() => string | Promise<string>)} Key
 * @typedef {{media_type: string, data: string, width: number, height: number}} Image
 * @typedef {{base_url?: string, api?: "messages" | "responses" | "chat" | "gemini",
 *   key_required?: boolean, [other: string]: unknown}} Provider
 */

/**
 * @typedef {object} Tool
 * @property {string} description
 * @property {object} [input_schema] For the model. Inputs are not checked against it.
 * @property {boolean} [read_only] It changes nothing: it runs at once, beside others, and again after a crash.
 * @property {boolean} [repeatable] It writes, but may run again after a crash.
 * @property {"allow" | "ask" | "deny"} [approval]
 * @property {(input: any, context: ToolContext) => unknown} run The model gets a string as it is,
 *   any other value as JSON, and an exception as an error.
 */

/**
 * @typedef {object} ToolContext
 * @property {string} call Unique in the session and the same after a crash: an idempotency key.
 * @property {boolean} resumed Whether an earlier process may have run it.
 * @property {AbortSignal} signal Aborted by `cancel` and `close`.
 * @property {(image: Image) => void} attach Adds an image to the result.
 */

/**
 * @typedef {object} Journal One session's lines. Only one session may use it at a time.
 * @property {() => Promise<string[]>} load Every whole line, oldest first.
 * @property {(line: string, info: {snapshot: boolean}) => Promise<void>} append Resolves once the
 *   line is durable. Calls never overlap. With `snapshot`, earlier lines may be deleted.
 */

/**
 * @typedef {{code: string, message: string}} TurnError
 * @typedef {{call: string, name: string, input: any}} WaitingCall
 * @typedef {{input_tokens: number, cache_read_tokens: number, cache_write_tokens: number,
 *   output_tokens: number, reasoning_tokens: number}} Usage
 * @typedef {{usage: Usage, cost: number, unpriced: boolean}} Totals `cost` is in nano-dollars.
 * @typedef {{seq: number, time: number, turn: number}} Stored
 * @typedef {Stored & {type: "turn.ended", reason: "done" | "cancelled" | "limit" | "error",
 *   text: string, error: TurnError | null}} TurnEnded
 * @typedef {{type: "delta", turn: number, step: number, kind: "text" | "reasoning", text: string}} Delta
 * @typedef {Delta | TurnEnded | Stored & (
 *   | {type: "session.created" | "turn.started"}
 *   | {type: "user.message", id: string, text: string}
 *   | {type: "agent.message", text: string, reasoning: string, model: string, usage: Usage,
 *      calls: {id: string, name: string, input: any}[]}
 *   | {type: "tool.started", call: string, name: string}
 *   | {type: "tool.waiting", on: "approval"} & WaitingCall
 *   | {type: "tool.finished", call: string, name: string, output: string, is_error: boolean}
 *   | {type: "model.retrying", step: number | null, wait_ms: number, error: TurnError}
 *   | {type: "context.compacted", reason: string, tokens_before: number, tokens_after: number}
 *   | {type: "context.compaction_failed", error: TurnError}
 * )} SessionEvent
 */

export {};
