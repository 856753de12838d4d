// Builds elements. Every string becomes a text node or an attribute, and never markup.

/**
 * @typedef {Node | string | false | null | undefined} Leaf
 * @typedef {Leaf | Leaf[]} Child
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes
 */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Attributes} [attributes] A class; or attributes, and listeners such as `onclick`.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  const all = typeof attributes === "string" ? { class: attributes || null } : attributes;
  for (const [name, value] of Object.entries(all)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  return fill(element, ...children);
}

/**
 * Replaces an element's children.
 * @template {Element} E
 * @param {E} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/**
 * Makes these the children of `parent` and leaves alone those already in place, with their focus.
 * @param {Element} parent
 * @param {Element[]} wanted
 */
export function arrange(parent, wanted) {
  const kept = new Set(wanted);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of wanted) {
    if (child === next) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/**
 * Returns a function that fills `element` anew, but only when its key differs from the last one.
 * @param {Element} element
 * @returns {(key: unknown, content: () => Child) => void}
 */
export function keyed(element) {
  let shown = "";
  return (key, content) => {
    const wanted = JSON.stringify([key]);
    if (wanted !== shown) fill(element, content());
    shown = wanted;
  };
}

/**
 * A lifetime that can be ended, and that ends with its parent's.
 * @param {AbortSignal} parent
 */
export function within(parent) {
  const controller = new AbortController();
  if (parent.aborted) controller.abort();
  parent.addEventListener("abort", () => controller.abort(), { signal: controller.signal });
  return controller;
}

/**
 * Calls `action` now, and at each `change` of `source` until `signal` aborts.
 * @param {EventTarget} source
 * @param {AbortSignal} signal
 * @param {() => void} action
 */
export function watch(source, signal, action) {
  source.addEventListener("change", action, { signal });
  action();
}
