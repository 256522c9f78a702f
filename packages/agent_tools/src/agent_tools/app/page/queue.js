// The messages that wait for their turn, and those that are still on their way to the queue.
import { $, el, errorNotice, fill, iconButton } from "./dom.js";

const words = (text, files) => [text, ...files.map(({ name }) => name)].filter(Boolean).join("\n");
const entry = (text, ...beneath) => el("article.user", {}, el("div.bubble", { dir: "auto" }, text), el("div.muted", {}, ...beneath));

export class QueueView {
  messages = [];
  #id;
  #refusal;
  #onTheirWay = new Set();
  /** What is shown. Drawing it again would take the keyboard's focus away. */
  #drawn;

  constructor(onTakeBack) {
    this.onTakeBack = onTakeBack;
  }

  get isEmpty() {
    return !this.messages.length && !this.#expected.length;
  }

  /** The latest error is shown in another place. */
  show(id, { queued, refusal, error }) {
    [this.#id, this.messages, this.#refusal] = [id, queued, refusal !== error && refusal];
    this.#draw();
  }

  /** Shows a message until the function that this gives is called. */
  expect(id, { text, files }) {
    const item = { id, text: words(text, files) };
    this.#onTheirWay.add(item);
    this.#draw();
    return () => {
      this.#onTheirWay.delete(item);
      this.#draw();
    };
  }

  get #expected() {
    return [...this.#onTheirWay].filter(({ id }) => id === this.#id);
  }

  #draw() {
    const state = JSON.stringify([this.#id, this.messages, this.#refusal, this.#expected]);
    if (state === this.#drawn) return;
    this.#drawn = state;
    const takeBack = (message) => iconButton("withdraw", "Take back", () => this.onTakeBack(message));
    fill(
      $("queued"),
      this.#refusal && errorNotice(`A queued message was refused: ${this.#refusal}`),
      this.messages.map((message) => entry(words(message.text, message.attachments), "Queued", takeBack(message))),
      this.#expected.map(({ text }) => entry(text, "Sending…")),
    );
  }
}
