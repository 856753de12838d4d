// Line icons, on a grid of 16.

const PATHS = {
  back: "M10 3 5 8l5 5",
  chevron: "m6 4 4 4-4 4",
  check: "m3.5 8.5 3 3 6-7",
  cross: "m4 4 8 8M12 4l-8 8",
  down: "M8 3v10M4 9l4 4 4-4",
  download: "M8 2v8M5 7l3 3 3-3M3 13.5h10",
  external: "M6 4h6v6M12 4l-8 8",
  file: "M4 2h5l3 3v9H4zM9 2v3h3",
  folder: "M2 4h4l1.5 1.5H14V13H2z",
  fork: "M8 14V9L4 5V2M8 9l4-4V2",
  leave: "M6 3H3v10h3M10 5l3 3-3 3M13 8H6",
  more: "M3 8h.5M7.75 8h.5M12.5 8h.5",
  pause: "M6 4v8M10 4v8",
  plus: "M8 3v10M3 8h10",
  refresh: "M13 8a5 5 0 1 1-1.7-3.75M12 1.5v3H9",
  stop: "M4.5 4.5h7v7h-7z",
  theme: "M8 2.5a5.5 5.5 0 1 0 0 11 5.5 5.5 0 0 0 0-11v11M10 3.5v9M12 5v6",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => {
    return document.createElementNS("http://www.w3.org/2000/svg", tag);
  });
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("class", `icon ${name}`);
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", PATHS[name]);
  svg.append(path);
  return svg;
}
