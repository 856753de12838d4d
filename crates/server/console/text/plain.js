// Makes hostile text honest on the screen.

/** Controls but for tab and newline, and the marks that reorder or hide text. */
const UNSEEN =
  /[^\P{Cc}\t\n]|[\u061c\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\u{e0000}-\u{e007f}]/gu;
// biome-ignore lint/suspicious/noControlCharactersInRegex: these are what it looks for
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([0-Z])/g;

/**
 * Spells out what would be invisible, so that a command or a name cannot look like another.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(UNSEEN, (unseen) => `\\u{${unseen.codePointAt(0)?.toString(16)}}`);
}

/**
 * @param {string} text
 * @param {number} [most]
 */
export function oneLine(text, most = 300) {
  return visible(text.slice(0, most)).replace(/\n/g, " ↵ ") + (text.length > most ? "…" : "");
}

/**
 * A program's output without its colours, and with only the last state of each progress bar.
 * @param {string} text
 */
export function printed(text) {
  const lines = text.replace(ESCAPES, "").split("\n");
  return visible(lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n"));
}

/**
 * The URL, if following it can only open a web page or a mail program.
 * @param {string} text
 */
export function safeUrl(text) {
  return /^(https?:\/\/|mailto:)/i.test(text) && URL.canParse(text) ? new URL(text).href : null;
}
