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
  const answer = (/** @type {object} */ body) => post(`${feed.path}/calls/${call.id}`, body);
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
  const question = isApproval ? "Allow this call?" : "Waiting for your program";
  return h(
    "div",
    "answer",
    h("strong", { role: "status" }, question),
    text,
    h("div", "choices", choices),
  );
}
