// Asks for the token.

import { signIn } from "../api/client.js";
import { h } from "../dom.js";
import { brand } from "./badges.js";
import { field, form } from "./controls.js";

/** @param {string} [problem] */
export function signInPage(problem = "") {
  document.title = "Sign in · Outboard";
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  const code = (/** @type {string} */ text) => h("code", {}, text);
  const content = form(
    "stack",
    () => signIn(token.value.trim()),
    brand(),
    h("h1", {}, "Sign in"),
    h(
      "p",
      "muted",
      ["Open the link that ", code("outboard serve"), " printed, or paste its token: "],
      [code("OUTBOARD_TOKEN"), ", or else the file ", code("token"), " in its data folder."],
    ),
    field("Token", token),
    h("button", "primary", "Sign in"),
  );
  content.querySelector(".problem")?.append(problem);
  return h("main", "sign-in", content);
}
