// Light or dark: as the system is, unless the user has chosen the other.

import { recall, remember } from "../preferences.js";

export function applyTheme() {
  document.documentElement.style.colorScheme = recall("theme") ?? "";
}

export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (recall("theme") ?? system) === "dark" ? "light" : "dark";
  remember("theme", other === system ? null : other);
  applyTheme();
}
