// A session's page: the conversation, and beside it or in its place one of the panels.

import { fill, h, watch, within } from "../dom.js";
import { changesPanel } from "../panels/changes.js";
import { filesPanel } from "../panels/files.js";
import { processesPanel } from "../panels/processes.js";
import { timelinePanel } from "../panels/timeline.js";
import { currentPlace, sessionLink } from "../route.js";
import { Feed } from "../session/feed.js";
import { composer } from "./composer.js";
import { header } from "./header.js";
import { describe, load, notice } from "./notices.js";
import { transcript } from "./transcript.js";

/** @import {SessionList} from "../session/list.js" */

/** @type {Map<string, (feed: Feed, signal: AbortSignal) => Element>} */
const PANELS = new Map([
  ["timeline", timelinePanel],
  ["processes", processesPanel],
  ["files", filesPanel],
  ["changes", changesPanel],
]);
/** As in layout.css. */
const SIDE_BY_SIDE = matchMedia("(min-width: 1100px)");

/**
 * @param {string} id
 * @param {SessionList} list
 * @param {AbortSignal} signal
 */
export function sessionPage(id, list, signal) {
  const page = h("div", "session");
  const gone = (/** @type {unknown} */ error) => {
    const start = h("a", { class: "button", href: "#/new" }, "Start a new session");
    return notice("This session is not here", describe(error), start);
  };
  load(page, "the session", signal, async () => {
    const life = within(signal);
    const feed = await Feed.open(id, life.signal).catch((error) => {
      if (error.status === 404) return gone(error);
      throw error;
    });
    if (!(feed instanceof Feed)) return feed;
    feed.follow("session", life.signal).catch((error) => {
      life.abort();
      fill(page, gone(error));
    });
    // The list also knows what no event tells: a new title, and what subagents have spent.
    const adopt = () => {
      const listed = list.sessions?.find((session) => session.id === id);
      if (listed) feed.adopt(listed);
    };
    list.addEventListener("change", adopt, { signal: life.signal });
    return layOut(page, feed, life.signal);
  }).then(() => {
    if (matchMedia("(pointer: fine)").matches) page.querySelector("textarea")?.focus();
  });
  return page;
}

/**
 * @param {HTMLElement} page
 * @param {Feed} feed
 * @param {AbortSignal} signal
 */
function layOut(page, feed, signal) {
  const names = ["transcript", ...PANELS.keys()];
  const tabs = names.map((name) => {
    const label = name[0].toUpperCase() + name.slice(1);
    return h("a", { class: `to-${name}`, href: sessionLink(feed.info.id, name) }, label);
  });
  const panel = h("section", { class: "panel", tabindex: 0 });
  let [shown, life] = ["", within(signal)];
  const route = () => {
    const { session, tab } = currentPlace();
    if (session !== feed.info.id) return;
    const name = PANELS.has(tab) ? tab : SIDE_BY_SIDE.matches ? "timeline" : "transcript";
    if (name === shown) return;
    shown = page.dataset.tab = panel.ariaLabel = name;
    for (const [index, link] of tabs.entries())
      link.ariaCurrent = names[index] === name ? "page" : null;
    life.abort();
    life = within(signal);
    fill(panel, PANELS.get(name)?.(feed, life.signal));
  };
  addEventListener("hashchange", route, { signal });
  watch(SIDE_BY_SIDE, signal, route);

  const told = transcript(feed, signal);
  return [
    header(feed, signal),
    h("section", "conversation", told.node, composer(feed, signal, told.showEnd)),
    h("nav", { class: "tabs", "aria-label": "Views" }, tabs),
    panel,
  ];
}
