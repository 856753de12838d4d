// Text in fixed width: a program's output, and diffs.

import { h } from "../dom.js";
import { plural } from "../text/figures.js";
import { printed, visible } from "../text/plain.js";
import { button } from "./controls.js";

/** @import {DiffLine} from "../text/diff.js" */

const LINES_AT_ONCE = 400;
const KINDS = { "+": "added", "-": "removed", " ": "same", "@": "hunk" };

/** Output that grows, and that stays at its end unless the user scrolls back. */
export function outputView() {
  const text = h("pre");
  const node = h("div", "output live", text);
  let shown = "";
  /** @param {string} output */
  const show = (output) => {
    if (output !== shown) text.textContent = printed(output);
    shown = output;
  };
  return { node, show };
}

/** @param {DiffLine[]} lines */
export function diffView(lines) {
  const node = h("div", lines.some(({ number }) => number) ? "diff numbered" : "diff");
  let shown = 0;
  const extend = () => {
    node.querySelector("button")?.remove();
    for (const { sign, text, number } of lines.slice(shown, shown + LINES_AT_ONCE)) {
      const marks = {
        class: KINDS[sign],
        "data-sign": sign.replace("@", ""),
        "data-number": number,
      };
      node.append(h("div", marks, h("span", {}, visible(text.replace(/\r$/, "")))));
    }
    shown += LINES_AT_ONCE;
    const left = lines.length - shown;
    if (left > 0) node.append(button(`Show more of the other ${plural(left, "line")}`, extend));
  };
  extend();
  return node;
}

/** @param {DiffLine[]} lines */
export function diffFigures(lines) {
  const [added, removed] = ["+", "-"].map(
    (wanted) => lines.filter(({ sign }) => sign === wanted).length,
  );
  return h(
    "span",
    "tally",
    added > 0 && h("ins", {}, `+${added}`),
    removed > 0 && h("del", {}, `−${removed}`),
  );
}
