// Opens the console on a long session, scrolls back to its start, and prints the figures as JSON.

import { createRequire } from "node:module";

const require = createRequire(import.meta.url);
const { chromium } = require(`${process.env.OUTBOARD_TEST_NODE_MODULES}/playwright-core`);
const [origin, token] = process.argv.slice(2);

/** @param {string} path */
async function api(path) {
  const headers = { authorization: `Bearer ${token}` };
  return (await fetch(`${origin}/v1/${path}`, { headers })).json();
}

/**
 * @param {number[]} samples
 * @param {number} share
 */
function quantile(samples, share) {
  return samples.toSorted((a, b) => a - b)[Math.floor(samples.length * share)];
}

/** In the page: the time from the start of navigation to the frame after the last row is there. */
async function timeToOpen() {
  while (!document.querySelector(".divider")) await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  return performance.now();
}

/** In the page: scrolls as in a fast flick, 150 pixels a frame, until the first message shows. */
async function scrollBack() {
  const scroller = document.querySelector(".scroller");
  const frames = [];
  let [last, elements] = [await new Promise(requestAnimationFrame), 0];
  while (!scroller.querySelector(".user")) {
    scroller.scrollTop -= 150;
    const now = await new Promise(requestAnimationFrame);
    frames.push(now - last);
    last = now;
    elements = Math.max(elements, document.getElementsByTagName("*").length);
  }
  return { frames, elements };
}

const [short, long] = (await api("sessions")).data;
let events = 0;
for (let after = 0; after !== null; ) {
  const { data, next } = await api(`sessions/${long.id}/events?after=${after}`);
  [events, after] = [events + data.length, next];
}

const browser = await chromium.launch({ executablePath: process.env.OUTBOARD_TEST_CHROMIUM });
try {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  let loaded = 0;
  page.on("request", (request) => {
    const query = new URL(request.url()).searchParams;
    if (query.has("before")) loaded += Number(query.get("limit"));
  });
  const times = [[], []];
  for (let round = 0; round < 14; round++) {
    await page.goto("about:blank");
    loaded = 0;
    const link = `${origin}/#token=${token}&session=${[short, long][round % 2].id}`;
    await page.goto(link, { waitUntil: "commit" });
    times[round % 2].push(await page.evaluate(timeToOpen));
  }
  const [open_short_ms, open_ms] = times.map((samples) => quantile(samples, 0.5));
  const opening = { events, loaded, open_ms, open_short_ms };
  const { frames, elements } = await page.evaluate(scrollBack);
  const [frame_ms, slow_frame_ms] = [0.5, 0.99].map((share) => quantile(frames, share));
  console.log(JSON.stringify({ ...opening, frame_ms, slow_frame_ms, elements }));
} finally {
  await browser.close();
}
