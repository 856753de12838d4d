// Markdown as elements.

import { h } from "../dom.js";
import { BlockStream } from "../text/blocks.js";
import { visible } from "../text/plain.js";
import { button, outsideLink } from "./controls.js";

/** @import {Block} from "../text/blocks.js" */
/** @import {Inline} from "../text/inline.js" */

/** Longer than any model's reply. What follows is shown as it is, in one element. */
const MOST_CHARACTERS = 200_000;

/** @param {string} text */
export function markdown(text) {
  const { node, show } = growingMarkdown();
  show(text);
  if (text.length > MOST_CHARACTERS) node.append(h("p", {}, text.slice(MOST_CHARACTERS)));
  return node;
}

/** For a text that grows: each `show` builds only its last blocks anew. */
export function growingMarkdown() {
  const [node, stream] = [h("div", "markdown"), new BlockStream()];
  let [shown, openCount] = [0, 0];
  /** @param {string} whole */
  const show = (whole) => {
    const text = whole.slice(0, MOST_CHARACTERS);
    if (text.length === shown) return;
    const { settled, open } = stream.read(text);
    for (; openCount > 0; openCount--) node.lastChild?.remove();
    for (const item of [...settled, ...open]) node.append(block(item));
    [shown, openCount] = [text.length, open.length];
  };
  return { node, show };
}

/**
 * @param {Block} item
 * @returns {HTMLElement}
 */
function block(item) {
  switch (item.kind) {
    case "paragraph":
      return h("p", {}, item.content.map(inline));
    case "heading":
      // The page has the top level.
      return h(item.level < 3 ? "h2" : "h3", {}, item.content.map(inline));
    case "code": {
      const copy = () => navigator.clipboard.writeText(item.text);
      const code = h("pre", {}, visible(item.text));
      return h("div", "fence", code, navigator.clipboard && button("Copy", copy));
    }
    case "quote":
      return h("blockquote", {}, item.blocks.map(block));
    case "list": {
      const items = item.items.map((blocks) => h("li", {}, blocks.map(block)));
      return h(item.start === null ? "ul" : "ol", { start: item.start }, items);
    }
    case "table": {
      const rows = item.rows.map((row, index) => {
        const cells = row.map((cell, at) =>
          h(index ? "td" : "th", item.aligns[at], cell.map(inline)),
        );
        return h("tr", {}, cells);
      });
      return h("div", "table", h("table", {}, rows));
    }
    case "rule":
      return h("hr");
  }
}

/**
 * @param {Inline} item
 * @returns {Node | string}
 */
function inline(item) {
  if (typeof item === "string") return item;
  const children = item.children.map(inline);
  return item.href ? outsideLink(item.href, children) : h(item.tag, {}, children);
}
