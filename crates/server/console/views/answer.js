// Answers a waiting call: with a yes or a no, or for a client tool with its result.

import { post } from "../api/client.js";
import { h } from "../dom.js";
import { button } from "./controls.js";

/** @import {Feed} from "../session/feed.js" */
/** @import {Call} from "../session/log.js" */

/**
 * @param {Call} call
 * @param {Feed} feed
 */
export function answerForm(call, feed) {
  /** @param {object} body */
  const answer = (body) => {
    // The form is about to go, and the focus would go with it.
    text.closest("details")?.querySelector("summary")?.focus({ preventScroll: true });
    return post(`${feed.path}/calls/${call.id}`, body);
  };
  const isApproval = call.waitedOn === "approval";
  const label = isApproval ? "Reason, if you deny" : "Its result";
  const text = h("input", { placeholder: label, "aria-label": label });
  const choices = isApproval
    ? [
        button("Deny", () => answer({ approve: false, reason: text.value.trim() || undefined })),
        button("Approve", () => answer({ approve: true }), { style: "primary" }),
      ]
    : [
        button("Fail", () => answer({ output: text.value, is_error: true })),
        button("Answer", () => answer({ output: text.value }), { style: "primary" }),
      ];
  // Enter never approves: what was typed is a reason to deny, or a result.
  text.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing || !text.value.trim()) return;
    event.preventDefault();
    choices[isApproval ? 0 : 1].click();
  };
  const question = isApproval ? "Allow this call?" : "Waiting for your program";
  return h(
    "div",
    "answer",
    h("strong", { role: "status" }, question),
    text,
    h("div", "choices", choices),
  );
}
