// A subagent's conversation, inside the call that started it.

import { h, within } from "../dom.js";
import { sessionLink } from "../route.js";
import { Feed } from "../session/feed.js";
import { complain, load } from "./notices.js";
import { transcript } from "./transcript.js";

/** @import {Call} from "../session/log.js" */

/**
 * @param {string} id
 * @param {Call} call
 * @param {Feed} parent
 * @param {AbortSignal} signal
 */
export function subagentView(id, call, parent, signal) {
  const place = h("div", "nested");
  load(place, "the subagent", signal, async () => {
    const feed = await Feed.open(id, signal);
    const following = within(signal);
    const stopWhenOver = () => {
      const hasEnded = feed.log.events.findLast(({ type }) => type.startsWith("turn."));
      if (call.result && hasEnded?.type === "turn.ended") following.abort();
    };
    for (const source of [feed, parent]) {
      source.addEventListener("change", stopWhenOver, { signal: following.signal });
    }
    stopWhenOver();
    // A fork has the calls of its source, whose subagents may since have been deleted.
    feed
      .follow("extra", following.signal)
      .catch((error) => error.status === 404 || complain(error));
    return transcript(feed, signal).node;
  });
  return [place, h("p", "more", h("a", { href: sessionLink(id) }, "Open this subagent's session"))];
}
