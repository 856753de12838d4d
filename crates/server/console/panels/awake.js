// Looking at files wakes a sandbox. That is never done unasked.

import { h, keyed, watch, within } from "../dom.js";
import { button } from "../views/controls.js";
import { notice } from "../views/notices.js";

/** @import {Feed} from "../session/feed.js" */

/**
 * Shows `content` once the sandbox is awake, or the user has agreed to wake it.
 * @param {Feed} feed
 * @param {AbortSignal} signal
 * @param {string} what
 * @param {() => Element} content
 */
export function whenAwake(feed, signal, what, content) {
  const [node, waiting] = [h("div"), within(signal)];
  const show = keyed(node);
  const reveal = () => {
    waiting.abort();
    show("content", content);
  };
  watch(feed, waiting.signal, () => {
    const { state } = feed.info.sandbox;
    if (state === "awake" || state === "starting") return reveal();
    show(state, () => {
      const isAsleep = state === "asleep";
      const go = button(`${isAsleep ? "Wake" : "Start"} it and show ${what}`, reveal);
      if (isAsleep)
        return notice(
          "The sandbox is asleep",
          "Its files are kept, and looking at them wakes it.",
          go,
        );
      if (state === "none")
        return notice("No sandbox has started", "The agent has not needed one so far.", go);
      return notice(
        "The sandbox was lost",
        "It was removed from outside. A new one starts afresh.",
        go,
      );
    });
  });
  return node;
}
