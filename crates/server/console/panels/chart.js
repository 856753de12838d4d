// Lanes of spans over one axis of time.

import { h } from "../dom.js";
import { clip, coarsen, covered, isRunning } from "../session/spans.js";
import { duration, percent } from "../text/figures.js";
import { oneLine } from "../text/plain.js";

/** @import {Span, Stretch} from "../session/spans.js" */

/** @typedef {{name: string, spans: Span[], total: number}} Lane */

/** About the most spans of one kind that a lane can show apart. */
const RESOLUTION = 250;
/** In milliseconds: the distances between ticks that read well. */
const TICKS = [1, 2, 5, 10, 20, 50, 100, 200, 500]
  .concat([1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800].map((seconds) => seconds * 1000))
  .concat([1, 2, 6, 12, 24, 48, 168, 720, 2400].map((hours) => hours * 3_600_000));

/**
 * @param {Stretch} stretch
 * @param {Lane[]} lanes
 * @param {Span[]} shaded Tinted across all the lanes.
 */
export function chart({ from, to }, lanes, shaded) {
  const length = Math.max(to - from, 0.001);
  /**
   * @param {HTMLElement} element
   * @param {Stretch} span
   */
  const place = (element, span) => {
    element.style.left = `${((span.from - from) / length) * 100}%`;
    element.style.width = `${((span.to - span.from) / length) * 100}%`;
    return element;
  };
  /** @param {Span} span */
  const bar = (span) => {
    const label = oneLine(span.label, 40);
    const title = `${label || "several"}: ${duration(span.to - span.from)}`;
    const words = span.kind !== "model" && h("span", {}, label);
    return place(h("span", { class: `span ${span.kind}`, title }, words), span);
  };

  const step = TICKS.find((tick) => length / tick <= 5) ?? length;
  const ticks = Array.from({ length: Math.floor((length * 0.96) / step) + 1 }, (_, index) => {
    const at = from + index * step;
    return place(h("span", {}, index ? duration(index * step) : "0"), { from: at, to: at });
  });
  const tints = coarsen(shaded, length / RESOLUTION).map((span) => place(h("span"), span));
  const rows = lanes.map(({ name, spans, total }) => {
    const track = h(
      "div",
      { class: "track", "aria-hidden": "true" },
      coarsen(spans, length / RESOLUTION).map(bar),
    );
    return h(
      "div",
      "lane",
      h("span", { title: name }, name),
      track,
      h("span", "total", duration(total)),
    );
  });
  return h(
    "div",
    "chart",
    h("div", "tints", tints),
    rows,
    h("div", { class: "axis", "aria-hidden": "true" }, ticks),
  );
}

/**
 * @param {string} name
 * @param {Span[]} spans
 * @returns {Lane}
 */
export function lane(name, spans) {
  return { name, spans, total: covered(spans) };
}

/**
 * Its total is the time in which the sandbox ran, and `share` is that of the rest.
 * @param {Span[]} states
 * @param {Stretch} stretch
 */
export function sandboxLane(states, stretch) {
  const spans = clip(states, stretch);
  const running = spans.filter(isRunning);
  const [total, rest] = [covered(running), covered(spans.filter((span) => !isRunning(span)))];
  const share = percent(total > 0 ? rest / (rest + total) : 1);
  return { name: "Sandbox", spans, total, running, share };
}
