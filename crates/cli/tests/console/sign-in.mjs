// The link that `serve` prints signs in one browser, once.

import assert from "node:assert/strict";
import { link, play, press, shown } from "./stage.mjs";

await play(async (page) => {
  const open = async (url) => {
    await page.goto("about:blank");
    await page.goto(url);
  };
  await open(`${link}0`);
  await shown(page, ".problem", "Paste the token");
  await open(link);
  await shown(page, ".sidebar", "No sessions yet");
  assert(!page.url().includes("code="));

  // A link that has been used signs nobody out, and nobody in.
  await open(link);
  await shown(page, ".sidebar", "No sessions yet");
  await press(page, "Sign out");
  await open(link);
  await shown(page, ".problem", "has been used");
});
