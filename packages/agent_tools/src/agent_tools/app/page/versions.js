// Editing and withdrawing a message, asking for another answer, and moving between the versions that these make.
import { $, el, fill, icon } from "./dom.js";

const NOT_UNDONE = "Calls that were already made are not undone.";

function iconButton(name, label, onclick, disabled = false) {
  return el("button.icon.small", { type: "button", "aria-label": label, title: label, onclick, disabled }, icon(name));
}

/** The controls beneath the messages of one conversation. */
export class Versions {
  /** What each bar shows. Drawing one again would take the keyboard's focus away. */
  #drawn = new WeakMap();
  #end = el("div.versions.end");
  #hasCalls = new Set();
  /** The place that was last moved at, and which way, until its arrows can take the focus again. */
  #moved;

  constructor(thread, post) {
    this.thread = thread;
    this.post = post;
  }

  show({ messages, versions, status }) {
    const places = new Map(versions.map((place) => [place.message, place]));
    const lastInput = messages.findLastIndex(({ role }) => role === "user");
    const lastCall = messages.findLastIndex(({ calls }) => calls?.length);
    this.#hasCalls = new Set(messages.slice(0, lastCall + 1).map(({ id }) => id));
    this.#end.remove();
    for (const [index, message] of messages.entries()) {
      const isLast = index === messages.length - 1;
      // An answer's arrows stand at its end, beside the button that made its versions.
      if (message.role !== "user" && !isLast && messages[index + 1].role !== "user") {
        const next = messages[index + 1].id;
        if (!places.has(next)) places.set(next, places.get(message.id));
        this.#draw(message, null, false);
      } else this.#draw(message, places.get(message.id), isLast && index > lastInput && messages[lastInput + 1].id);
    }
    if (places.has(null) && status !== "running") {
      $("thread").append(fill(this.#end, el("span", {}, "This version ends here."), this.#arrows(places.get(null))));
    }
    this.#returnFocus();
  }

  #draw(message, place, answer) {
    const node = this.thread.nodeOf(message.id);
    const state = JSON.stringify([place, answer]);
    if (this.#drawn.get(node) === state) return;
    this.#drawn.set(node, state);
    node.querySelector(":scope > .versions")?.remove();
    const bar = el("div.versions");
    const own = message.role === "user" && [
      iconButton("edit", "Edit message", () => this.#edit(node, bar, message)),
      iconButton("withdraw", "Withdraw message", () => this.#withdraw(node, bar, message)),
    ];
    const again = answer && iconButton("again", "Another answer", () => this.#regenerate(node, bar, answer));
    node.append(fill(bar, place && this.#arrows(place), own, again));
  }

  #arrows({ index, count, current, made_calls }) {
    const arrow = (label, step) => {
      const move = async () => {
        this.#moved = { index, step, version: current + step };
        const after = await this.post("version", { index, version: current + step });
        // An empty version is not kept, so leaving it may leave no arrows.
        if (after && !after.versions.some((place) => place.index === index)) $("text").focus();
      };
      return iconButton("chevron", label, move, current + step < 0 || current + step >= count);
    };
    const about = { role: "group", "aria-label": `Version ${current + 1} of ${count}`, "data-index": index, "data-current": current };
    return [
      made_calls && el("span.not-undone", {}, "Calls made in other versions are not undone."),
      el("div.arrows", about, arrow("Previous version", -1), `${current + 1} / ${count}`, arrow("Next version", 1)),
    ];
  }

  #returnFocus() {
    const { index, step, version } = this.#moved ?? {};
    const arrows = [...$("thread").querySelectorAll(`.arrows[data-index="${index}"][data-current="${version}"] button:enabled`)];
    if (!arrows.length) return;
    arrows.at(step < 0 ? 0 : -1).focus();
    this.#moved = undefined;
  }

  #edit(node, bar, { id, text }) {
    const box = el("textarea", { "aria-label": "Edited message", dir: "auto", rows: Math.min(10, text.split("\n").length + 1) });
    box.value = text;
    box.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      box.form.requestSubmit();
    };
    const note = `The answers from here on stay as an earlier version. ${NOT_UNDONE}`;
    this.#ask(node, bar, note, "Save and send", () => this.post("edit", { message: id, text: box.value }), box);
  }

  #withdraw(node, bar, { id }) {
    const note = `This message and all after it are set aside, and the model no longer sees them. ${NOT_UNDONE}`;
    this.#ask(node, bar, note, "Withdraw", () => this.post("withdraw", { message: id }));
  }

  async #regenerate(node, bar, answer) {
    const send = () => this.post("regenerate");
    if (this.#hasCalls.has(answer)) this.#ask(node, bar, `${NOT_UNDONE} The new answer may make them again.`, "Answer again", send);
    else if (await send()) $("text").focus();
  }

  /** A form in the bar's place. It stays, with what was typed, if the server refuses. */
  #ask(node, bar, note, label, send, box) {
    const opener = document.activeElement;
    const close = () => {
      form.remove();
      (opener.isConnected ? opener : $("text")).focus();
    };
    const submit = el("button.primary", {}, label);
    const actions = el("div.actions", {}, el("button", { type: "button", onclick: close }, "Cancel"), submit);
    const form = el("form.rewind", {}, box, el("p", {}, note), actions);
    form.onkeydown = (event) => {
      if (event.key !== "Escape") return;
      event.stopPropagation();
      close();
    };
    form.onsubmit = async (event) => {
      event.preventDefault();
      if (submit.disabled) return;
      submit.disabled = true;
      const accepted = await send();
      submit.disabled = false;
      if (!accepted) return;
      form.remove();
      $("text").focus();
    };
    node.insertBefore(form, bar);
    (box ?? submit).focus();
  }
}
