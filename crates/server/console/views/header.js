// A session's title, where it stands, and what can be done to it as a whole.

import { post, request } from "../api/client.js";
import { h, keyed, watch } from "../dom.js";
import { sessionLink } from "../route.js";
import { cost, count } from "../text/figures.js";
import { sandboxBadge, statusBadge, titleOf } from "./badges.js";
import { ask, button, field } from "./controls.js";
import { icon } from "./icons.js";

/** @import {Feed} from "../session/feed.js" */

export function backLink() {
  const attributes = {
    class: "button quiet square back",
    href: "#/",
    "aria-label": "All sessions",
  };
  return h("a", attributes, icon("back"));
}

/**
 * @param {Feed} feed
 * @param {AbortSignal} signal
 */
export function header(feed, signal) {
  const [title, facts] = [h("h1"), h("div", "facts")];
  const [showTitle, showFacts] = [keyed(title), keyed(facts)];
  watch(feed, signal, () => {
    const { status, sandbox, model, parent, inherited, total_usage: usage } = feed.info;
    const outages = Object.entries(feed.info.mcp_unavailable);
    showTitle(feed.info.title, () => {
      document.title = `${titleOf(feed.info)} · Outboard`;
      return titleOf(feed.info);
    });
    showFacts([status, feed.info.last_turn, sandbox, model, usage, outages], () => {
      const input = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens;
      const tokens = `${count(input)} in, ${count(usage.output_tokens)} out`;
      return [
        parent && h("a", { href: sessionLink(parent) }, "Parent session"),
        inherited && forkNote(inherited),
        statusBadge(feed.info),
        sandboxBadge(sandbox.state),
        h("span", "model", model),
        h("span", { class: "tokens", title: "Tokens, with those of subagents" }, tokens),
        h("span", {}, cost(usage.cost_usd)),
        ...outages.map(([server, title]) =>
          h("span", { class: "outage", title }, `MCP server ${server} is unavailable`),
        ),
        status === "failed" && button("Resume", () => post(`${feed.path}/resume`)),
      ];
    });
  });
  const fork = async () => {
    location.hash = sessionLink((await post(`${feed.path}/fork`)).id);
  };
  const actions = h("div", "actions", button("Fork", fork, { icon: "fork" }), menu(feed));
  return h("header", "session-header", backLink(), title, actions, facts);
}

/** @param {NonNullable<Feed["info"]["inherited"]>} inherited */
function forkNote({ session, usage }) {
  const title = `Not counted here: ${cost(usage.cost_usd)} from before the fork`;
  return session
    ? h("a", { href: sessionLink(session), title }, "Source session")
    : h("span", { title }, "A fork");
}

/** @param {Feed} feed */
function menu(feed) {
  const rename = () => {
    const title = h("input", { value: feed.info.title, required: true, autofocus: true });
    const action = async () => {
      const body = { title: title.value };
      feed.adopt(await (await request(feed.path, { method: "PATCH", body })).json());
    };
    ask("Rename this session", field("Title", title), {
      label: "Rename",
      style: "primary",
      action,
    });
  };
  const remove = () => {
    const action = async () => {
      await request(feed.path, { method: "DELETE" });
      location.hash = "#/";
    };
    const warning = h(
      "p",
      "muted",
      "Its subagents, its sandbox and the files there go with it, for good.",
    );
    ask("Delete this session?", warning, { label: "Delete", style: "primary danger", action });
  };
  const items = h(
    "div",
    { id: "session-menu", class: "menu", popover: true },
    button("Rename…", rename),
    button("Compact the conversation", () => post(`${feed.path}/compact`)),
    button("Put the sandbox to sleep", () => post(`${feed.sandboxPath}/sleep`)),
    button("Delete…", remove, { style: "danger" }),
  );
  items.onclick = () => items.hidePopover();
  const opener = { class: "square", popovertarget: items.id, "aria-label": "More actions" };
  return [h("button", opener, icon("more")), items];
}
