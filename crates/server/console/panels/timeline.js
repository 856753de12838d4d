// Where the time went: in the session as a whole, and in each turn.

import { serverNow } from "../api/client.js";
import { arrange, h, keyed } from "../dom.js";
import { isRunning, sandboxSpans, turnsOf } from "../session/spans.js";
import { duration } from "../text/figures.js";
import { button } from "../views/controls.js";
import { notice } from "../views/notices.js";
import { chart, lane, sandboxLane } from "./chart.js";
import { turnCard } from "./turn.js";

/** @import {Feed} from "../session/feed.js" */
/** @import {Span, Stretch, Turn} from "../session/spans.js" */

const TURNS_AT_ONCE = 12;
const TICK_MS = 250;
const LEGEND = {
  model: "Model",
  tool: "Tool",
  wait: "Waiting",
  starting: "Starting",
  awake: "Awake",
  asleep: "Not running",
};

/**
 * @param {Feed} feed
 * @param {AbortSignal} signal
 */
export function timelinePanel(feed, signal) {
  const { log } = feed;
  const [top, list, end] = [h("div"), h("div"), h("div", "list-end")];
  const [showTop, showEnd] = [keyed(top), keyed(end)];
  /** @type {Map<number, ReturnType<typeof turnCard>>} */
  let cards = new Map();
  let [most, drawn, isLive] = [TURNS_AT_ONCE, "", false];

  const draw = () => {
    const state = [log.events.length, most].join();
    // A chart that is redrawn loses its tooltip.
    const isStill = !isLive || node.querySelector(".span:hover");
    if (document.hidden || (state === drawn && isStill)) return;
    drawn = state;
    const turns = turnsOf(log.events, serverNow());
    // A subagent's sandbox is its root's, whose events tell of it.
    const states = feed.info.parent ? null : sandboxSpans(log.events, feed.info.sandbox.state);
    isLive = turns.at(-1)?.ending === null || Boolean(states?.slice(-1).some(isRunning));
    const to = Math.max(log.events.at(-1)?.time ?? 0, isLive ? serverNow() : 0);

    showTop([state, to], () => {
      const advice = "Send a message, and see here where its time goes.";
      if (turns.length === 0) return notice("No turns yet", advice);
      if (!states) return h("p", "overview muted", "Its sandbox is on its parent's timeline.");
      const from = log.isWhole ? Math.min(turns[0].from, states[1]?.from ?? to) : states[0].from;
      return overview({ from, to }, turns, states, log.isWhole);
    });
    const shown = turns.slice(-most).reverse();
    cards = new Map(shown.map(({ number }) => [number, cards.get(number) ?? turnCard()]));
    for (const turn of shown) cards.get(turn.number)?.show(turn, states, turn === shown[0]);
    arrange(
      list,
      [...cards.values()].map(({ node }) => node),
    );
    const hasMore = turns.length > most || !log.isWhole;
    showEnd(hasMore, () => hasMore && button("Show what came earlier", showEarlier));
  };
  const showEarlier = async () => {
    most += TURNS_AT_ONCE;
    if (!log.isWhole && turnsOf(log.events, 0).length <= most) await feed.loadEarlier(1000);
    draw();
  };

  const node = h("div", "timeline", top, list, end);
  const ticking = setInterval(draw, TICK_MS);
  signal.addEventListener("abort", () => clearInterval(ticking));
  draw();
  return node;
}

/**
 * @param {Stretch} whole
 * @param {Turn[]} turns
 * @param {Span[]} states
 * @param {boolean} isWhole Whether that is all of the session.
 */
function overview(whole, turns, states, isWhole) {
  const sandbox = sandboxLane(states, whole);
  const spans = turns.map(({ from, to, number }) => ({
    from,
    to,
    kind: "turn",
    label: `turn ${number}`,
  }));
  const length = duration(whole.to - whole.from);
  const ran =
    sandbox.total > 0 ? `It ran for ${duration(sandbox.total)} of` : "It was not needed in";
  const keys = Object.entries(LEGEND).map(([kind, name]) =>
    h("li", {}, h("i", `span ${kind}`), name),
  );
  return h(
    "section",
    "overview",
    h(
      "div",
      "headline",
      h("strong", {}, sandbox.share),
      h("h2", {}, "of the time, no sandbox was running"),
      h("p", "muted", `${ran} ${isWhole ? "this session's" : "the latest"} ${length}.`),
    ),
    turns.length > 1 && chart(whole, [lane("Turns", spans), sandbox], sandbox.running),
    h("ul", "legend", keys),
  );
}
