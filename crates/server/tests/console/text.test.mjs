import assert from "node:assert/strict";
import { test } from "node:test";
import { sseParser } from "../../console/api/sse.js";
import { diffLines, parsePatch, parseWarnings } from "../../console/text/diff.js";
import { cost, duration, percent } from "../../console/text/figures.js";
import { oneLine, printed } from "../../console/text/plain.js";

const signed = (lines) => lines.map(({ sign, text }) => sign + text);

test("an edit shows only the lines that differ as changed", () => {
  assert.deepEqual(signed(diffLines("a\nb\nc\nd", "a\nx\nc\nd\ne")), [
    " a",
    "-b",
    "+x",
    " c",
    " d",
    "+e",
  ]);
  assert.deepEqual(signed(diffLines("", "a\n")), ["+a"]);
  assert.equal(diffLines("a\n".repeat(50_000), "b\n".repeat(50_000)).length, 100_000);
});

test("a patch gives each file's real name, and no line of content passes for a header", () => {
  const files = parsePatch(
    [
      "diff --git a/a b/c b/a b/c\n--- a/a b/c\n+++ b/a b/c\n@@ -7,2 +7,2 @@\n same\n--- old\n+diff --git a/x b/x",
      'diff --git "a/caf\\303\\251\\n" "b/caf\\303\\251\\n"\nnew file mode 100644\nGIT binary patch\n+cmZ',
      "diff --git a/old b/much newer\nrename from old\nrename to much newer\n",
    ].join("\n"),
  );
  const names = files.map(({ path, note }) => `${path}: ${note}`);
  assert.deepEqual(names, ["a b/c: ", "café\n: new binary", "much newer: was old"]);
  assert.deepEqual(signed(files[0].lines.slice(1)), [" same", "--- old", "+diff --git a/x b/x"]);
  assert.deepEqual([files[0].lines[3].number, files[1].lines], [8, []]);
});

test("output loses its escapes, and a command cannot hide a part of itself", () => {
  assert.equal(
    printed("\x1b]0;title\x07\x1b[1;31mred\x1b[0m\r\n1%\r99%\n\x1bc"),
    "red\n99%\n\\u{1b}c",
  );
  assert.equal(oneLine("ls\u202e\r\nrm"), "ls\\u{202e}\\u{d} ↵ rm");
});

test("figures round without misleading", () => {
  const times = [0.2, 999.7, 9960, 59_700, 61_000, 3_599_900, 90_000_000];
  assert.deepEqual(times.map(duration), [
    "<1 ms",
    "1 s",
    "10 s",
    "1 min",
    "1 min 1 s",
    "1 h",
    "1 d 1 h",
  ]);
  assert.deepEqual([0, 0.001, 0.999, 1].map(percent), ["0%", "1%", "99%", "100%"]);
  assert.deepEqual([null, 0, 0.0002, 12.3].map(cost), ["unpriced", "$0.00", "<$0.001", "$12.30"]);
});

test("a stream's events come whole wherever it is cut", () => {
  const text = ': \n\nid: 1\ndata: {"a":"data: x"}\n\ndata: 2\r\n\r\n';
  for (let cut = 0; cut <= text.length; cut++) {
    const parse = sseParser();
    assert.deepEqual(
      [...parse(text.slice(0, cut)), ...parse(text.slice(cut))],
      [{ a: "data: x" }, 2],
    );
  }
});

test("only the lines before a patch's first file are warnings", () => {
  const patch =
    "# warning other_work: It lacks `side`.\ndiff --git a/a b/a\n@@ -0,0 +1 @@\n+# warning x: y\n";
  assert.deepEqual(parseWarnings(patch), [{ code: "other_work", message: "It lacks `side`." }]);
  assert.equal(parsePatch(patch).length, 1);
});
