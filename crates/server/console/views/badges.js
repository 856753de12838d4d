// The marks for a session's status and its sandbox's state, alike wherever they appear.

import { h } from "../dom.js";
import { oneLine } from "../text/plain.js";

/** @import {SandboxState, Session} from "../api/types.js" */

const STATUSES = { idle: "Idle", running: "Running", waiting: "Needs you", failed: "Failed" };

/** @type {Record<string, string>} */
const BAD_ENDS = { error: "Turn failed", limit: "Limit reached" };

/** @param {Session} session */
export function statusBadge({ status, last_turn: last }) {
  const badEnd = status === "idle" && BAD_ENDS[last?.reason ?? ""];
  if (badEnd) {
    const title = oneLine(last?.error?.message ?? "");
    return h("span", { class: "badge status failed", title }, h("i"), badEnd);
  }
  return h("span", `badge status ${status}`, h("i"), STATUSES[status] ?? status);
}

/** @param {SandboxState} state */
export function sandboxBadge(state) {
  return h(
    "span",
    `badge sandbox ${state}`,
    h("i"),
    state === "none" ? "No sandbox" : `Sandbox ${state}`,
  );
}

/** @param {Session} session */
export function titleOf(session) {
  return oneLine(session.title || "Untitled session");
}

export function brand() {
  return h("span", "brand", h("img", { src: "console/icon.svg", alt: "" }), "Outboard");
}
