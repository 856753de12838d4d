// Markup in every place where a model, a tool or a file has a say.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { api, link, openTab, origin, play, press, shown } from "./stage.mjs";

const reached = [];
const elsewhere = createServer((request, response) =>
  response.end(String(reached.push(request.url))),
);
await once(elsewhere.listen(0, "127.0.0.1").unref(), "listening");
const remote = `http://127.0.0.1:${elsewhere.address().port}`;

const markup = `<img src=${remote}/a onerror=alert(1)><script>alert(2)</script><iframe src=${remote}></iframe>`;
const name = "<img src=x onerror=alert(3)>&#?%2e\u202egnp.html";
const text = [
  markup,
  `![beacon](${remote}/b.png) [run](javascript:alert(4)) [data](data:text/html,x) <javascript:alert(5)>`,
  `| ${markup} |\n|---|\n| [x](${remote}/"onmouseover="alert(6)) |`,
  `\`\`\`"><svg onload=alert(7)>\n${markup}\n\`\`\``,
  `${">".repeat(500)} deep ${"wide".repeat(100)}`,
].join("\n\n");
const DOT =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==";
const drawing = `<svg xmlns="http://www.w3.org/2000/svg" onload="alert(8)"><image href="${remote}/c"/></svg>`;
const files = {
  [name]: `${markup}\x1b[31mred\x1b[0m\n`,
  "drawing.png": drawing,
  "dot.png": Buffer.from(DOT, "base64"),
};

const { id, sandbox } = await api("sessions", { title: markup });
for (const [path, content] of Object.entries(files)) {
  await api(
    `sandboxes/${sandbox.id}/files?path=${encodeURIComponent(path)}`,
    Buffer.from(content),
    "PUT",
  );
}
await api(`sandboxes/${sandbox.id}/processes`, { command: `echo '${markup}'; sleep 600` });
await api(`sandboxes/${sandbox.id}/exec`, { command: "mkfifo '<img src=x onerror=alert(9)>'" });
await api(`sessions/${id}/messages`, { text });

await play(async (page) => {
  page.on("dialog", (dialog) => {
    reached.push(dialog.message());
    return dialog.dismiss();
  });
  page.on("request", (request) => {
    if (!request.url().replace("blob:", "").startsWith(`${origin}/`)) reached.push(request.url());
  });
  const assertInert = async () => {
    const live =
      "script, iframe, [onerror], [onload], [onmouseover], img:not(.brand img, .picture img)";
    assert.equal(await page.locator("body").locator(live).count(), 0);
    const targets = await page
      .locator("a[href]")
      .evaluateAll((links) => links.map(({ href }) => href));
    for (const target of targets) assert.match(target, /^(blob:)?http:/);
    assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    assert.deepEqual(reached, []);
  };

  await page.goto(`${link}&session=${id}`);
  await shown(page, ".divider", "Turn 1 done");
  for (const place of [
    "h1",
    ".entry",
    ".user",
    ".markdown p",
    ".markdown th",
    ".fence",
    ".turn-card .gist",
  ]) {
    await shown(page, place, "<script>alert(2)</script>");
  }
  await page.locator("summary", { hasText: "Reasoning" }).click();
  await page.locator(".call summary", { hasText: "cat" }).click();
  await shown(page, ".call .output", "</iframe>red");
  await page.waitForFunction(
    () => document.querySelector(".call .picture img")?.naturalWidth === 1,
  );
  await assertInert();

  await openTab(page, "Processes");
  await shown(page, ".process .output", markup);
  await assertInert();

  const spelledOut = name.replace("\u202e", "\\u{202e}");
  await openTab(page, "Changes");
  await shown(page, ".changes summary", spelledOut);
  await shown(page, ".changes .added", markup);
  await shown(page, ".changes .problem", "onerror=alert(9)");
  await assertInert();

  await openTab(page, "Files");
  await press(page, "drawing.png");
  await shown(page, ".panel", "not an image");
  await press(page, "workspace");
  await press(page, spelledOut);
  await shown(page, ".source", markup);
  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Download")]);
  assert.equal(await readFile(await download.path(), "utf8"), files[name]);
  await page.setViewportSize({ width: 360, height: 700 });
  await assertInert();

  // Should a bug ever try it, the policy is a second wall.
  const probe = await page.context().newPage();
  await probe.goto(origin);
  await assert.rejects(
    probe.evaluate(() => document.body.insertAdjacentHTML("beforeend", "<b>")),
    /TrustedHTML/,
  );
  await assert.rejects(
    probe.evaluate((src) => Object.assign(new Image(), { src }).decode(), remote),
  );
  assert.deepEqual(reached, []);
});
