// Markdown's blocks. There is no raw HTML. Each line is read once for each level that it is nested in.

import { parseInline } from "./inline.js";

/** @import {Inline} from "./inline.js" */

/**
 * @typedef {{line: number} & (
 *   | {kind: "paragraph", content: Inline[]}
 *   | {kind: "heading", level: number, content: Inline[]}
 *   | {kind: "code", language: string, text: string}
 *   | {kind: "quote", blocks: Block[]}
 *   | {kind: "list", start: number | null, items: Block[][]}
 *   | {kind: "table", aligns: string[], rows: Inline[][][]}
 *   | {kind: "rule"}
 * )} Block `line` is where it starts.
 * @typedef {[Block, number] | null} Parsed A block, and the line after it.
 * @typedef {(lines: string[], line: number, depth: number) => Parsed} Parser
 */

const DEEPEST = 8;
const FENCE = /^( {0,12})(`{3,}(?!`)|~{3,}(?!~))([^`]*)$/;
const HEADING = /^ {0,3}(#{1,6}) (.*)$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,12})(?:[-*+]|(\d{1,9})[.)]) {1,4}/;

/**
 * @param {string[]} lines
 * @param {number} [depth]
 */
export function parseBlocks(lines, depth = 0) {
  /** @type {Block[]} */
  const blocks = [];
  for (let line = 0; line < lines.length; ) {
    let parsed = null;
    if (lines[line].trim()) for (const parse of PARSERS) parsed ??= parse(lines, line, depth);
    if (parsed) blocks.push(parsed[0]);
    line = parsed?.[1] ?? line + 1;
  }
  return blocks;
}

/** @type {Parser} */
function code(lines, line) {
  const [, indent, fence, language] = FENCE.exec(lines[line]) ?? [];
  if (!fence) return null;
  const closes = (/** @type {string} */ text) => text.startsWith(fence) && /^[`~]+$/.test(text);
  const end = until(lines, line + 1, (text) => closes(text.trim()));
  const body = lines.slice(line + 1, end).map((text) => outdent(text, indent.length));
  return [{ kind: "code", line, language: language.trim(), text: body.join("\n") }, end + 1];
}

/** @type {Parser} */
function heading(lines, line) {
  const [, marks, text] = HEADING.exec(lines[line]) ?? [];
  if (!marks) return null;
  return [{ kind: "heading", line, level: marks.length, content: parseInline(text) }, line + 1];
}

/** @type {Parser} */
function rule(lines, line) {
  return isRule(lines[line]) ? [{ kind: "rule", line }, line + 1] : null;
}

/** @type {Parser} */
function quote(lines, line, depth) {
  if (depth >= DEEPEST || !QUOTE.test(lines[line])) return null;
  const end = until(lines, line, (text) => !QUOTE.test(text));
  const inner = lines.slice(line, end).map((text) => text.replace(QUOTE, ""));
  return [{ kind: "quote", line, blocks: parseBlocks(inner, depth + 1) }, end];
}

/** @type {Parser} */
function list(lines, line, depth) {
  const first = ITEM.exec(lines[line]);
  if (depth >= DEEPEST || !first) return null;
  const items = [];
  let end = line;
  for (let item = ITEM.exec(lines[end]); item; item = ITEM.exec(lines[end] ?? "")) {
    if (Boolean(item[2]) !== Boolean(first[2]) || isRule(lines[end])) break;
    const [width, inside] = [item[0].length, " ".repeat(item[1].length + 2)];
    const from = end;
    end = until(lines, from + 1, (text) => Boolean(text.trim()) && !text.startsWith(inside));
    const rest = lines.slice(from + 1, end).map((text) => outdent(text, width));
    items.push(parseBlocks([lines[from].slice(width), ...rest], depth + 1));
  }
  return [{ kind: "list", line, start: first[2] ? Number(first[2]) : null, items }, end];
}

/** @type {Parser} */
function table(lines, line) {
  if (!startsTable(lines, line)) return null;
  const aligns = cells(lines[line + 1]).map((cell) => {
    return cell.endsWith(":") ? (cell.startsWith(":") ? "center" : "right") : "left";
  });
  const end = until(lines, line + 2, (text) => !text.includes("|"));
  // Short rows are not padded: a wide heading over many of them would be quadratic.
  const rows = [lines[line], ...lines.slice(line + 2, end)].map((row) =>
    cells(row).map(parseInline),
  );
  return [{ kind: "table", line, aligns, rows }, end];
}

/** @type {Parser} */
function paragraph(lines, line) {
  const end = until(lines, line + 1, (text, at) => {
    const startsBlock = [FENCE, HEADING, QUOTE, ITEM].some((start) => start.test(text));
    return !text.trim() || startsBlock || isRule(text) || startsTable(lines, at);
  });
  const text = lines.slice(line, end).map((part) => part.trim());
  return [{ kind: "paragraph", line, content: parseInline(text.join("\n")) }, end];
}

const PARSERS = [code, heading, rule, quote, list, table, paragraph];

/** @param {string} text */
function isRule(text) {
  return /^(-{3,}|\*{3,}|_{3,})$/.test(text.replaceAll(" ", ""));
}

/**
 * @param {string[]} lines
 * @param {number} line
 */
function startsTable(lines, line) {
  const isDivided = lines[line].includes("|") && lines[line + 1]?.includes("|");
  return isDivided && cells(lines[line + 1]).every((cell) => /^:?-+:?$/.test(cell));
}

/** @param {string} row */
function cells(row) {
  const inner = row.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/**
 * @param {string} text
 * @param {number} most
 */
function outdent(text, most) {
  return text.slice(Math.min(most, text.length - text.trimStart().length));
}

/**
 * The first line from `from` on that `ends` accepts, or else the number of lines.
 * @param {string[]} lines
 * @param {number} from
 * @param {(text: string, line: number) => boolean} ends
 */
function until(lines, from, ends) {
  let line = from;
  while (line < lines.length && !ends(lines[line], line)) line++;
  return line;
}

/** Parses a text that only grows. What has settled is not read again. */
export class BlockStream {
  #offset = 0;

  /**
   * @param {string} text All of it so far.
   * @returns {{settled: Block[], open: Block[]}} Blocks that are newly final, and those after them.
   */
  read(text) {
    const lines = text.slice(this.#offset).split("\n");
    const blocks = parseBlocks(lines.map((line) => line.replace(/\r$/, "").replace(/^\t/, "    ")));
    // An unfinished last line may yet join the block before it, or make a table of the line before.
    const open = blocks.splice(-2);
    for (const line of lines.slice(0, open[0]?.line ?? 0)) this.#offset += line.length + 1;
    return { settled: blocks, open };
  }
}
