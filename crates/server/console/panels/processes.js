// Background processes with their output, and links to the sandbox's ports.

import { get, post, request } from "../api/client.js";
import { follow } from "../api/live.js";
import { arrange, fill, h, keyed, watch, within } from "../dom.js";
import { oneLine } from "../text/plain.js";
import { outputView } from "../views/code.js";
import { button, form, portLink } from "../views/controls.js";
import { fold } from "../views/fold.js";
import { describe, loading, notice } from "../views/notices.js";

/** @import {Process, ProcessOutput} from "../api/types.js" */
/** @import {Feed} from "../session/feed.js" */

const TAIL = 32_768;
/** The events after which the list may differ. */
const NEWS = /^(process|sandbox|subagent)\./;

/**
 * @param {Feed} feed
 * @param {AbortSignal} signal
 */
export function processesPanel(feed, signal) {
  const [list, end] = [h("div", "processes"), h("div", {}, loading("the processes"))];
  /** @type {Map<string, ReturnType<typeof processView>>} */
  let views = new Map();
  let reading = within(signal);

  const refresh = async () => {
    reading.abort();
    reading = within(signal);
    const { signal: latest } = reading;
    try {
      /** @type {Process[]} */
      const all = (await get(`${feed.sandboxPath}/processes`, latest)).data.reverse();
      const viewOf = (/** @type {Process} */ process, /** @type {number} */ place) => {
        const path = `${feed.sandboxPath}/processes/${encodeURIComponent(process.id)}`;
        return (
          views.get(process.id) ?? processView(path, process, process.running && place < 3, signal)
        );
      };
      views = new Map(all.map((process, place) => [process.id, viewOf(process, place)]));
      for (const process of all) views.get(process.id)?.show(process);
      arrange(
        list,
        [...views.values()].map(({ node }) => node),
      );
      const advice = "Servers and watchers that the agent starts appear here.";
      fill(end, all.length === 0 && notice("No background processes", advice));
    } catch (error) {
      if (latest.aborted) return;
      fill(
        end,
        notice("Could not list the processes", describe(error), button("Try again", refresh)),
      );
    }
  };
  let heard = -1;
  watch(feed, signal, () => {
    const newest = feed.log.events.findLast(({ type }) => NEWS.test(type))?.seq ?? 0;
    if (newest !== heard) refresh();
    heard = newest;
  });
  const again = button("Refresh", refresh, { icon: "refresh", iconOnly: true });
  const bar = h("div", "bar", h("h2", "crumbs", "Background processes"), again);
  return h("div", {}, bar, list, end, ports(feed, signal));
}

/**
 * @param {string} path
 * @param {Process} first
 * @param {boolean} isOpen
 * @param {AbortSignal} signal
 */
function processView(path, first, isOpen, signal) {
  const [state, action] = [h("span"), h("span", "action")];
  const [showState, showAction] = [keyed(state), keyed(action)];
  const stop = async () => show(await (await request(path, { method: "DELETE" })).json());
  /** @param {Process} process */
  const show = ({ running, exit_code }) => {
    const words = running ? "Running" : exit_code === null ? "Ended" : `Exit code ${exit_code}`;
    showState(words, () =>
      h("span", `badge status ${running ? "running" : "idle"}`, h("i"), words),
    );
    showAction(running, () => running && button("Stop", stop, { icon: "stop" }));
  };
  const command = h("span", { class: "subject", title: first.command }, oneLine(first.command));
  const details = fold({ isOpen }, [command, state], () => followOutput(path, signal));
  return { node: h("div", "process", details, action), show };
}

/**
 * @param {string} path
 * @param {AbortSignal} parent
 */
function followOutput(path, parent) {
  const [view, following] = [outputView(), within(parent)];
  let [text, start] = ["", `tail=${TAIL}`];
  view.show("No output yet.");
  follow({
    path: () => `${path}/output?${start}`,
    purpose: "extra",
    signal: following.signal,
    onItem: (/** @type {ProcessOutput} */ { output, next, total, running }) => {
      text = (text + output).slice(-TAIL);
      // One that polls could fall behind for good.
      start = `offset=${Math.max(next, total - TAIL)}`;
      if (text || !running) view.show(text || "No output.");
      if (!running && next >= total) following.abort();
    },
  }).catch((error) => view.show(`${text}\n${describe(error)}`));
  return view.node;
}

/**
 * @param {Feed} feed
 * @param {AbortSignal} signal
 */
function ports(feed, signal) {
  const list = h("ul", "ports");
  const showList = keyed(list);
  watch(feed, signal, () => {
    const urls = [...feed.log.portUrls];
    showList(urls, () => urls.map((url) => h("li", {}, portLink(url))));
  });
  const number = { type: "number", min: 1, max: 65535, required: true };
  const port = h("input", { ...number, placeholder: "Port", "aria-label": "Port in the sandbox" });
  const open = async () => {
    const { url } = await post(`${feed.sandboxPath}/ports`, { port: port.valueAsNumber });
    feed.log.portUrls.add(url);
    feed.announce();
  };
  return h(
    "section",
    "stack port-links",
    h("h2", {}, "Ports"),
    h("p", "muted", "Each link is an origin of its own, and answers while the sandbox is awake."),
    list,
    form("stack", open, h("div", "inline", port, h("button", {}, "Get a link"))),
  );
}
