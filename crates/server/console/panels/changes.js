// What has changed in the workspace since the session began.

import { request } from "../api/client.js";
import { fill, h } from "../dom.js";
import { parsePatch, parseWarnings } from "../text/diff.js";
import { plural } from "../text/figures.js";
import { oneLine, visible } from "../text/plain.js";
import { diffFigures, diffView } from "../views/code.js";
import { button, download } from "../views/controls.js";
import { fold } from "../views/fold.js";
import { load, notice, worded } from "../views/notices.js";
import { whenAwake } from "./awake.js";

/** @import {Feed} from "../session/feed.js" */

const MOST_FILES = 500;
/** Files start unfolded until so many lines are on the page. */
const UNFOLDED_LINES = 1500;

/**
 * @param {Feed} feed
 * @param {AbortSignal} signal
 */
export function changesPanel(feed, signal) {
  return whenAwake(feed, signal, "the changes", () => {
    const [total, place] = [h("div", "crumbs"), h("div", "changes")];
    const path = `${feed.path}/diff`;
    const compare = async () => {
      const patch = await (await request(`${path}?warn_ignored=true`, { signal })).text();
      const files = parsePatch(patch);
      const warnings = parseWarnings(patch).map(({ code, message }) =>
        h("p", code === "ignored_files" ? "muted" : "problem", worded(visible(message))),
      );
      const all = files.flatMap(({ lines }) => lines);
      fill(total, h("strong", {}, `${plural(files.length, "file")} changed`), diffFigures(all));
      if (files.length === 0 && warnings.length === 0)
        return notice("Nothing has changed", "The workspace is as it was at the start.");
      let budget = UNFOLDED_LINES;
      const shown = files.slice(0, MOST_FILES).map(({ path, note, lines }) => {
        const isOpen = lines.length > 0 && lines.length <= budget && note !== "deleted";
        if (isOpen) budget -= lines.length;
        const summary = [
          h("span", "subject", oneLine(path)),
          h("span", "muted", oneLine(note)),
          diffFigures(lines),
        ];
        return fold({ isOpen }, summary, () =>
          lines.length > 0 ? diffView(lines) : h("p", "more", "No lines to show."),
        );
      });
      const rest = files.length - shown.length;
      const more = rest > 0 && h("p", "muted", `The patch has ${plural(rest, "more file")}.`);
      return [...warnings, ...shown, more];
    };
    const refresh = () => load(place, "the changes", signal, compare);
    refresh();
    const save = button("Patch", () => download(path, `${feed.info.id}.patch`), {
      icon: "download",
    });
    const again = button("Refresh", refresh, { icon: "refresh", iconOnly: true });
    return h("div", {}, h("div", "bar", total, save, again), place);
  });
}
