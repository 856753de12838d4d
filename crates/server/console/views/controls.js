// Buttons, links, fields and dialogs.

import { inertBlob, request } from "../api/client.js";
import { fill, h } from "../dom.js";
import { safeUrl } from "../text/plain.js";
import { icon } from "./icons.js";
import { complain, describe, worded } from "./notices.js";

/** @import {Child} from "../dom.js" */
/** @import {IconName} from "./icons.js" */

/**
 * A button that takes no second press while its action runs, and tells of a failure.
 * @param {string} label
 * @param {() => unknown} action
 * @param {{style?: string, icon?: IconName, iconOnly?: boolean}} [look]
 */
export function button(label, action, { style = "", icon: name, iconOnly } = {}) {
  const element = h(
    "button",
    {
      type: "button",
      class: iconOnly ? "quiet square" : style,
      title: iconOnly && label,
      "aria-label": iconOnly && label,
    },
    name && icon(name),
    !iconOnly && label,
  );
  element.onclick = () => whileBusy(element, action).catch(complain);
  return element;
}

/**
 * Not `disabled`, which would take the focus away.
 * @param {Element} element
 * @param {() => unknown} action
 */
export async function whileBusy(element, action) {
  if (element.ariaBusy) return;
  element.ariaBusy = "true";
  try {
    await action();
  } finally {
    element.ariaBusy = null;
  }
}

/**
 * A form that shows why its action failed, just before its last child.
 * @param {string} style
 * @param {() => unknown} action
 * @param {Child[]} children
 */
export function form(style, action, ...children) {
  const problem = h("p", { class: "problem", role: "alert" });
  const element = h("form", style, ...children.slice(0, -1), problem, children.at(-1));
  element.onsubmit = (event) => {
    event.preventDefault();
    problem.textContent = "";
    whileBusy(element, action).catch((error) => {
      fill(problem, worded(describe(error)));
    });
  };
  return element;
}

/**
 * @param {string} label
 * @param {Child[]} control
 */
export function field(label, ...control) {
  return h("label", "field", h("span", {}, label), ...control);
}

/**
 * Whether a key in a text area means "send". On a touch screen Enter is the only way to a new line.
 * @param {KeyboardEvent} event
 */
export function isSend(event) {
  const isEnter = event.key === "Enter" && !event.shiftKey && !event.isComposing;
  return isEnter && (event.ctrlKey || event.metaKey || !matchMedia("(pointer: coarse)").matches);
}

/**
 * Opens in a tab that gets no handle on this one.
 * @param {string} url
 * @param {Child[]} children
 */
export function outsideLink(url, ...children) {
  const href = safeUrl(url);
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, ...children);
}

/**
 * The URL of a sandbox's port, with a warning if this browser is unlikely to reach it.
 * @param {string} url
 */
export function portLink(url) {
  const isLoopback = (/** @type {string} */ place) =>
    /^https?:\/\/(127\.|localhost\b|\[::1\])/.test(place);
  const advice =
    "This opens only on the server's machine, unless you set `port_bind` and `port_url_template`.";
  const warning = isLoopback(url) && !isLoopback(location.href) && h("p", "muted", worded(advice));
  return h("div", "port", outsideLink(url, url, icon("external")), warning);
}

/**
 * Saves the answer of an API route. A plain link could not carry the token.
 * @param {string} path
 * @param {string} name
 */
export async function download(path, name) {
  const href = URL.createObjectURL(await inertBlob(await request(path)));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * @param {string} title
 * @param {Child} body
 * @param {{label: string, style: string, action: () => unknown}} confirm
 */
export function ask(title, body, { label, style, action }) {
  const cancel = button("Cancel", () => dialog.close());
  const choices = h("div", "choices", cancel, h("button", style, label));
  const submit = async () => {
    await action();
    dialog.close();
  };
  const content = form("stack", submit, h("h2", {}, title), body, choices);
  const dialog = h("dialog", { "aria-label": title }, content);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}
