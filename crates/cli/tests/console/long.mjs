// A session of over 10,000 events.

import assert from "node:assert/strict";
import { api, link, play, press, shown } from "./stage.mjs";

const [{ id, last_seq }] = (await api("sessions")).data;
assert(last_seq > 10_000);

await play(async (page) => {
  let asked = 0;
  page.on("request", (request) => {
    const query = new URL(request.url()).searchParams;
    if (query.has("before")) asked += Number(query.get("limit"));
    if (query.has("after")) assert(Number(query.get("after")) > 10_000);
  });
  const isEndInView = () => {
    const { top, bottom } = document.querySelector(".divider")?.getBoundingClientRect() ?? {};
    return top > 0 && bottom < innerHeight;
  };
  await page.goto(`${link}&session=${id}`);
  await shown(page, ".agent", "The very end.");
  await page.waitForFunction(() => document.querySelector(".scroller").scrollTop > 600);
  await page.waitForFunction(isEndInView);
  assert(asked <= 400, `${asked} events were asked for`);

  // Back through several pages. Whatever comes or goes, the row in view moves only by the scroll.
  const seen = await page.locator(".scroller").evaluate(async (scroller) => {
    const frame = () => new Promise(requestAnimationFrame);
    const seen = { calls: new Set(), mostElements: 0, mostSlip: 0 };
    while (seen.calls.size < 600) {
      const rows = [...scroller.querySelectorAll(".call")];
      const row = rows.find((row) => row.getBoundingClientRect().top > 100);
      const [top, step] = [row.getBoundingClientRect().top, Math.min(600, scroller.scrollTop)];
      scroller.scrollTop -= step;
      await frame().then(frame);
      seen.mostSlip = Math.max(
        seen.mostSlip,
        Math.abs(row.getBoundingClientRect().top - top - step),
      );
      seen.mostElements = Math.max(seen.mostElements, scroller.querySelectorAll("*").length);
      for (const { dataset } of rows) seen.calls.add(dataset.call);
    }
    return { ...seen, calls: [...seen.calls] };
  });
  assert(seen.mostElements < 2000, `${seen.mostElements} elements`);
  assert(seen.mostSlip < 2, `a row slipped by ${seen.mostSlip} pixels`);
  assert(asked < 2500, `${asked} events were asked for`);
  assert.equal(await page.getByText("The very end.").count(), 0);

  await press(page, "Latest");
  await page.waitForFunction(isEndInView);
});
