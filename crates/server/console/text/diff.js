// Differences between texts: worked out for an edit, and read from a patch.

/**
 * @typedef {{sign: "+" | "-" | " " | "@", text: string, number?: number}} DiffLine
 * @typedef {{path: string, note: string, lines: DiffLine[]}} FileDiff
 */

/** Past this many pairs of lines, an edit is shown as all out and all in. */
const MOST_PAIRS = 250_000;

/**
 * @param {string} before
 * @param {string} after
 * @returns {DiffLine[]}
 */
export function diffLines(before, after) {
  const [old, fresh] = [before, after].map((text) =>
    text ? text.replace(/\n$/, "").split("\n") : [],
  );
  const width = fresh.length + 1;
  const isSmall = old.length * fresh.length <= MOST_PAIRS;
  // How many lines the rest of each text has in common.
  const common = new Uint16Array(isSmall ? (old.length + 1) * width : 0);
  for (let o = old.length - 1; isSmall && o >= 0; o--) {
    for (let f = fresh.length - 1; f >= 0; f--) {
      const at = o * width + f;
      const skipping = Math.max(common[at + width], common[at + 1]);
      common[at] = old[o] === fresh[f] ? common[at + width + 1] + 1 : skipping;
    }
  }
  /** @type {DiffLine[]} */
  const lines = [];
  for (let [o, f] = [0, 0]; o < old.length || f < fresh.length; ) {
    const at = o * width + f;
    if (o < old.length && old[o] === fresh[f]) {
      lines.push({ sign: " ", text: old[o++] });
      f++;
    } else if (o < old.length && (f === fresh.length || !(common[at + width] < common[at + 1]))) {
      lines.push({ sign: "-", text: old[o++] });
    } else {
      lines.push({ sign: "+", text: fresh[f++] });
    }
  }
  return lines;
}

/** @param {string} patch As `git diff` writes it. */
export function parsePatch(patch) {
  /** @type {FileDiff[]} */
  const files = [];
  let number = 0;
  for (const line of patch.split("\n")) {
    const file = files.at(-1);
    if (line.startsWith("diff --git ")) {
      // Both names are the same but for a rename, which gives the new one on a line of its own.
      const names = line.slice(11);
      files.push({
        path: unquote(names.slice((names.length + 1) / 2)).slice(2),
        note: "",
        lines: [],
      });
    } else if (!file || file.note.endsWith("binary")) {
      // Nothing here is for people to read.
    } else if (line.startsWith("@@ ")) {
      number = Number(/\+(\d+)/.exec(line)?.[1]);
      file.lines.push({ sign: "@", text: line });
    } else if (file.lines.length > 0) {
      const [sign, text] = [line[0], line.slice(1)];
      if (sign === "-") file.lines.push({ sign, text });
      else if (sign === "+" || sign === " ") file.lines.push({ sign, text, number: number++ });
    } else {
      readHeader(file, line);
    }
  }
  return files;
}

/**
 * What a patch lacks, which the API puts before its first file.
 * @param {string} patch
 */
export function parseWarnings(patch) {
  const lines = patch.matchAll(/# warning (\w+): ([^\n]*)\n/gy);
  return Array.from(lines, ([, code, message]) => ({ code, message }));
}

/**
 * @param {FileDiff} file
 * @param {string} line
 */
function readHeader(file, line) {
  if (line.startsWith("new file")) file.note = "new";
  if (line.startsWith("deleted file")) file.note = "deleted";
  if (line.startsWith("new mode")) file.note = `mode ${line.slice(-3)}`;
  if (line.startsWith("rename from ")) file.note = `was ${unquote(line.slice(12))}`;
  if (line.startsWith("rename to ")) file.path = unquote(line.slice(10));
  if (/^(GIT binary patch|Binary files )/.test(line)) file.note = `${file.note} binary`.trim();
}

/**
 * Git quotes an unusual name as C would, with its bytes in octal.
 * @param {string} name
 */
function unquote(name) {
  if (!name.startsWith('"')) return name;
  return name.slice(1, -1).replace(/(?:\\[0-7]{3})+|\\(.)/g, (bytes, letter) => {
    if (letter) return "\x07\b\t\n\v\f\r"["abtnvfr".indexOf(letter)] ?? letter;
    const octals = bytes.split("\\").slice(1);
    return new TextDecoder().decode(Uint8Array.from(octals, (octal) => Number.parseInt(octal, 8)));
  });
}
