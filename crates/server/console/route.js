// Places in the console. They are all in the fragment, so the server has one page.

/**
 * @param {string} session
 * @param {string} [tab]
 */
export function sessionLink(session, tab) {
  return `#/sessions/${encodeURIComponent(session)}${tab ? `/${tab}` : ""}`;
}

/** @returns {{page: "home" | "new" | "session", session: string, tab: string}} */
export function currentPlace() {
  const [, session = "", tab = ""] = /^#\/sessions\/(\w+)(?:\/(\w+))?$/.exec(location.hash) ?? [];
  return { page: session ? "session" : location.hash === "#/new" ? "new" : "home", session, tab };
}

/** The code or token of a sign-in link, which this removes from the address and the tab's history. */
export function takeSecret() {
  if (!/^#(code|token)=/.test(location.hash)) return null;
  const fields = new URLSearchParams(location.hash.slice(1));
  const session = fields.get("session");
  history.replaceState(null, "", session ? sessionLink(session) : "#/");
  return { code: fields.get("code"), token: fields.get("token") };
}
