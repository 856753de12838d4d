import assert from "node:assert/strict";
import { test } from "node:test";
import { BlockStream, parseBlocks } from "../../console/text/blocks.js";
import { parseInline } from "../../console/text/inline.js";

const inline = (items) =>
  items
    .map((item) =>
      item.tag ? `${item.tag}${item.href ? `=${item.href}` : ""}{${inline(item.children)}}` : item,
    )
    .join("");

function outline(blocks) {
  const parts = blocks.map((block) => {
    const { kind, content, text, blocks, items, rows } = block;
    if (kind === "paragraph") return inline(content);
    if (kind === "heading") return `h${block.level}{${inline(content)}}`;
    if (kind === "code") return `pre{${text}}`;
    if (kind === "quote") return `quote{${outline(blocks)}}`;
    if (kind === "list") return `${block.start ?? "ul"}{${items.map(outline).join(";")}}`;
    if (kind === "table") return `${block.aligns}{${rows.map((row) => row.map(inline)).join(";")}}`;
    return kind;
  });
  return parts.join("|");
}

const BLOCKS = [
  ["# One\ntext\nmore\n\n---\n#hashtag", "h1{One}|text\nmore|rule|#hashtag"],
  ["- a\n  - b\n\n  c\n- d\n\n3. e\n4. f", "ul{a|ul{b}|c;d}|3{e;f}"],
  ["1. a\n  - b\n2. c\n   ```\n   x\n\n   y\n   ```", "1{a|ul{b};c|pre{x\n\ny}}"],
  ["> a\n> > b\n\nc", "quote{a|quote{b}}|c"],
  ["````md\n```\n# no\n```\n````\nafter", "pre{```\n# no\n```}|after"],
  [
    "intro\n| a | b |\n|:-:|--:|\n| `x\\|y` | **z** |",
    "intro|center,right{a,b;code{x|y},strong{z}}",
  ],
  ["a | b\nnot a table", "a | b\nnot a table"],
  ["a\r\n\r\n- b\r\n\t- c\r\n", "a|ul{b|ul{c}}"],
  ["```\nnever closed", "pre{never closed}"],
];

test("blocks are read as models write them", () => {
  for (const [text, wanted] of BLOCKS) {
    const { settled, open } = new BlockStream().read(text);
    assert.equal(outline([...settled, ...open]), wanted);
  }
});

test("emphasis, code and links are read, and marks that are neither stay", () => {
  for (const [text, wanted] of [
    ["*a **b** c* ~~d~~ ***e***", "em{a strong{b} c} del{d} em{strong{e}}"],
    ["**Note:** and **`x`**, __init__", "strong{Note:} and strong{code{x}}, strong{init}"],
    ["**a *b*** **c *d* e**", "strong{a em{b}} strong{c em{d} e}"],
    ["snake_case_name, 2 * 3 * 4, *open, \\*no\\*", "snake_case_name, 2 * 3 * 4, *open, *no*"],
    ["`*a*` ``b ` c`` `open", "code{*a*} code{b ` c} `open"],
    ['[*a*](http://x.test/a_(b) "t") c[0]', "a=http://x.test/a_(b){em{a}} c[0]"],
    ["(see http://x.test/a_b_c).", "(see a=http://x.test/a_b_c{http://x.test/a_b_c})."],
    ["[http://x.test](http://y.test)", "a=http://y.test/{http://x.test}"],
  ]) {
    assert.equal(inline(parseInline(text)), wanted);
  }
});

test("markup stays text, an image is only a link, and a link opens only the web or mail", () => {
  for (const [text, wanted] of [
    ["<b onclick=x>a</b> &lt;", "<b onclick=x>a</b> &lt;"],
    ["![a](https://x.test/a.png)", "a=https://x.test/a.png{a}"],
    ["[a](javascript:x()) [b](JaVaScRiPt:x) [c](data:,x) [d](//x.test) [e](#token=x)", "a b c d e"],
  ]) {
    assert.equal(inline(parseInline(text)), wanted);
  }
});

test("a text reads alike however it is cut into pieces, and settled blocks are given once", () => {
  const pieces = [
    "a",
    " ",
    "\n",
    "\n",
    "\n\n",
    "- ",
    "1. ",
    "  ",
    "> ",
    "```",
    "|",
    "|-|",
    "#",
    "-",
    "*",
  ];
  let seed = 7;
  const random = (below) => {
    seed = (seed * 48271) % 2147483647;
    return seed % below;
  };
  const noise = () => Array.from({ length: 30 }, () => pieces[random(pieces.length)]).join("");
  for (const text of [...BLOCKS.map(([text]) => text), ...Array.from({ length: 300 }, noise)]) {
    const [stream, kept] = [new BlockStream(), []];
    for (let end = 1; end <= text.length; end++)
      kept.push(...stream.read(text.slice(0, end)).settled);
    const [last, once] = [stream.read(text), new BlockStream().read(text)];
    const whole = outline([...once.settled, ...once.open]);
    assert.equal(outline([...kept, ...last.settled, ...last.open]), whole, JSON.stringify(text));
  }
});

test("the longest text of any one trick is read without deep nesting", () => {
  const depth = (value) =>
    typeof value === "object" && value
      ? 1 + Object.values(value).reduce((most, inner) => Math.max(most, depth(inner)), 0)
      : 0;
  for (const trick of [
    ">",
    "- ",
    "*a ",
    "**a _",
    "[",
    "[a](",
    "[[a](b",
    "` `` ",
    "|",
    " ",
    "~",
    "http://",
  ]) {
    const text = `${trick.repeat(2e5 / trick.length)}x`;
    assert(depth(parseBlocks([text, text.slice(0, 9)])) < 60, trick);
  }
});
