// How each row of a transcript looks.

import { h } from "../dom.js";
import { count, duration } from "../text/figures.js";
import { oneLine } from "../text/plain.js";
import { callView } from "./call.js";
import { fold } from "./fold.js";
import { attachments } from "./images.js";
import { markdown } from "./markdown.js";
import { worded } from "./notices.js";

/** @import {Feed} from "../session/feed.js" */
/** @import {Row, Timed} from "../session/log.js" */

/** @typedef {{node: HTMLElement, update?: () => void}} View */

/** @type {Record<string, string>} */
const ENDINGS = { done: "done", cancelled: "cancelled", limit: "reached a limit", error: "failed" };
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
/** A message may be megabytes long. More than this is folded away. */
const MESSAGE_CHARACTERS = 4000;

/**
 * @param {Row} row
 * @param {Feed} feed
 * @param {AbortSignal} signal Aborts when the row leaves the page.
 * @returns {View}
 */
export function rowView(row, feed, signal) {
  if (!("event" in row)) return callView(row, feed, signal);
  const node = eventRow(row, feed, signal);
  node.dataset.seq = String(row.event.seq);
  return { node };
}

/**
 * @param {{event: Timed, isOpen?: boolean}} row
 * @param {Feed} feed
 * @param {AbortSignal} signal
 */
function eventRow(row, feed, signal) {
  const { event } = row;
  switch (event.type) {
    case "user.message": {
      const [start, rest] = [
        event.text.slice(0, MESSAGE_CHARACTERS),
        event.text.slice(MESSAGE_CHARACTERS),
      ];
      const more =
        rest && fold(row, `${count(rest.length)} more characters`, () => h("p", {}, rest));
      return h(
        "div",
        "row user",
        h("p", {}, start),
        more,
        attachments(event.attachments, feed, signal),
      );
    }
    case "agent.message": {
      const { reasoning, text } = event;
      const summary = ["Reasoning", h("span", "gist", reasoning.slice(0, 200))];
      const thought = reasoning.trim() && fold(row, summary, () => markdown(reasoning));
      return h("div", "row agent", thought, text.trim() && markdown(text));
    }
    case "turn.ended": {
      const time = h(
        "time",
        { title: new Date(event.time).toLocaleString() },
        CLOCK.format(event.time),
      );
      const line = h(
        "div",
        "divider",
        `Turn ${event.turn} ${ENDINGS[event.reason] ?? event.reason}`,
        time,
      );
      return h("div", "row", event.error && h("p", "problem", worded(event.error.message)), line);
    }
    case "context.compacted": {
      const figures = `${count(event.tokens_before)} → ${count(event.tokens_after)} tokens`;
      const summary = ["Conversation compacted", h("span", "gist", figures)];
      return h(
        "div",
        "row compaction",
        fold(row, summary, () => markdown(event.summary)),
      );
    }
    case "context.compaction_failed":
      return h("div", "row aside", `Not compacted: ${event.error.message}`);
    case "mcp.state":
      return h("div", "row aside", `The MCP server ${event.server} is back, with its tools.`);
    case "warning":
      return h("div", "row", h("p", "problem", worded(event.message)));
    case "model.retrying":
    case "harness.restarted": {
      const what = event.type === "model.retrying" ? "Asking the model" : "Starting the harness";
      const when = event.wait_ms ? ` after ${duration(event.wait_ms)}` : "";
      return h("div", "row aside", `${what} again${when}: ${event.error.message}`);
    }
    case "model.waiting":
      return h("div", "row aside", `Waiting in line: ${event.error.message}`);
    case "process.exited": {
      const how =
        event.exit_code === null ? "ended with its sandbox" : `exited with code ${event.exit_code}`;
      return h("div", "row aside", h("code", {}, oneLine(event.command, 80)), ` ${how}`);
    }
    default:
      return h("div");
  }
}
