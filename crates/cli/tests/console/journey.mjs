// A user's whole way through the console, across a `kill -9` of the backend.

import assert from "node:assert/strict";
import {
  api,
  cue,
  eventsUntil,
  expectRows,
  link,
  openTab,
  origin,
  play,
  press,
  shown,
  token,
} from "./stage.mjs";

await play(async (page) => {
  const say = async (text, key = "Enter") => {
    await page.locator(".composer:not([aria-busy])").waitFor();
    await page.locator(".composer textarea").fill(text);
    await page.keyboard.press(key);
  };
  const ended = (words) => shown(page, ".divider", words);

  // Signing in.
  await page.goto(`${origin}/#token=wrong`);
  await shown(page, ".problem", "not this server's token");
  await page.goto(link);
  await shown(page, ".sidebar", "No sessions yet");
  const devtools = await page.context().newCDPSession(page);
  const { entries } = await devtools.send("Page.getNavigationHistory");
  assert(!entries.some(({ url }) => url.includes(token)), "the token is in the history");

  // A new session. The form tells of a mistake, and keeps what was typed.
  await page.getByLabel("Agent").selectOption("careful");
  await page.getByLabel("Model").fill("nobody/nothing");
  await press(page, "Start session");
  await shown(page, ".problem", "nobody");
  await page.getByLabel("Model").fill("");
  const streaming = page.waitForResponse((response) => response.url().includes("events?after="));
  await press(page, "Start session");
  await shown(page, ".conversation", "Nothing has been said");
  const session = page.url().split("/").pop();

  // The reply streams and is held midway, and a steer waits for the next model call.
  await streaming;
  await say("Make a page");
  await shown(page, ".draft .markdown", "Plan");
  await shown(page, ".entry", "Running");
  await say("Make it blue");
  await shown(page, ".pending", "Make it blue");
  assert.equal(await page.locator(".agent").count(), 0);
  await cue("finish the reply");
  await shown(page, ".agent strong", "the end");

  // The edit is a diff, and the server needs an approval.
  await shown(page, ".call .removed", "red");
  await shown(page, ".call[data-stage=waiting] dd", "http.server 8000");
  await shown(page, ".entry", "Needs you");
  assert.equal(await page.locator(".pending").count(), 0);
  await press(page, "Approve");
  await ended("Turn 1 done");
  for (const span of ["model", "tool", "wait", "none", "starting", "awake"]) {
    await page.locator(`.turn-card .span.${span}`).first().waitFor();
  }

  // The port is another origin, which gets neither the token nor a handle on the console.
  await openTab(page, "Processes");
  await shown(page, ".process .output", "Serving HTTP");
  const [preview] = await Promise.all([
    page.context().waitForEvent("page"),
    page.locator(".ports a").click(),
  ]);
  await shown(preview, "h1", "blue");
  assert.notEqual(new URL(preview.url()).origin, origin);
  assert.deepEqual(await preview.evaluate(() => [window.opener, localStorage.length]), [null, 0]);
  await preview.close();
  await shown(page, ".process .output", "GET / ");
  await press(page.locator(".process"), "Stop");
  await shown(page, ".process", "Exit code");
  await shown(page, ".aside", "exited with code");
  await openTab(page, "Changes");
  await shown(page, ".changes .added", "<h1>blue</h1>");

  // The backend dies in mid-command. The turn ends while the page is still kept away.
  await say("Build it");
  await shown(page, ".call .output.live", "waiting");
  await cue("kill -9");
  await shown(page, ".offline", "Reconnecting");
  await page.route("**/v1/**", (route) => route.abort());
  await cue("restart");
  const { sandbox } = await api(`sessions/${session}`);
  await api(`sandboxes/${sandbox.id}/files?path=go`, Buffer.from("now"), "PUT");
  const events = await eventsUntil(
    session,
    ({ type, turn }) => type === "turn.ended" && turn === 2,
  );
  assert.equal(await page.getByText("Built once.").count(), 0);
  await page.unroute("**/v1/**");
  await expectRows(page, events);
  await page.locator(".offline:empty").waitFor({ state: "attached" });

  // Cancelling, with a message queued; then a subagent's call is denied where it is nested.
  await say("Hang");
  await shown(page, ".call[data-stage=running]", "sleep 600");
  await say("Delegate", "Alt+Enter");
  await shown(page, ".pending", "Queued");
  await press(page.locator(".composer"), "Stop");
  await ended("Turn 3 cancelled");
  await page.locator(".nested").getByLabel("Reason").fill("Too risky");
  await press(page.locator(".nested"), "Deny");
  await shown(page, ".nested .agent", "Too risky");
  await ended("Turn 4 done");

  // A fork has the conversation, and deleting it leaves the original.
  await shown(page, ".session-header", "Idle");
  await press(page, "Fork");
  await page.waitForURL((url) => !url.hash.includes(session));
  await page.locator(".entry").nth(1).waitFor();
  await ended("Turn 4 done");
  await press(page, "More actions");
  await press(page, "Delete…");
  await press(page, "Delete");
  await page.locator(".entry").nth(1).waitFor({ state: "detached" });
  assert.equal((await api("sessions?roots_only=true")).data[0].id, session);

  // Asking for every call overrides what the agent allows, but not what it denies.
  await shown(page, "h1", "New session");
  await page.getByLabel("Agent").selectOption("lax");
  await page.getByLabel("Approvals").selectOption("ask");
  await press(page, "Start session");
  await shown(page, ".conversation", "Nothing has been said");
  const { approval } = await api(`sessions/${page.url().split("/").pop()}/agent`);
  assert.deepEqual(approval, { "*": "ask", shell: "ask", files: "deny" });

  // Signing out holds for every tab.
  const other = await page.context().newPage();
  await other.goto(origin);
  await press(other, "Sign out");
  await shown(page, "h1", "Sign in");
});
