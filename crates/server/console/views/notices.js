// What a view shows in place of its content, and how a failure is told.

import { connection } from "../api/live.js";
import { fill, h } from "../dom.js";
import { visible } from "../text/plain.js";

/** @import {Child} from "../dom.js" */

/** @param {unknown} error */
export function describe(error) {
  const message = visible(error instanceof Error ? error.message : String(error));
  return message.charAt(0).toUpperCase() + message.slice(1);
}

/**
 * The API's messages put names between backticks.
 * @param {string} message
 */
export function worded(message) {
  return message.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/**
 * @param {string} title
 * @param {string} advice
 * @param {Child} [action]
 */
export function notice(title, advice, action) {
  return h("div", "notice", h("strong", {}, title), h("p", {}, worded(advice)), action);
}

/** @param {string} what */
export function loading(what) {
  return h(
    "div",
    { class: "notice loading", role: "status" },
    h("i", "spinner"),
    `Loading ${what}…`,
  );
}

/**
 * Fills `place` with what `make` gives, showing that it is loading, or why it failed.
 * @param {Element} place
 * @param {string} what
 * @param {AbortSignal} signal
 * @param {() => Promise<Child>} make
 */
export async function load(place, what, signal, make) {
  fill(place, loading(what));
  const content = await make().catch((error) => {
    const again = h("button", { onclick: () => load(place, what, signal, make) }, "Try again");
    const whenBack = () => !connection.isBroken && again.isConnected && again.click();
    connection.addEventListener("change", whenBack, { signal });
    return notice(`Could not load ${what}`, describe(error), again);
  });
  if (!signal.aborted) fill(place, content);
}

/**
 * Tells of a failed action, until it is dismissed or another is told.
 * @param {unknown} error
 */
export function complain(error) {
  if (error instanceof DOMException && error.name === "AbortError") return;
  document.querySelector(".toast")?.remove();
  const dismiss = h("button", "quiet", "Dismiss");
  const toast = h(
    "div",
    { class: "toast", role: "alert" },
    h("p", {}, worded(describe(error))),
    dismiss,
  );
  dismiss.onclick = () => toast.remove();
  document.body.append(toast);
}
