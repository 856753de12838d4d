// The loaded stretch of a session's events, as the rows of a transcript. It grows at both ends.

/** @import {Delta, SessionEvent} from "../api/types.js" */

/**
 * @typedef {SessionEvent & {time: number}} Timed
 * @typedef {{event: Timed, isOpen?: boolean} | Call} Row
 * @typedef {{text: string, reasoning: string, next: number, hasGaps: boolean}} Draft
 */

/**
 * @typedef {object} Call
 * @property {string} id
 * @property {string} name
 * @property {Record<string, unknown>} input
 * @property {"approval" | "client"} [waitedOn]
 * @property {boolean} [isApproved]
 * @property {number} [startedAt]
 * @property {Timed & {type: "tool.finished"}} [result]
 * @property {string} [child] The session of its subagent.
 * @property {string} live The end of what it has printed so far.
 * @property {boolean} [hasGaps] Whether some of that was missed.
 * @property {boolean} [isOpen] Whether it is unfolded, once that is no longer left to the default.
 */

const LIVE_CHARACTERS = 32_768;
const SHOWN = new Set([
  "user.message",
  "turn.ended",
  "model.retrying",
  "model.waiting",
  "harness.restarted",
  "context.compacted",
  "context.compaction_failed",
  "process.exited",
  "warning",
]);
const ENDS_DRAFT = new Set(["agent.message", "turn.ended", "model.retrying", "harness.restarted"]);

export class Log {
  /** @type {Timed[]} */
  events = [];
  /** @type {Row[]} */
  rows = [];
  /** The position of `rows[0]`. It falls as earlier rows load, so that each row keeps its own. */
  start = 0;
  /** Whether the first event is loaded. */
  isWhole = false;
  /** @type {Draft | null} The reply that is being written. */
  draft = null;
  /** @type {Set<string>} The ids of the user's messages. */
  delivered = new Set();
  /** @type {Set<string>} The URLs that `port_url` gave. */
  portUrls = new Set();
  /** @type {Map<string, Call>} */
  #calls = new Map();
  /** @type {Set<Call>} Those of the newest reply that have no result yet. */
  openCalls = new Set();

  get end() {
    return this.start + this.rows.length;
  }

  get lastSeq() {
    return this.events.at(-1)?.seq ?? 0;
  }

  /** @param {SessionEvent | Delta} update */
  add(update) {
    if (update.type === "delta") return this.#addDelta(update);
    if (update.seq <= this.lastSeq) return;
    const event = timed(update);
    this.events.push(event);
    if (ENDS_DRAFT.has(event.type)) this.draft = null;
    for (const row of this.#absorb(event)) this.rows.push(row);
    // What needs the user is shown, even if they had folded it.
    if (event.type === "subagent.waiting") this.#call(event.call).isOpen = true;
    if (event.type === "tool.waiting") this.#call(event.call).isOpen = undefined;
  }

  /** @param {SessionEvent[]} page The events just before those that are loaded. */
  addEarlier(page) {
    const events = page.map(timed);
    const rows = events.flatMap((event) => this.#absorb(event));
    this.events = events.concat(this.events);
    this.rows = rows.concat(this.rows);
    this.start -= rows.length;
  }

  /** Notes that running commands may have printed something while nobody listened. */
  missOutput() {
    for (const call of this.openCalls) if (call.startedAt) call.hasGaps = true;
  }

  /** @param {Delta} delta */
  #addDelta({ call: id, kind, index, text }) {
    if (kind === "output") {
      const call = this.#call(id ?? "");
      if (call.result) return;
      // What is watched live stays open, so that the page does not jump when it ends.
      call.isOpen ??= true;
      call.hasGaps ||= call.live.length + text.length > LIVE_CHARACTERS;
      call.live = (call.live + text).slice(-LIVE_CHARACTERS);
    } else if (kind === "text" || kind === "reasoning") {
      if (index === 0 || !this.draft) {
        this.draft = { text: "", reasoning: "", next: 0, hasGaps: false };
      }
      const isGap = index !== undefined && index !== this.draft.next;
      this.draft.hasGaps ||= isGap;
      this.draft[kind] += isGap ? `… ${text}` : text;
      this.draft.next = (index ?? 0) + 1;
    }
  }

  /**
   * Gives an event's rows. A call's events may come in any order, as pages load backwards.
   * @param {Timed} event
   * @returns {Row[]}
   */
  #absorb(event) {
    if (event.type === "agent.message") {
      const calls = event.calls.map(({ id, name, input }) => {
        const call = Object.assign(this.#call(id), { name, input: Object(input) });
        if (!call.result) this.openCalls.add(call);
        return call;
      });
      return event.text.trim() || event.reasoning.trim() ? [{ event }, ...calls] : calls;
    }
    if (event.type === "user.message") this.delivered.add(event.id);
    if ("call" in event) {
      const call = this.#call(event.call);
      if (event.type === "tool.waiting") call.waitedOn = event.on;
      if (event.type === "tool.approved") call.isApproved = true;
      if (event.type === "tool.started") call.startedAt = event.time;
      if (event.type === "subagent.started") call.child = event.child;
      if (event.type === "tool.finished") {
        Object.assign(call, { result: event, live: "" });
        this.openCalls.delete(call);
        const isPort = event.name === "port_url" && !event.is_error;
        if (isPort) this.portUrls.add(event.output.split("\n")[0]);
      }
    }
    // An outage has a warning of its own.
    const isShown = event.type === "mcp.state" ? event.available : SHOWN.has(event.type);
    return isShown ? [{ event }] : [];
  }

  /** @param {string} id */
  #call(id) {
    const call = this.#calls.get(id) ?? { id, name: "", input: {}, live: "" };
    this.#calls.set(id, call);
    return call;
  }
}

/** @param {Call} call */
export function stageOf(call) {
  if (call.result) return call.result.is_error ? "failed" : "done";
  if (call.waitedOn === "client") return "waiting";
  if (call.startedAt || call.child) return "running";
  return call.waitedOn && !call.isApproved ? "waiting" : "queued";
}

/**
 * `Date.parse` drops the microseconds, and a step here can take less than a millisecond.
 * @param {SessionEvent} event
 * @returns {Timed}
 */
function timed(event) {
  const fraction = Number(/\.\d+/.exec(event.at)?.[0] ?? 0);
  return { ...event, time: Date.parse(event.at.replace(/\.\d+/, "")) + fraction * 1000 };
}
