// The list of sessions.

import { serverNow, setToken } from "../api/client.js";
import { arrange, h, keyed, watch } from "../dom.js";
import { currentPlace, sessionLink } from "../route.js";
import { age, cost } from "../text/figures.js";
import { brand, sandboxBadge, statusBadge, titleOf } from "./badges.js";
import { button } from "./controls.js";
import { icon } from "./icons.js";
import { describe, loading, notice } from "./notices.js";
import { switchTheme } from "./theme.js";

/** @import {Session} from "../api/types.js" */
/** @import {SessionList} from "../session/list.js" */

const REASONS = {
  "": "Any last turn",
  error: "Last turn failed",
  limit: "Last turn reached a limit",
  cancelled: "Last turn was cancelled",
  done: "Last turn is done",
};

/**
 * @param {SessionList} list
 * @param {AbortSignal} signal
 */
export function sidebar(list, signal) {
  const filter = h("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter sessions",
  });
  const reasons = Object.entries(REASONS).map(([reason, name]) => new Option(name, reason));
  const lastTurn = h("select", { "aria-label": "Last turn" }, reasons);
  lastTurn.onchange = () => list.keepOnly(lastTurn.value);
  const [links, after] = [h("div"), h("div", "list-end")];
  const showAfter = keyed(after);
  /** @type {Map<string, ReturnType<typeof entry>>} */
  let entries = new Map();

  const draw = () => {
    const words = filter.value.trim().toLowerCase();
    const matching = (list.sessions ?? []).filter((session) => {
      const { model, status, id } = session;
      return [titleOf(session), model, status, id].join(" ").toLowerCase().includes(words);
    });
    entries = new Map(matching.map(({ id }) => [id, entries.get(id) ?? entry(id)]));
    for (const session of matching) entries.get(session.id)?.show(session);
    arrange(
      links,
      [...entries.values()].map(({ node }) => node),
    );
    const { sessions, error, canShowMore } = list;
    const isFiltered = Boolean(words || list.lastTurn);
    showAfter([!sessions, !error, !matching.length, isFiltered, canShowMore], () => {
      if (list.error) return notice("Could not list sessions", describe(list.error));
      if (!list.sessions) return loading("sessions");
      const none = isFiltered
        ? notice("No match", "Try any last turn, or a word of a title, a model or a status.")
        : notice(
            "No sessions yet",
            "Those you start here, by the API or in a terminal appear here.",
          );
      const more = list.canShowMore && button("Show older sessions", () => list.showMore());
      return [matching.length === 0 && none, more];
    });
  };
  watch(list, signal, draw);
  filter.oninput = draw;
  addEventListener("hashchange", draw, { signal });
  const ageing = setInterval(draw, 30_000);
  signal.addEventListener("abort", () => clearInterval(ageing));

  return h(
    "aside",
    "sidebar",
    h(
      "header",
      {},
      brand(),
      button("Switch theme", switchTheme, { icon: "theme", iconOnly: true }),
      button("Sign out", () => setToken(null), { icon: "leave", iconOnly: true }),
    ),
    h("div", "tools", filter, h("a", { class: "button", href: "#/new" }, icon("plus"), "New")),
    h("div", "tools", lastTurn),
    h("nav", { "aria-label": "Sessions" }, links, after),
  );
}

/** @param {string} id */
function entry(id) {
  const node = h("a", { class: "entry", href: sessionLink(id) });
  const showContent = keyed(node);
  /** @param {Session} session */
  const show = (session) => {
    node.ariaCurrent = currentPlace().session === id ? "page" : null;
    const since = age(serverNow() - Date.parse(session.updated_at));
    showContent([session, since], () => [
      h("span", { class: "title", title: titleOf(session) }, titleOf(session)),
      h("time", { datetime: session.updated_at }, since),
      h("span", "states", statusBadge(session), sandboxBadge(session.sandbox.state)),
      h("span", "model", session.model),
      h("span", "cost", cost(session.total_usage.cost_usd)),
    ]);
  };
  return { node, show };
}
