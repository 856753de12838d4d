// One turn on the timeline: its lanes, and its steps one by one.

import { h, keyed } from "../dom.js";
import { covered } from "../session/spans.js";
import { duration } from "../text/figures.js";
import { oneLine } from "../text/plain.js";
import { fold } from "../views/fold.js";
import { chart, lane, sandboxLane } from "./chart.js";

/** @import {Span, Turn} from "../session/spans.js" */

const MOST_STEPS = 24;

export function turnCard() {
  const [lanes, steps] = [h("div"), h("div", "steps")];
  const [showLanes, showSteps] = [keyed(lanes), keyed(steps)];
  const details = fold({}, "Step by step", () => steps);
  let wasNewest = false;

  /**
   * @param {Turn} turn
   * @param {Span[] | null} states The sandbox's.
   * @param {boolean} isNewest
   */
  const show = (turn, states, isNewest) => {
    const key = [turn.from, turn.to, turn.ending];
    const sandbox = states && sandboxLane(states, turn);
    if (isNewest !== wasNewest) details.open = wasNewest = isNewest;
    showLanes(key, () => summary(turn, sandbox));
    showSteps(key, () => {
      const all = [...turn.model, ...turn.tools, ...turn.waits];
      details.hidden = all.length < 2;
      const longest = all.sort((a, b) => b.to - b.from - (a.to - a.from)).slice(0, MOST_STEPS);
      const rows = longest
        .sort((a, b) => a.from - b.from)
        .map((span) => lane(oneLine(span.label, 40), [span]));
      const note = `The ${MOST_STEPS} longest of ${all.length}.`;
      return [
        chart(turn, rows, sandbox?.running ?? []),
        all.length > MOST_STEPS && h("p", "verdict", note),
      ];
    });
  };
  return { node: h("section", "turn-card", lanes, details), show };
}

/**
 * @param {Turn} turn
 * @param {ReturnType<typeof sandboxLane> | null} sandbox
 */
function summary(turn, sandbox) {
  const lanes = [lane("Model", turn.model), lane("Tools", turn.tools)];
  if (turn.waits.length > 0) lanes.push(lane("Waiting", turn.waits));
  if (sandbox) lanes.push(sandbox);
  const ending = turn.ending === "done" ? "" : `${turn.ending ?? "so far"} `;
  const heading = h(
    "header",
    {},
    h("h3", {}, `Turn ${turn.number}`),
    h("span", "gist", turn.isCut ? "Its start is not loaded" : oneLine(turn.prompt)),
    h("span", "total", h("span", "muted", ending), duration(turn.to - turn.from)),
  );
  const starts = sandbox?.spans.filter(({ kind }) => kind === "starting") ?? [];
  const times = starts.length === 1 ? "its start" : `${starts.length} starts`;
  const verdict = sandbox && [
    "Sandbox not running for ",
    h("strong", {}, sandbox.share),
    turn.isCut ? " of this part" : " of this turn",
    starts.length > 0 && ` · ${times} took ${duration(covered(starts))}`,
  ];
  return [
    heading,
    chart(turn, lanes, sandbox?.running ?? []),
    verdict && h("p", "verdict", verdict),
  ];
}
