// A tool call: one line that unfolds to what it was given and what came of it.

import { fill, h, keyed, within } from "../dom.js";
import { stageOf } from "../session/log.js";
import { diffLines } from "../text/diff.js";
import { duration } from "../text/figures.js";
import { oneLine, printed, visible } from "../text/plain.js";
import { answerForm } from "./answer.js";
import { diffFigures, diffView, outputView } from "./code.js";
import { portLink } from "./controls.js";
import { icon } from "./icons.js";
import { attachments } from "./images.js";
import { subagentView } from "./subagent.js";

/** @import {Feed} from "../session/feed.js" */
/** @import {Call} from "../session/log.js" */
/** @import {DiffLine} from "../text/diff.js" */

/** The fields that say most about a call, ours and other harnesses'. */
const SUBJECTS = ["command", "pattern", "path", "file_path", "url", "task", "port", "id", "ref"];
/** The fields that a diff shows. */
const CHANGES = ["old", "new", "old_string", "new_string", "content"];
const STAGES = {
  queued: "Not started",
  waiting: "Waiting",
  running: "Running",
  done: "Done",
  failed: "Failed",
};

/**
 * @param {Call} call
 * @param {Feed} feed
 * @param {AbortSignal} signal
 */
export function callView(call, feed, signal) {
  const subject = SUBJECTS.find((name) => name in call.input) ?? Object.keys(call.input)[0];
  const change = changeOf(call);
  const [mark, took, body] = [
    h("span", { class: "mark", role: "img" }),
    h("span", "took"),
    h("div", "body"),
  ];
  const gist = h("span", "subject", subject !== undefined && oneLine(textOf(call.input[subject])));
  const name = h("span", "name", oneLine(call.name, 60));
  const summary = h("summary", {}, mark, name, gist, change && diffFigures(change), took);
  const node = h("details", { class: "row call", "data-call": call.id }, summary, body);
  const showMark = keyed(mark);
  /** @type {{update: () => void, life: AbortController} | null} */
  let unfolded = null;

  const update = () => {
    const stage = stageOf(call);
    showMark(stage, () => {
      node.dataset.stage = stage;
      mark.ariaLabel = STAGES[stage];
      if (call.result && call.startedAt)
        took.textContent = duration(call.result.time - call.startedAt);
      if (stage === "queued" || stage === "running")
        return h("i", stage === "running" ? "spinner" : "ring");
      return icon(stage === "done" ? "check" : stage === "failed" ? "cross" : "pause");
    });
    if (call.child && !call.result) call.isOpen ??= true;
    const isOpen = call.isOpen ?? isWorthSeeing(call);
    if (isOpen === Boolean(unfolded)) return unfolded?.update();
    node.open = isOpen;
    unfolded?.life.abort();
    unfolded = null;
    if (!isOpen) return void fill(body);
    const life = within(signal);
    unfolded = { life, update: fillBody(body, call, subject, change, feed, life.signal) };
    unfolded.update();
  };
  summary.onclick = (event) => {
    event.preventDefault();
    call.isOpen = !node.open;
    update();
  };
  return { node, update };
}

/** @param {Call} call */
function isWorthSeeing(call) {
  const { result, input, name } = call;
  if (stageOf(call) === "waiting" || result?.is_error || result?.attachments.length) return true;
  return "old" in input || "old_string" in input || (name === "port_url" && Boolean(result));
}

/**
 * @param {HTMLElement} body
 * @param {Call} call
 * @param {string | undefined} subject
 * @param {DiffLine[] | null} change
 * @param {Feed} feed
 * @param {AbortSignal} signal
 * @returns {() => void} Brings it up to date.
 */
function fillBody(body, call, subject, change, feed, signal) {
  const [given, outcome, live] = [h("dl", "given"), h("div", "outcome"), outputView()];
  const [showGiven, showOutcome] = [keyed(given), keyed(outcome)];
  fill(body, given, change && diffView(change), outcome);
  return () => {
    const isWaiting = stageOf(call) === "waiting";
    showGiven(isWaiting, () => {
      // Whoever approves a call sees all of it, however narrow the line above is.
      const fields = Object.entries(call.input).filter(([name, value]) => {
        if (change && CHANGES.includes(name)) return false;
        const isInSummary = name === subject && !/\n|.{48}/.test(textOf(value));
        return isWaiting || !(isInSummary || (name === "task" && !call.result?.is_error));
      });
      return fields.flatMap(([name, value]) => {
        return [h("dt", {}, oneLine(name, 40)), h("dd", {}, visible(textOf(value)))];
      });
    });
    live.show((call.hasGaps ? "…\n" : "") + call.live);
    showOutcome(call.child ?? [isWaiting, !call.result, !call.live], () => {
      if (call.child) return subagentView(call.child, call, feed, signal);
      if (isWaiting) return answerForm(call, feed);
      if (!call.result) return call.live ? live.node : null;
      const { output, is_error, attachments: images } = call.result;
      if (call.name === "port_url" && !is_error) return portLink(output.split("\n")[0]);
      // How a command ended matters more than how it began.
      const text = h(
        "div",
        subject === "command" ? "output from-end" : "output",
        h("pre", {}, printed(output)),
      );
      return [!(change && !is_error) && text, attachments(images, feed, signal)];
    });
  };
}

/** @param {Call} call */
function changeOf({ name, input }) {
  const isWrite = name === "write_file" || name === "Write";
  if (!isWrite && name !== "edit_file" && name !== "Edit") return null;
  const before = isWrite ? "" : (input.old ?? input.old_string);
  const after = isWrite ? input.content : (input.new ?? input.new_string);
  return typeof before === "string" && typeof after === "string" ? diffLines(before, after) : null;
}

/** @param {unknown} value */
function textOf(value) {
  return typeof value === "string" ? value : JSON.stringify(value, null, 2);
}
