// Where a session's time went, worked out from the times of its events.

/** @import {SandboxState} from "../api/types.js" */
/** @import {Timed} from "./log.js" */

/**
 * @typedef {{from: number, to: number}} Stretch
 * @typedef {Stretch & {kind: string, label: string}} Span
 * @typedef {Stretch & {number: number, prompt: string, ending: string | null, isCut: boolean, model: Span[], tools: Span[], waits: Span[]}} Turn
 */

/**
 * Within a turn, the model is at work whenever no call is open and no retry is being waited for.
 * @param {Timed[]} events
 * @param {number} now Where an open turn ends.
 */
export function turnsOf(events, now) {
  /** @type {Turn[]} */
  const turns = [];
  /** @type {TurnClock | null} */
  let clock = null;
  for (const event of events) {
    const isWork = event.type === "agent.message" || event.type.startsWith("tool.");
    if (event.type === "turn.started" || (isWork && turns.length === 0)) {
      clock = new TurnClock(event);
      turns.push(clock.turn);
    }
    clock?.hear(event);
    if (event.type === "turn.ended") clock = null;
  }
  clock?.stop(Math.max(now, events.at(-1)?.time ?? 0));
  return turns;
}

class TurnClock {
  /** @type {Set<string>} */
  #open = new Set();
  /** @type {Map<string, Span>} What each open call is doing. */
  #doing = new Map();
  /** @type {number | null} */
  #modelSince;

  /** @param {Timed} first */
  constructor({ type, turn: number, time }) {
    const isCut = type !== "turn.started";
    const lanes = { model: [], tools: [], waits: [] };
    /** @type {Turn} */
    this.turn = { number, prompt: "", ending: null, isCut, from: time, to: time, ...lanes };
    this.#modelSince = isCut ? null : time;
  }

  /** @param {Timed} event */
  hear(event) {
    const { time } = event;
    if (event.type === "user.message") {
      this.turn.prompt ||= event.text;
    } else if (event.type === "agent.message") {
      this.#endModel(time, "model");
      for (const call of event.calls) this.#open.add(call.id);
    } else if (event.type === "context.compacted") {
      this.#endModel(time, "summary");
    } else if (event.type === "model.retrying" || event.type === "harness.restarted") {
      this.#endModel(time, "failed attempt");
      this.#modelSince = time + event.wait_ms;
      this.turn.waits.push({ kind: "wait", label: "retry", from: time, to: this.#modelSince });
    } else if (event.type === "turn.ended") {
      if (event.reason === "done") this.#modelSince = null;
      this.turn.ending = event.reason;
      return this.stop(time);
    } else if (event.type === "tool.waiting") {
      this.#begin(event.call, this.turn.waits, "wait", event.on, time);
    } else if (event.type === "tool.started") {
      const kind = event.name === "subagent" ? "subagent" : "tool";
      this.#begin(event.call, this.turn.tools, kind, event.name, time);
    } else if (event.type === "tool.approved" || event.type === "tool.finished") {
      this.#end(event.call, time);
      if (event.type === "tool.finished") this.#open.delete(event.call);
    }
    this.#modelSince = this.#open.size > 0 ? null : (this.#modelSince ?? time);
  }

  /** @param {number} time */
  stop(time) {
    this.#endModel(time, "model");
    for (const call of this.#doing.keys()) this.#end(call, time);
    for (const wait of this.turn.waits) wait.to = Math.min(wait.to, time);
    this.turn.to = time;
  }

  /**
   * @param {string} call
   * @param {Span[]} lane
   * @param {string} kind
   * @param {string} label
   * @param {number} time
   */
  #begin(call, lane, kind, label, time) {
    this.#end(call, time);
    const span = { kind, label, from: time, to: time };
    lane.push(span);
    this.#open.add(call);
    this.#doing.set(call, span);
  }

  /**
   * @param {string} call
   * @param {number} time
   */
  #end(call, time) {
    const span = this.#doing.get(call);
    if (span) span.to = time;
    this.#doing.delete(call);
  }

  /**
   * @param {number} to
   * @param {string} label
   */
  #endModel(to, label) {
    const from = this.#modelSince;
    if (from !== null && from < to) this.turn.model.push({ kind: "model", label, from, to });
    this.#modelSince = null;
  }
}

/** @type {Record<string, SandboxState>} What each state follows, for when that is not loaded. */
const BEFORE = { starting: "asleep", awake: "starting", asleep: "awake", lost: "awake" };

/**
 * The sandbox's states from the first loaded event on. The last has no end.
 * @param {Timed[]} events
 * @param {SandboxState} present
 * @returns {Span[]}
 */
export function sandboxSpans(events, present) {
  const changes = events.filter((event) => event.type === "sandbox.state");
  const isWhole = events[0]?.type === "session.created";
  const inferred = changes.length > 0 ? (BEFORE[changes[0].state] ?? "starting") : present;
  const states = [{ state: isWhole ? "none" : inferred, time: events[0]?.time ?? 0 }, ...changes];
  return states.map(({ state, time }, index) => ({
    kind: state,
    label: state === "none" ? "not started" : state,
    from: time,
    to: states[index + 1]?.time ?? Number.POSITIVE_INFINITY,
  }));
}

/**
 * @param {Span[]} spans
 * @param {Stretch} stretch
 */
export function clip(spans, { from, to }) {
  return spans
    .filter((span) => span.to > from && span.from < to)
    .map((span) => ({ ...span, from: Math.max(span.from, from), to: Math.min(span.to, to) }));
}

/**
 * The time that at least one of these covers. They must be in the order of their starts.
 * @param {Stretch[]} spans
 */
export function covered(spans) {
  let [total, reached] = [0, Number.NEGATIVE_INFINITY];
  for (const { from, to } of spans) {
    total += Math.max(0, to - Math.max(from, reached));
    reached = Math.max(reached, to);
  }
  return total;
}

/** @param {{kind: string}} span */
export function isRunning({ kind }) {
  return kind === "starting" || kind === "awake";
}

/**
 * Joins neighbours of a kind while they are too short to tell apart, which bounds what is drawn.
 * @param {Span[]} spans
 * @param {number} grain
 */
export function coarsen(spans, grain) {
  /** @type {Span[]} */
  const joined = [];
  /** @type {Map<string, Span>} The last short one of each kind. */
  const latest = new Map();
  for (const span of spans) {
    const last = latest.get(span.kind);
    if (span.to - span.from >= grain) {
      joined.push(span);
    } else if (last && span.to - last.to < grain) {
      Object.assign(last, { to: Math.max(last.to, span.to), label: "" });
    } else {
      const copy = { ...span };
      joined.push(copy);
      latest.set(span.kind, copy);
    }
  }
  return joined;
}
