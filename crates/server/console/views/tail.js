// What follows the stored rows: the reply that is being written, and messages on their way.

import { h, keyed } from "../dom.js";
import { oneLine } from "../text/plain.js";
import { growingMarkdown } from "./markdown.js";
import { notice } from "./notices.js";

/** @import {Feed} from "../session/feed.js" */
/** @import {Draft} from "../session/log.js" */

/** How much of the end of the reasoning is laid out. Only its last lines are in view. */
const THOUGHT_CHARACTERS = 4000;

/** @param {Feed} feed */
export function tailView(feed) {
  const [writing, rest] = [h("div"), h("div")];
  const showRest = keyed(rest);
  /** @type {ReturnType<typeof draftView> | null} */
  let view = null;

  const update = () => {
    const { draft, openCalls, rows, isWhole } = feed.log;
    if (draft !== (view?.draft ?? null)) {
      view = draft && draftView(draft);
      writing.replaceChildren(view?.node ?? "");
    }
    view?.update();
    const isAsking = feed.info.status === "running" && !draft && openCalls.size === 0;
    const isEmpty = isWhole && rows.length === 0 && !feed.isBusy && feed.pending.length === 0;
    showRest([isAsking, isEmpty, feed.pending.map(({ id }) => id)], () => [
      isEmpty && notice("Nothing has been said", "Send a message to start the first turn."),
      isAsking && h("div", "row activity", h("i", "spinner"), "Waiting for the model"),
      ...feed.pending.map(({ text, isQueued }) => {
        const when = isQueued ? "Queued for the next turn" : "Goes in before the next model call";
        return h("div", "row user pending", h("p", {}, oneLine(text)), h("small", {}, when));
      }),
    ]);
  };
  return { node: h("div", "tail", writing, rest), update };
}

/** @param {Draft} draft */
function draftView(draft) {
  const [words, answer] = [h("p"), growingMarkdown()];
  const thought = h(
    "div",
    "thinking",
    h("div", "activity", h("i", "spinner"), "Reasoning"),
    h("div", {}, words),
  );
  const gaps = h(
    "small",
    "muted",
    "Part of this reply was missed. All of it appears when it is finished.",
  );
  const update = () => {
    gaps.hidden = !draft.hasGaps;
    thought.hidden = !draft.reasoning || Boolean(draft.text);
    if (!thought.hidden) words.textContent = draft.reasoning.slice(-THOUGHT_CHARACTERS);
    answer.show(draft.text);
  };
  return { draft, node: h("div", "row draft", gaps, thought, answer.node), update };
}
