// Signs in, and shows the page that the address names.

import { account, redeem, setToken, signIn } from "./api/client.js";
import { connection } from "./api/live.js";
import { fill, h, watch, within } from "./dom.js";
import { recall } from "./preferences.js";
import { currentPlace, takeSecret } from "./route.js";
import { SessionList } from "./session/list.js";
import { newSessionPage } from "./views/new-session.js";
import { describe } from "./views/notices.js";
import { sessionPage } from "./views/session.js";
import { sidebar } from "./views/sidebar.js";
import { signInPage } from "./views/sign-in.js";
import { applyTheme } from "./views/theme.js";

let signedIn = new AbortController();
let hasWorkspace = false;

/** @param {string} [problem] Why a link did not sign in. */
function show(problem) {
  signedIn.abort();
  signedIn = new AbortController();
  hasWorkspace = account.token !== null;
  fill(document.body, hasWorkspace ? workspace(signedIn.signal) : signInPage(problem));
  if (!hasWorkspace) document.querySelector("input")?.focus();
}

/** @param {AbortSignal} signal */
function workspace(signal) {
  const list = new SessionList(signal);
  const main = h("main", { tabindex: -1 });
  const offline = h("div", { class: "offline", role: "status" });
  const skip = h("button", { class: "skip", onclick: () => main.focus() }, "Skip to the content");
  const node = h("div", "app", skip, sidebar(list, signal), main, offline);
  watch(connection, signal, () => {
    offline.textContent = connection.isBroken ? "The server is not answering. Reconnecting…" : "";
  });

  let page = within(signal);
  /** @type {string | undefined} */
  let shown;
  const route = () => {
    const place = currentPlace();
    node.dataset.page = place.page;
    if (place.page === "new") main.querySelector("textarea")?.focus();
    if (place.session === shown) return;
    shown = place.session;
    page.abort();
    page = within(signal);
    fill(main, shown ? sessionPage(shown, list, page.signal) : newSessionPage(page.signal));
  };
  addEventListener("hashchange", route, { signal });
  route();
  return node;
}

/** A link's token is tried before it is kept, so that a bad link signs nobody out. */
async function followLink() {
  const secret = takeSecret();
  if (secret === null) return false;
  const signingIn = secret.code === null ? signIn(secret.token ?? "") : redeem(secret.code);
  await signingIn.catch((error) => show(describe(error)));
  return true;
}

applyTheme();
account.addEventListener("change", () => {
  const lapsed = "The server no longer accepts the token that you signed in with.";
  show(hasWorkspace && account.wasRefused ? lapsed : undefined);
});
addEventListener("hashchange", followLink);
// Another tab has signed in or out, or switched the theme.
addEventListener("storage", () => {
  applyTheme();
  if (recall("token") !== account.token) setToken(recall("token"));
});
if (!(await followLink())) show();
