import assert from "node:assert/strict";
import { test } from "node:test";
import { Log, stageOf } from "../../console/session/log.js";
import {
  clip,
  coarsen,
  covered,
  isRunning,
  sandboxSpans,
  turnsOf,
} from "../../console/session/spans.js";

const reply = (...ids) => ({
  text: "Hi",
  reasoning: "",
  calls: ids.map((id) => ({ id, name: "exec", input: {} })),
});

/** Times are in milliseconds. */
const EVENTS = [
  [0, "session.created"],
  [0, "turn.started"],
  [0, "user.message", { text: "Go" }],
  [10, "model.retrying", { wait_ms: 20 }],
  [90, "sandbox.state", { state: "starting" }],
  [100, "agent.message", reply("a", "b", "c")],
  [120, "sandbox.state", { state: "awake" }],
  [120, "tool.started", { call: "a", name: "exec" }],
  [130, "tool.started", { call: "b", name: "exec" }],
  [200, "tool.finished", { call: "a" }],
  [220, "tool.finished", { call: "b", is_error: true }],
  [220, "tool.waiting", { call: "c", on: "approval" }],
  [290, "sandbox.state", { state: "asleep" }],
  [700, "tool.finished", { call: "c", is_error: true }],
  [1000, "agent.message", reply()],
  [1000, "turn.ended", { reason: "done" }],
  [5000, "context.compacted"],
].map(([time, type, fields], at) => ({
  seq: at + 1,
  at: new Date(time).toISOString(),
  time,
  turn: 1,
  type,
  ...fields,
}));

const ends = (spans) => spans.map(({ from, to }) => `${from}-${to}`).join(" ");

test("a turn's time is the model's, the tools' or a wait, and calls side by side count once", () => {
  const [turn, ...others] = turnsOf(EVENTS, 9000);
  assert.deepEqual([ends([turn]), turn.prompt, others], ["0-1000", "Go", []]);
  assert.equal(ends(turn.model), "0-10 30-100 700-1000");
  assert.equal(ends(turn.waits), "10-30 220-700");
  assert.equal(covered(turn.tools), 100);
  assert.equal(
    ends(clip(sandboxSpans(EVENTS, "asleep"), turn).filter(isRunning)),
    "90-120 120-290",
  );
});

test("an open turn runs up to now, and one whose start is not loaded says so", () => {
  assert.equal(ends(turnsOf(EVENTS.slice(0, 8), 150)[0].tools), "120-150");
  assert.equal(ends(turnsOf(EVENTS.slice(0, 3), 5)[0].model), "0-5");
  const late = EVENTS.slice(10);
  assert(turnsOf(late, 9000)[0].isCut);
  assert.deepEqual(
    sandboxSpans(late, "asleep").map(({ kind }) => kind),
    ["awake", "asleep"],
  );
});

test("however many spans there are, few are drawn", () => {
  const spans = Array.from({ length: 10_000 }, (_, from) => ({
    kind: "tool",
    from,
    to: from + 0.5,
  }));
  assert.equal(ends(coarsen(spans, 40)), "0-9999.5");
  assert.equal(coarsen(spans.slice(0, 5), 0.1).length, 5);
});

test("rows are the same wherever loading began, and an event that comes twice counts once", () => {
  for (let cut = 0; cut < EVENTS.length; cut++) {
    const log = new Log();
    for (const event of [...EVENTS.slice(cut), ...EVENTS.slice(cut)]) log.add(event);
    const { end } = log;
    log.addEarlier(EVENTS.slice(0, cut));
    const rows = log.rows.map((row) => row.event?.seq ?? stageOf(row));
    assert.deepEqual(rows, [3, 4, 6, "done", "failed", "failed", 15, 16, 17]);
    assert.deepEqual([log.end, log.openCalls.size], [end, 0]);
  }
});

test("a reply that is joined late is marked, and one that starts again is not doubled", () => {
  const log = new Log();
  const hear = (index, text) => {
    log.add({ type: "delta", kind: "text", index, text });
    return [log.draft.text, log.draft.hasGaps];
  };
  assert.deepEqual(hear(5, "late"), ["… late", true]);
  assert.deepEqual(hear(0, "One"), ["One", false]);
  assert.deepEqual(hear(1, " two"), ["One two", false]);
  assert.deepEqual(hear(3, "four"), ["One two… four", true]);
  log.add(EVENTS[3]);
  assert.equal(log.draft, null);
});

test("a call that was folded unfolds when its subagent needs the user", () => {
  const log = new Log();
  log.add(EVENTS[5]);
  log.rows[1].isOpen = false;
  log.add({ ...EVENTS[6], type: "subagent.waiting", call: "a" });
  assert(log.rows[1].isOpen);
});
