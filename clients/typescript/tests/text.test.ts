import assert from "node:assert/strict";
import { test } from "node:test";
import type { Update } from "../src/events.js";
import { AnswerText, LiveText } from "../src/text.js";

const delta = (index: number, text: string) => ({ type: "delta", kind: "text", index, text });
const reply = (text: string, unfinished = false) => ({ type: "agent.message", text, unfinished });

const CASES: [name: string, updates: object[], given: string[]][] = [
  ["deltas", [delta(0, "a"), delta(1, "b"), reply("ab")], ["a", "b"]],
  ["no deltas", [reply("ab")], ["ab"]],
  ["a gap", [delta(0, "a"), delta(2, "c"), delta(3, "d"), reply("abcd")], ["a", "bcd"]],
  ["a missed start", [delta(1, "b"), reply("ab")], ["ab"]],
  ["a like retry", [delta(0, "ab"), delta(0, "a"), delta(1, "bc"), reply("abc")], ["ab", "c"]],
  [
    "another retry",
    [delta(0, "ab"), delta(0, "x"), delta(1, "yz"), reply("xyz")],
    ["ab", "\n\nx", "yz"],
  ],
  ["an unseen retry", [delta(0, "ab"), reply("xy")], ["ab", "\n\nxy"]],
  ["joined blocks", [delta(0, "a"), delta(1, "b"), reply("a\n\nb")], ["a", "b"]],
  ["two replies", [reply("a"), reply(""), delta(0, "b"), reply("b")], ["a", "\n\nb"]],
  ["a continued reply", [reply("a", true), delta(0, "b"), reply("b")], ["a", "b"]],
];

for (const [name, updates, given] of CASES) {
  test(`live text with ${name}`, () => {
    const text = new LiveText();
    assert.deepEqual(updates.map((update) => text.add(update as Update)).filter(Boolean), given);
  });
}

test("the answer is the last reply that is not blank, with what it continues", () => {
  const answer = new AnswerText();
  for (const it of [reply("Looking."), reply("It is ", true), reply("17."), reply("")])
    answer.add(it);
  assert.equal(answer.text, "It is 17.");
});
