// The model picker and the tool switches.
import { $, el, fill, NARROW, place } from "./dom.js";
import { signInLink } from "./sign-in.js";

const NARROW_LABEL_CHARS = 30;
const SERVER_STATES = {
  idle: "Connects with the first message that uses it.",
  connecting: "Connecting…",
  needs_sign_in: "It needs a sign-in.",
  signing_in: "Waiting for a sign-in, in a browser on the server's machine.",
};

export class SettingsView {
  #rows = new Map();
  #groups;
  #on = {};
  #othersModel = el("option", { value: "" });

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
      const words = el("span", {}, el("strong", {}, label), about);
      this.#rows.set(name, { input, about, words, link: signInLink(name), node: el("label", {}, words, input) });
    }
    const note = groups.length ? "Saved with this conversation, from the next message on." : "This agent has no tool groups.";
    fill($("tools"), [...this.#rows.values()].map(({ node }) => node), el("p", {}, note));
    $("tools").onbeforetoggle = () => requestAnimationFrame(() => place($("tools"), $("open-tools")));
    this.describe(groups);
  }

  /** The choice of model is for the first agent. One that the conversation is `handed_to` has its own. */
  show({ model, groups, handed_to }) {
    if (handed_to) $("model").append(fill(this.#othersModel, labelsOf([handed_to.model])[0]));
    else this.#othersModel.remove();
    this.#othersModel.value = handed_to?.model;
    $("model").value = handed_to?.model ?? model;
    $("model").title = handed_to ? `${handed_to.agent} has taken over, and answers with ${handed_to.model}` : model;
    $("model").disabled = Boolean(handed_to);
    this.#on = groups;
    for (const [name, { input }] of this.#rows) input.checked = groups[name];
    this.#summarise();
  }

  describe(groups) {
    this.#groups = groups.filter(({ name }) => this.#rows.has(name));
    for (const group of this.#groups) {
      const { about, words, link, node } = this.#rows.get(group.name);
      about.textContent = describe(group);
      if (!group.server?.can_sign_in) link.remove();
      else if (!link.isConnected) words.append(link);
      node.classList.toggle("broken", isBroken(group));
    }
    this.#summarise();
  }

  #summarise() {
    const on = this.#groups.filter(({ name }) => this.#on[name]);
    const [broken, locked] = [on.filter(isBroken), on.filter(needsSignIn)];
    const working = on.filter((group) => !isBroken(group) && !needsSignIn(group));
    const list = (heading, groups) => groups.length && `${heading}: ${groups.map(({ label }) => label).join(", ")}`;
    const choose = this.#groups.length ? "No tool group is on. Choose some under Tools." : "";
    fill($("tools-on"), working.length && String(working.length));
    fill($("tools-broken"), broken.length && `${broken.length} failed`);
    fill($("tools-locked"), locked.length && !broken.length && "sign-in");
    const lists = [list("Tools that are on", working), list("Waiting for a sign-in, under Tools", locked), list("Not working", broken)];
    $("welcome-tools").textContent = lists.filter(Boolean).join(". ") || choose;
  }
}

const isBroken = ({ server }) => server?.state === "failed";
const needsSignIn = ({ server }) => ["needs_sign_in", "signing_in"].includes(server?.state);

function describe({ description, unavailable, server }) {
  if (unavailable) return `Unavailable: ${unavailable}`;
  if (!server) return description;
  if (isBroken({ server })) return `Not working: ${server.reason}`;
  return [description, SERVER_STATES[server.can_sign_in ? "needs_sign_in" : server.state] ?? `Tools: ${server.tools.join(", ") || "none"}`].filter(Boolean).join("\n");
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
