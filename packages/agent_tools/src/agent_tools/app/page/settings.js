// The model picker and the tool switches.
import { $, el, fill, NARROW, place } from "./dom.js";

const NARROW_LABEL_CHARS = 30;
const SERVER_STATES = {
  idle: "Connects with the first message that uses it.",
  connecting: "Connecting…",
  signing_in: "Waiting for a sign-in, in a browser on the server's machine.",
};

export class SettingsView {
  #rows = new Map();
  #groups;
  #on = {};

  constructor({ models, groups }, onChange) {
    const options = models.map((name) => el("option", { value: name }));
    const label = () => labelsOf(models).forEach((text, index) => (options[index].textContent = text));
    NARROW.addEventListener("change", label);
    label();
    fill($("model"), options).onchange = () => onChange({ model: $("model").value });
    for (const { name, label, unavailable } of groups) {
      const about = el("small", { id: `about-group-${this.#rows.size}` });
      const input = el("input", { type: "checkbox", role: "switch", "aria-label": label, "aria-describedby": about.id });
      input.disabled = Boolean(unavailable);
      input.onchange = () => onChange({ groups: { [name]: input.checked } });
      this.#rows.set(name, { input, about, node: el("label", {}, el("span", {}, el("strong", {}, label), about), input) });
    }
    const note = groups.length ? "Saved with this conversation, from the next message on." : "This agent has no tool groups.";
    fill($("tools"), [...this.#rows.values()].map(({ node }) => node), el("p", {}, note));
    $("tools").onbeforetoggle = () => requestAnimationFrame(() => place($("tools"), $("open-tools")));
    this.describe(groups);
  }

  show({ model, groups }) {
    $("model").value = $("model").title = model;
    this.#on = groups;
    for (const [name, { input }] of this.#rows) input.checked = groups[name];
    this.#summarise();
  }

  describe(groups) {
    this.#groups = groups.filter(({ name }) => this.#rows.has(name));
    for (const group of this.#groups) {
      const { about, node } = this.#rows.get(group.name);
      about.textContent = describe(group);
      node.classList.toggle("broken", isBroken(group));
    }
    this.#summarise();
  }

  #summarise() {
    const on = this.#groups.filter(({ name }) => this.#on[name]);
    const [broken, working] = [on.filter(isBroken), on.filter((group) => !isBroken(group))];
    const list = (heading, groups) => groups.length && `${heading}: ${groups.map(({ label }) => label).join(", ")}`;
    const choose = this.#groups.length ? "No tool group is on. Choose some under Tools." : "";
    fill($("tools-on"), working.length && String(working.length));
    fill($("tools-broken"), broken.length && `${broken.length} failed`);
    $("welcome-tools").textContent = [list("Tools that are on", working), list("Not working", broken)].filter(Boolean).join(". ") || choose;
  }
}

const isBroken = ({ server }) => ["failed", "needs_sign_in"].includes(server?.state);

function describe({ description, unavailable, server }) {
  if (unavailable) return `Unavailable: ${unavailable}`;
  if (!server) return description;
  if (isBroken({ server })) return `Not working: ${server.reason}`;
  return [description, SERVER_STATES[server.state] ?? `Tools: ${server.tools.join(", ") || "none"}`].filter(Boolean).join("\n");
}

/** A phone has room for only a part of a name: the end if that tells the models apart, or else both ends. */
function labelsOf(models) {
  if (!NARROW.matches) return models;
  const half = NARROW_LABEL_CHARS / 2;
  const shortenings = [
    (name) => name.replace(/^[^:]*:(.*\/)?/, "").replace(new RegExp(`^.{2,}(.{${NARROW_LABEL_CHARS}})$`), "…$1"),
    (name) => name.replace(new RegExp(`^(.{${half}}).{2,}(.{${half}})$`), "$1…$2"),
  ];
  return shortenings.map((shorten) => models.map(shorten)).find((labels) => new Set(labels).size === models.length) ?? models;
}
