// What follows the stored rows: the reply that is being written, and messages on their way.

import { h, keyed } from "../dom.js";
import { oneLine } from "../text/plain.js";
import { fold } from "./fold.js";
import { growingMarkdown, markdown } from "./markdown.js";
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
    const awaited = feed.info.model_wait ? "Waiting for the provider" : "Waiting for the model";
    showRest([isAsking, awaited, isEmpty, feed.pending.map(({ id }) => id)], () => [
      isEmpty && notice("Nothing has been said", "Send a message to start the first turn."),
      isAsking && h("div", "row", activity(awaited)),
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
  const [reasoning, writing] = [activity("Reasoning"), activity("Writing")];
  const thought = h("div", "thinking", words);
  // In the place and form that it will have in the stored row, so that nothing jumps.
  const past = fold({}, "Reasoning", () => markdown(draft.reasoning));
  const missed = "Part of this reply was missed. All of it appears when it is finished.";
  const gaps = h("p", "aside", missed);
  const update = () => {
    const isWriting = Boolean(draft.text);
    gaps.hidden = !draft.hasGaps;
    reasoning.hidden = thought.hidden = isWriting;
    past.hidden = !isWriting || !draft.reasoning;
    writing.hidden = !isWriting;
    if (!isWriting) words.textContent = draft.reasoning.slice(-THOUGHT_CHARACTERS);
    answer.show(draft.text);
  };
  const node = h("div", "row draft", reasoning, thought, past, answer.node, writing, gaps);
  return { draft, node, update };
}

/** @param {string} label */
function activity(label) {
  return h("div", "activity", h("i", "spinner"), label);
}
