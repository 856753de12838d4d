// The workspace's files. Their contents are shown as text or as raster images, and never run.

import { get, request } from "../api/client.js";
import { fill, h, within } from "../dom.js";
import { size } from "../text/figures.js";
import { oneLine, visible } from "../text/plain.js";
import { button, download } from "../views/controls.js";
import { icon } from "../views/icons.js";
import { picture } from "../views/images.js";
import { load, notice } from "../views/notices.js";
import { whenAwake } from "./awake.js";

/** @import {Entry, Page} from "../api/types.js" */
/** @import {Feed} from "../session/feed.js" */

const PREVIEW_BYTES = 128 << 10;
const IMAGE_BYTES = 32 << 20;

/**
 * @param {Feed} feed
 * @param {AbortSignal} signal
 */
export function filesPanel(feed, signal) {
  return whenAwake(feed, signal, "the files", () => browser(feed.sandboxPath, signal));
}

/**
 * @param {string} sandbox
 * @param {AbortSignal} parent
 */
function browser(sandbox, parent) {
  const [bar, place] = [h("div", { class: "bar", tabindex: -1 }), h("div")];
  let life = within(parent);
  /**
   * @param {"dir" | "files"} route
   * @param {string[]} names
   */
  const pathTo = (route, names) =>
    `${sandbox}/${route}?path=${encodeURIComponent([".", ...names].join("/"))}`;
  const save = (/** @type {string[]} */ names) =>
    download(pathTo("files", names), names.at(-1) ?? "file");

  /**
   * @param {string[]} names The path, from the workspace.
   * @param {Entry} [file] What it leads to, unless that is a folder.
   */
  function go(names, file) {
    life.abort();
    life = within(parent);
    const { signal } = life;
    const crumbs = ["workspace", ...names].map((name, depth) => {
      const label = oneLine(name, 60);
      if (depth === names.length) return h("strong", {}, label);
      return button(label, () => go(names.slice(0, depth)), { style: "quiet" });
    });
    if (node.contains(document.activeElement)) bar.focus();
    fill(
      bar,
      h("nav", { class: "crumbs", "aria-label": "Path" }, crumbs),
      file && button("Download", () => save(names), { icon: "download" }),
      button("Refresh", () => go(names, file), { icon: "refresh", iconOnly: true }),
    );
    load(place, file ? "the file" : "the folder", signal, () => {
      return file ? preview(pathTo("files", names), file, signal) : listing(names, signal);
    });
  }

  /**
   * @param {string[]} names
   * @param {AbortSignal} signal
   */
  async function listing(names, signal) {
    const list = h("ul", "files");
    /** @param {string} query */
    const extend = async (query) => {
      /** @type {Page<Entry> & {truncated: boolean}} */
      const { data, next, truncated } = await get(pathTo("dir", names) + query, signal);
      if (query) list.lastChild?.remove();
      data.sort((a, b) => Number(isFolder(b)) - Number(isFolder(a)));
      list.append(...data.map((entry) => row([...names, entry.name], entry)));
      const more = () => extend(`&after=${encodeURIComponent(next ?? "")}`);
      if (next) list.append(h("li", "list-end", button("Show more", more)));
      else if (truncated)
        list.append(h("li", "list-end muted", "The folder holds more than can be listed."));
    };
    await extend("");
    return list.firstChild
      ? list
      : notice("This folder is empty", "Files that the agent writes appear here.");
  }

  /**
   * @param {string[]} names
   * @param {Entry} entry
   */
  function row(names, entry) {
    const label = oneLine(entry.name);
    const open = async () => {
      // A link may lead to either.
      const leadsToFolder = () => get(`${pathTo("dir", names)}&limit=1`).catch(() => false);
      const isDirectory = isFolder(entry) || (entry.kind === "symlink" && (await leadsToFolder()));
      go(names, isDirectory ? undefined : entry);
    };
    const name = h(
      "button",
      { class: "quiet", onclick: open },
      icon(isFolder(entry) ? "folder" : "file"),
      h("span", {}, label),
    );
    const isFile = entry.kind === "file";
    return h(
      "li",
      {},
      name,
      !isFolder(entry) && h("span", "muted", isFile ? size(entry.size) : entry.kind),
      isFile &&
        button(`Download ${label}`, () => save(names), { icon: "download", iconOnly: true }),
    );
  }

  const node = h("div", {}, bar, place);
  go([]);
  return node;
}

/** @param {Entry} entry */
function isFolder({ kind }) {
  return kind === "directory";
}

/**
 * @param {string} path
 * @param {Entry} file
 * @param {AbortSignal} signal
 */
async function preview(path, file, signal) {
  const format = /\.(png|jpe?g|gif|webp)$/i.exec(file.name)?.[1].toLowerCase();
  if (format && file.size <= IMAGE_BYTES) {
    const type = `image/${format.replace("jpg", "jpeg")}`;
    return h("div", "pictures", picture(`${path}&length=${IMAGE_BYTES}`, type, signal));
  }
  const response = await request(`${path}&length=${PREVIEW_BYTES}`, { signal });
  const bytes = new Uint8Array(await response.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()];
  const text = new TextDecoder(encoding).decode(bytes).replaceAll("\r\n", "\n");
  if (!text) return notice("This file is empty", "There is nothing in it to show.");
  if (text.includes("\0")) return notice("This file is not text", "Download it to open it.");
  const cut = `This is the first ${size(PREVIEW_BYTES)}. Download the file for the rest.`;
  return [
    bytes.length === PREVIEW_BYTES && h("p", "muted", cut),
    h("pre", "source", visible(text)),
  ];
}
