// The conversation. Only a window of its rows is on the page, which slides as the user scrolls.

import { arrange, h, keyed, watch, within } from "../dom.js";
import { button } from "./controls.js";
import { describe, loading, notice } from "./notices.js";
import { rowView } from "./rows.js";
import { tailView } from "./tail.js";

/** @import {Feed} from "../session/feed.js" */
/** @import {View} from "./rows.js" */

const MOST_ROWS = 100;
/** How many rows come in one frame. */
const STRIDE = 15;
/** In pixels: how much is kept ready beyond each edge, and how near the end counts as at it. */
const AHEAD = 900;
const NEAR = 24;

/**
 * @param {Feed} feed
 * @param {AbortSignal} signal
 */
export function transcript(feed, signal) {
  const { log } = feed;
  const [head, list, tail] = [h("div"), h("div", "rows"), tailView(feed)];
  const content = h("div", "column", head, list, tail.node);
  const label = feed.info.parent ? "Subagent's transcript" : "Transcript";
  const scroller = h(
    "div",
    { class: "scroller", tabindex: 0, role: "region", "aria-label": label },
    content,
  );
  const jump = button("Latest", showEnd, { style: "jump", icon: "down" });
  const showHead = keyed(head);

  /** @type {Map<number, View & {life: AbortController}>} By position. */
  const mounted = new Map();
  let [from, to] = [log.end, log.end];
  let [isPinned, isScheduled, lastTop, lastReach] = [true, false, 0, 0];
  /** @type {unknown} */
  let failure = null;

  const reach = () => scroller.scrollHeight - scroller.clientHeight;
  const roomBelow = () => reach() - scroller.scrollTop;

  function mount() {
    for (const [position, { life }] of mounted) {
      if (position >= from && position < to) continue;
      life.abort();
      mounted.delete(position);
    }
    const nodes = [];
    for (let position = from; position < to; position++) {
      let view = mounted.get(position);
      if (!view) {
        const life = within(signal);
        view = { ...rowView(log.rows[position - log.start], feed, life.signal), life };
        mounted.set(position, view);
      }
      view.update?.();
      nodes.push(view.node);
    }
    arrange(list, nodes);
    tail.node.hidden = to < log.end;
    tail.update();
    const isAtStart = from === log.start && log.isWhole;
    showHead([isAtStart, !failure], () => {
      if (!failure) return !isAtStart && loading("earlier events");
      return notice("Could not load earlier events", describe(failure), button("Try again", retry));
    });
  }

  /** Moves the window by a stride, if an edge is near. Says whether it did. */
  function slide() {
    const before = [from, to].join();
    const hasRoom = to - from < MOST_ROWS;
    const [isNearTop, isNearEnd] = [scroller.scrollTop < AHEAD, isPinned || roomBelow() < AHEAD];
    if (isPinned && to < log.end) {
      if (log.end - to > STRIDE) from = log.end - STRIDE;
      to = log.end;
      from = Math.max(from, to - MOST_ROWS);
    } else if (isNearEnd && to < log.end && (hasRoom || !isNearTop)) {
      to = Math.min(log.end, to + STRIDE);
      from = Math.max(from, to - MOST_ROWS);
    } else if (isNearTop && (hasRoom || !isNearEnd)) {
      from = Math.max(log.start, from - STRIDE);
      to = Math.min(to, from + MOST_ROWS);
      if (from === log.start && !log.isWhole && !failure) feed.loadEarlier().catch(fail);
    }
    return before !== [from, to].join();
  }

  function draw() {
    isScheduled = false;
    // While it is hidden it has no size to go by. The observer calls again when it shows.
    if (signal.aborted || scroller.clientHeight === 0) return;
    noteScroll();
    const hasSlid = slide();
    const anchor = mounted.get(from)?.node ?? mounted.get(to - 1)?.node;
    const top = anchor?.offsetTop ?? 0;
    mount();
    const shift = (anchor?.offsetTop ?? 0) - top;
    if (isPinned) scroller.scrollTop = scroller.scrollHeight;
    else if (shift !== 0) scroller.scrollTop = lastTop + shift;
    [lastTop, lastReach] = [scroller.scrollTop, reach()];
    jump.hidden = isPinned || (to === log.end && roomBelow() < 4 * NEAR);
    if (hasSlid) schedule();
  }

  /** Only the user's own scrolling changes whether the view keeps to the end. */
  function noteScroll() {
    // The browser too scrolls up, when the content shrinks, though it may have grown again by now.
    if (scroller.scrollTop < lastTop && reach() === lastReach) isPinned &&= roomBelow() < 2;
    if (scroller.scrollTop > lastTop) isPinned ||= to === log.end && roomBelow() < NEAR;
    lastTop = scroller.scrollTop;
  }

  function schedule() {
    if (!isScheduled) requestAnimationFrame(draw);
    isScheduled = true;
  }

  function showEnd() {
    [isPinned, lastTop] = [true, 0];
    schedule();
  }

  /** @param {unknown} error */
  function fail(error) {
    failure = error;
    schedule();
  }

  function retry() {
    fail(null);
  }

  scroller.onscroll = schedule;
  const onWheel = (/** @type {WheelEvent} */ { deltaY }) => {
    if (deltaY < 0 && scroller.scrollTop > 0) isPinned = false;
  };
  scroller.addEventListener("wheel", onWheel, { passive: true });
  // What the user unfolds must stay where it is.
  list.addEventListener("click", ({ target }) => {
    if (!(target instanceof Element) || !target.closest("summary")) return;
    isPinned = false;
    setTimeout(() => {
      isPinned ||= to === log.end && roomBelow() < NEAR;
    }, 100);
  });
  const sizes = new ResizeObserver(schedule);
  for (const box of [scroller, content]) sizes.observe(box);
  signal.addEventListener("abort", () => sizes.disconnect());
  jump.hidden = true;
  watch(feed, signal, draw);
  return { node: h("div", "transcript", scroller, jump), showEnd };
}
