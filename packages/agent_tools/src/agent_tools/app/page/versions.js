// Editing and withdrawing a message, asking for another answer, and moving between the versions that these make.
import { newKey } from "./api.js";
import { $, el, fill, iconButton, showNotice, submitOnEnter } from "./dom.js";

const NOT_UNDONE = "Calls that were already made are not undone.";

/** The controls beneath the messages of one conversation. */
export class Versions {
  /** What each bar shows. Drawing one again would take the keyboard's focus away. */
  #drawn = new WeakMap();
  #end = el("div.versions.end");
  #hasCalls = new Set();
  /** The place that was last moved at, and which way, until its arrows can take the focus again. */
  #moved;
  /** The edit forms that are open, each with its edit: a message's `id`, what it `was`, its new `text` and a `key`. */
  #forms = new Map();

  /** `edits` keeps those that have not been sent: it has `get()` and `set(edits)`. */
  constructor(thread, post, edits) {
    this.edits = edits;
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
    this.#showEdits(messages, status);
  }

  /** An edit is kept until it is cancelled or stands in the thread, and its form is open wherever its message shows. */
  #showEdits(messages, status) {
    const textOf = ({ id }) => messages.find((message) => message.id === id)?.text;
    const unsent = this.edits.get().filter((edit) => textOf(edit) === edit.was || textOf(edit)?.trim() !== edit.text.trim());
    this.edits.set(unsent);
    for (const [form, edit] of this.#forms) {
      if (form.isConnected) continue;
      this.#forms.delete(form);
      if (unsent.includes(edit)) showNotice("Your unsent edit is kept with its message, in another version.");
    }
    for (const edit of unsent) {
      const node = textOf(edit) === edit.was && status !== "running" && this.thread.nodeOf(edit.id);
      if (node && !node.querySelector(".rewind")) this.#edit(node, edit);
    }
  }

  #draw(message, place, answer) {
    const node = this.thread.nodeOf(message.id);
    const state = JSON.stringify([place, answer]);
    if (this.#drawn.get(node) === state) return;
    this.#drawn.set(node, state);
    node.querySelector(":scope > .versions")?.remove();
    const bar = el("div.versions");
    const own = message.role === "user" && [
      iconButton("edit", "Edit message", () => this.#edit(node, { id: message.id, was: message.text, text: message.text, key: newKey() }).focus()),
      iconButton("withdraw", "Withdraw message", () => this.#withdraw(node, message)),
    ];
    const again = answer && this.#againButton(node, answer);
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
      return iconButton("chevron", label, move, { disabled: current + step < 0 || current + step >= count });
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

  /** Opens the form, and gives its box. */
  #edit(node, edit) {
    const box = el("textarea", { "aria-label": "Edited message", dir: "auto", rows: Math.min(10, edit.text.split("\n").length + 1) });
    const others = () => this.edits.get().filter((other) => other !== edit);
    box.value = edit.text;
    box.oninput = () => {
      if (box.value !== edit.text) Object.assign(edit, { text: box.value, key: newKey() });
      this.edits.set(edit.text === edit.was ? others() : [...others(), edit]);
    };
    box.onkeydown = submitOnEnter;
    const note = `The answers from here on stay as an earlier version. ${NOT_UNDONE}`;
    const send = async () => {
      const answer = await this.post("edit", { message: edit.id, text: edit.text, key: edit.key });
      if (answer?.repeated) onCancel();
      return answer;
    };
    const onCancel = () => this.edits.set(others());
    this.#forms.set(this.#ask(node, note, "Save and send", send, { box, onCancel }), edit);
    return box;
  }

  #withdraw(node, { id }) {
    const note = `This message and all after it are set aside, and the model no longer sees them. ${NOT_UNDONE}`;
    this.#ask(node, note, "Withdraw", () => this.post("withdraw", { message: id }));
  }

  /** One key serves it, since another answer has another button. */
  #againButton(node, answer) {
    const key = newKey();
    const send = () => this.post("regenerate", { key });
    let isAsking = false;
    const button = iconButton("again", "Another answer", async () => {
      if (this.#hasCalls.has(answer)) return this.#ask(node, `${NOT_UNDONE} The new answer may make them again.`, "Answer again", send);
      if (isAsking) return;
      isAsking = true;
      if (await send()) $("text").focus();
      isAsking = false;
    });
    button.classList.add("again");
    return button;
  }

  /** A form in the bar's place. It stays, with what was typed, if the server refuses. */
  #ask(node, note, label, send, { box, onCancel } = {}) {
    const opener = document.activeElement;
    const remove = () => {
      form.remove();
      this.#forms.delete(form);
    };
    const close = () => {
      remove();
      onCancel?.();
      (node.contains(opener) ? opener : $("text")).focus();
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
      remove();
      $("text").focus();
    };
    node.querySelector(":scope > .versions").before(form);
    if (!box) submit.focus();
    return form;
  }
}
