// Sends a message, which during a turn steers it or queues behind it; and cancels.

import { post } from "../api/client.js";
import { h, watch } from "../dom.js";
import { button, form, isSend } from "./controls.js";

/** @import {Feed} from "../session/feed.js" */

/** @type {Map<string, string>} What was typed and not sent, by session. */
const unsent = new Map();

/**
 * @param {Feed} feed
 * @param {AbortSignal} signal
 * @param {() => void} onSent
 */
export function composer(feed, signal, onSent) {
  const input = h("textarea", { rows: 1, "aria-label": "Message" }, unsent.get(feed.info.id));
  const send = h("button", "primary");
  const queue = h("button", { title: "Start a turn with this once the open one ends" }, "Queue");
  const stop = button("Stop", () => post(`${feed.path}/cancel`), { icon: "stop" });
  const hint = h("span", "hint");
  let isQueued = false;

  const submit = async () => {
    const [text, when_busy] = [input.value, isQueued ? "queue" : "steer"];
    if (!text.trim()) return input.focus();
    const { id } = await post(`${feed.path}/messages`, { text, when_busy });
    // More may have been typed meanwhile.
    if (input.value.startsWith(text)) input.value = input.value.slice(text.length);
    unsent.set(feed.info.id, input.value);
    feed.pending.push({ id, text, isQueued: when_busy === "queue" });
    feed.announce();
    onSent();
  };
  const node = form("composer", submit, input, h("div", "choices", hint, stop, queue, send));
  for (const choice of [send, queue]) {
    choice.onclick = () => {
      isQueued = choice === queue;
    };
  }
  input.oninput = () => unsent.set(feed.info.id, input.value);
  input.onkeydown = (event) => {
    if (!isSend(event)) return;
    event.preventDefault();
    (event.altKey ? queue : send).click();
  };

  /** @type {boolean | undefined} */
  let wasBusy;
  watch(feed, signal, () => {
    const { isBusy } = feed;
    if (isBusy === wasBusy) return;
    wasBusy = isBusy;
    stop.hidden = queue.hidden = !isBusy;
    send.textContent = isBusy ? "Steer" : "Send";
    input.placeholder = isBusy ? "Steer the turn…" : "Send a message…";
    hint.textContent = isBusy ? "Enter steers, Alt+Enter queues" : "Shift+Enter for a new line";
  });
  return node;
}
