// Markdown within a line: code, emphasis and links. One pass, with bounded nesting.

import { safeUrl } from "./plain.js";

/**
 * @typedef {string | {tag: "code" | "em" | "strong" | "del" | "a", children: Inline[], href?: string}} Inline
 * @typedef {{mark: string, children: Inline[]}} Frame
 */

const DEEPEST = 8;
const TOKEN = /\\[!-/:-@[-`{-~]|`+|\*+|_+|~~|!?\[|\]|<?https?:\/\/[^\s<>`*[\]]{1,2000}>?/g;
const DESTINATION = /\(<?((?:[^\s()<>]|\([^\s()]{0,200}\)){0,2000})>?(?: "[^"\n]{0,200}")?\)/y;
const WORD = /[\p{L}\p{N}]/u;

/** @param {string} text */
export function parseInline(text) {
  /** @type {Frame[]} */
  const frames = [{ mark: "", children: [] }];
  const closingTicks = tickFinder(text);
  let at = 0;
  for (;;) {
    TOKEN.lastIndex = at;
    const match = TOKEN.exec(text);
    emit(frames, text.slice(at, match?.index));
    if (!match) break;
    const [token, start] = [match[0], match.index];
    at = start + token.length;
    if (token[0] === "\\") {
      emit(frames, token[1]);
    } else if (token[0] === "`") {
      const end = closingTicks(token.length, at);
      emit(frames, end ? { tag: "code", children: [text.slice(at, end).trim()] } : token);
      if (end) at = end + token.length;
    } else if (token.endsWith("[")) {
      open(frames, token);
    } else if (token === "]") {
      at = closeLink(frames, text, at);
    } else if ("*_~".includes(token[0])) {
      emphasise(frames, token, text[start - 1] ?? " ", text[at] ?? " ");
    } else {
      at = start + autolink(frames, token);
    }
  }
  abandon(frames, 0);
  return frames[0].children;
}

/**
 * @param {Frame[]} frames
 * @param {Inline} item
 */
function emit(frames, item) {
  const { children } = frames[frames.length - 1];
  const last = children.at(-1);
  if (typeof item === "string" && typeof last === "string") children[children.length - 1] += item;
  else if (item) children.push(item);
}

/**
 * @param {Frame[]} frames
 * @param {string} mark
 */
function open(frames, mark) {
  if (frames.length > DEEPEST) emit(frames, mark);
  else frames.push({ mark, children: [] });
}

/**
 * Turns the marks above frame `depth`, which never closed, back into text.
 * @param {Frame[]} frames
 * @param {number} depth
 */
function abandon(frames, depth) {
  for (const { mark, children } of frames.splice(depth + 1)) {
    emit(frames, mark);
    for (const child of children) emit(frames, child);
  }
}

/**
 * @param {Frame[]} frames
 * @param {number} depth
 */
function close(frames, depth) {
  abandon(frames, depth);
  return frames.splice(depth)[0].children;
}

/**
 * @param {Frame[]} frames
 * @param {string} run Of one character.
 * @param {string} before
 * @param {string} after
 */
function emphasise(frames, run, before, after) {
  const isInWord = WORD.test(before) && WORD.test(after);
  if (run.length > 3 || (isInWord && run[0] === "_")) return emit(frames, run);
  let rest = run;
  while (rest && before.trim()) {
    const depth = frames.findLastIndex(({ mark }) => mark && rest.startsWith(mark));
    // In `*a **b** c*`, the first pair opens rather than closes.
    if (depth < 0 || (WORD.test(after) && !WORD.test(before))) break;
    const { mark } = frames[depth];
    const tag = mark === "~~" ? "del" : mark.length === 2 ? "strong" : "em";
    emit(frames, { tag, children: close(frames, depth) });
    rest = rest.slice(mark.length);
  }
  if (!after.trim()) return emit(frames, rest);
  for (const mark of [rest.slice(2), rest.slice(0, 2)]) if (mark) open(frames, mark);
}

/**
 * An image becomes a link to it, which loads nothing until it is followed.
 * @param {Frame[]} frames
 * @param {string} text
 * @param {number} at Just after the `]`.
 * @returns {number} Where to go on.
 */
function closeLink(frames, text, at) {
  const depth = frames.findLastIndex(({ mark }) => mark.endsWith("["));
  DESTINATION.lastIndex = at;
  const destination = depth > 0 ? DESTINATION.exec(text) : null;
  if (!destination) {
    if (depth > 0) abandon(frames, depth - 1);
    emit(frames, "]");
    return at;
  }
  const [href, children] = [safeUrl(destination[1]), close(frames, depth)];
  if (children.length === 0) children.push(destination[1]);
  if (href) emit(frames, { tag: "a", href, children });
  else for (const child of children) emit(frames, child);
  return at + destination[0].length;
}

/**
 * @param {Frame[]} frames
 * @param {string} token
 * @returns {number} How much of it was used.
 */
function autolink(frames, token) {
  const isBracketed = token[0] === "<";
  let url = token.replace(/^<|>$/g, "");
  const trailing = url.includes("(") ? ".,;:!?'\"_~" : ".,;:!?'\"_~)";
  while (!isBracketed && trailing.includes(url[url.length - 1])) url = url.slice(0, -1);
  const href = frames.some(({ mark }) => mark.endsWith("[")) ? null : safeUrl(url);
  emit(frames, href ? { tag: "a", href, children: [url] } : url);
  return isBracketed ? token.length : url.length;
}

/**
 * Returns a function that finds the next run of so many backticks, without searching twice.
 * @param {string} text
 * @returns {(length: number, from: number) => number | undefined}
 */
function tickFinder(text) {
  /** @type {number[][]} Where the runs of each length start, last first. */
  const runs = [];
  for (const run of [...text.matchAll(/`+/g)].reverse()) {
    runs[run[0].length] ??= [];
    runs[run[0].length].push(run.index);
  }
  return (length, from) => {
    const later = runs[length] ?? [];
    while ((later.at(-1) ?? from) < from) later.pop();
    return later.at(-1);
  };
}
