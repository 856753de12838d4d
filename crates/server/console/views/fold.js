// A part that unfolds. Its content is built only then.

import { h } from "../dom.js";
import { icon } from "./icons.js";

/** @import {Child} from "../dom.js" */

/**
 * @param {{isOpen?: boolean}} memory Keeps the choice while the part is off the page.
 * @param {Child} summary
 * @param {() => Child} content
 */
export function fold(memory, summary, content) {
  const node = h(
    "details",
    { class: "fold", open: memory.isOpen },
    h("summary", {}, icon("chevron"), summary),
  );
  const build = () => {
    memory.isOpen = node.open;
    if (node.open && node.children.length === 1) node.append(h("div", {}, content()));
  };
  node.ontoggle = build;
  build();
  return node;
}
