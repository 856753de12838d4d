// The form for a new session. A field that is left alone is not sent, so the agent's own value holds.

import { get, post } from "../api/client.js";
import { h } from "../dom.js";
import { sessionLink } from "../route.js";
import { field, form, isSend } from "./controls.js";
import { backLink } from "./header.js";
import { load } from "./notices.js";

/** @import {Agent, Model} from "../api/types.js" */

/** @typedef {{const?: string, enum?: string[], examples?: string[], oneOf?: Schema[]}} Schema */

/** @param {AbortSignal} signal */
export function newSessionPage(signal) {
  document.title = "Outboard";
  const place = h("div");
  load(place, "the agents and models", signal, async () => {
    const [agents, models, api] = await Promise.all([
      get("agents", signal),
      get("models", signal),
      fetch("openapi.json", { signal }).then((response) => response.json()),
    ]);
    return sessionForm(agents.data, models.data, api.components.schemas);
  }).then(() => place.querySelector("textarea")?.focus());
  const intro = "The agent starts at once. Its sandbox starts only if a tool needs one.";
  const heading = h("header", {}, backLink(), h("h1", {}, "New session"));
  return h("div", "new-session", h("div", {}, heading, h("p", "muted", intro), place));
}

/**
 * @param {Agent[]} agents
 * @param {Model[]} models
 * @param {Record<string, Schema>} schemas The API's, which name its harnesses and kinds of sandbox.
 */
function sessionForm(agents, models, schemas) {
  const text = (placeholder = "") =>
    h("input", { placeholder, spellcheck: "false", autocapitalize: "off" });
  const message = h("textarea", { rows: 4, placeholder: "What should the agent do?" });
  const agent = choice(agents.map(({ name }) => name));
  const [harness, kind] = [
    choice(valuesOf(schemas.Harness)),
    choice(schemas.SandboxKind?.examples ?? []),
  ];
  const approval = h(
    "select",
    {},
    new Option("Default", ""),
    new Option("Ask before every call", "ask"),
  );
  const [model, url, ref, image] = [text(), text(), text("Its default"), text("Default")];
  const usable = models.filter(({ available }) => available).map(({ id }) => new Option(id));
  model.setAttribute("list", "models");

  agent.options[0].text = "None";
  if (agents.some(({ name }) => name === "default")) agent.value = "default";
  const chosen = () => agents.find(({ name }) => name === agent.value);
  const showDefaults = () => {
    const base = chosen();
    model.placeholder = base?.model ?? "The server's default";
    url.placeholder = base?.repo?.url ?? "URL or server path";
    harness.options[0].text = base?.harness ? `Default (${base.harness})` : "Default";
    kind.options[0].text = base?.sandbox?.kind ? `Default (${base.sandbox.kind})` : "Default";
    // `repo` is replaced whole, so a branch alone would lose the agent's token.
    ref.disabled = !url.value.trim();
  };
  agent.onchange = url.oninput = showDefaults;
  showDefaults();

  const start = async () => {
    const given = (/** @type {{value: string}} */ control) => control.value.trim() || undefined;
    const session = await post("sessions", {
      message: given(message) && message.value,
      agent: given(agent),
      model: given(model),
      harness: given(harness),
      approval: given(approval) && askingRules(chosen()?.approval),
      repo: given(url) && { url: given(url), ref: given(ref) },
      sandbox: (given(kind) ?? given(image)) && { kind: given(kind), image: given(image) },
    });
    location.hash = sessionLink(session.id);
  };
  const noKey =
    "No provider has a key. Set one, such as ANTHROPIC_API_KEY, and start the server again.";
  const node = form(
    "stack",
    start,
    field("Message", message),
    h(
      "div",
      "fields",
      [field("Agent", agent), field("Model", model), field("Harness", harness)],
      [field("Approvals", approval), field("Repository", url), field("Branch or commit", ref)],
      [field("Sandbox", kind), field("Image", image), h("datalist", { id: "models" }, usable)],
    ),
    usable.length === 0 && !agents.some((agent) => agent.model) && h("p", "muted", noKey),
    h("div", "choices", h("button", "primary", "Start session")),
  );
  message.onkeydown = (event) => {
    if (!isSend(event)) return;
    event.preventDefault();
    if (message.value.trim()) node.requestSubmit();
  };
  return node;
}

/**
 * The most specific rule wins, so each of the agent's own must ask too. What it denies stays denied.
 * @param {Record<string, string>} [rules]
 */
function askingRules(rules) {
  const all = Object.entries({ "*": "allow", ...rules });
  return Object.fromEntries(all.map(([name, rule]) => [name, rule === "deny" ? rule : "ask"]));
}

/** @param {string[]} values */
function choice(values) {
  const options = values.map((value) => new Option(value, value));
  return h("select", {}, new Option("Default", ""), options);
}

/**
 * @param {Schema} [schema]
 * @returns {string[]}
 */
function valuesOf(schema) {
  return schema?.const ? [schema.const] : (schema?.enum ?? schema?.oneOf?.flatMap(valuesOf) ?? []);
}
