// The message box, with its attachments.
import { attachment, describeLimits, readFile } from "./attachments.js";
import { $, fill, showProblem, submitOnEnter, TOUCH } from "./dom.js";

const text = $("text");

export class Composer {
  #id = null;
  #drafts;
  #shownFiles;
  #busy = false;
  /** What was typed while the page was loading. */
  #early = text.value;

  constructor(config, drafts, { onSend, onStop }) {
    this.limits = config.attachments;
    this.#drafts = drafts;
    $("attach-limits").textContent = $("attach").title = describeLimits(this.limits);
    $("stop").onclick = onStop;
    $("composer").onsubmit = (event) => {
      event.preventDefault();
      if (!$(this.#busy ? "queue" : "send").disabled) onSend(this.take(this.#id));
    };
    text.oninput = () => this.#change(this.#id, { text: text.value });
    text.onkeydown = submitOnEnter;
    // In the capturing phase, before the same key has closed whatever is open.
    addEventListener("keydown", (event) => {
      const isForOther = $("main").inert || document.querySelector("dialog[open], :popover-open") || event.target.matches("input, select, .rewind *");
      if (event.key === "Escape" && !event.isComposing && !isForOther && this.#busy) $("stop").click();
    }, true);
    this.#acceptFiles();
  }

  open(id) {
    this.#id = id;
    if (this.#early) this.#drafts.change(id, { text: [this.#drafts.get(id).text, this.#early].filter(Boolean).join("\n") });
    this.#early = "";
    const lost = this.#drafts.takeLost(id);
    if (lost.length) showProblem(`Too large to keep over a reload, so attach again: ${lost.join(", ")}.`);
    this.#draw();
    this.focus();
  }

  /** Not on a touch screen, where it would bring up the keyboard. */
  focus() {
    if (!TOUCH.matches) text.focus();
  }

  get busy() {
    return this.#busy;
  }

  set busy(busy) {
    this.#busy = busy;
    if (document.activeElement === $(busy ? "send" : "stop")) this.focus();
    $("stop").hidden = !busy;
    $("send").hidden = busy;
    this.#draw();
  }

  take(id) {
    const message = this.#drafts.take(id);
    this.#draw();
    return message;
  }

  /** Puts back a message that could not be sent, in the conversation that it was for. */
  restore(id, message) {
    this.#drafts.restore(id, message);
    this.#draw();
  }

  /** For a conversation that is gone. True if it had a draft, which has moved to the new chat. */
  rescue(id) {
    const hadDraft = this.#drafts.rescue(id);
    this.#draw();
    return hadDraft;
  }

  #change(id, changes) {
    this.#drafts.change(id, changes);
    this.#draw();
  }

  #draw() {
    const { text: typed, files } = this.#drafts.get(this.#id);
    if (text.value !== typed) text.value = typed;
    text.style.height = "auto";
    text.style.height = `${text.scrollHeight}px`;
    $("send").disabled = this.#busy || !(typed.trim() || files.length);
    $("queue").hidden = $("queue").disabled = !this.#busy || !(typed.trim() || files.length);
    if (files === this.#shownFiles) return;
    this.#shownFiles = files;
    const remove = (file) => () => {
      showProblem("");
      this.#change(this.#id, { files: files.filter((other) => other !== file) });
      this.focus();
    };
    fill($("attachments"), files.map((file) => attachment(file, `data:${file.media_type};base64,${file.data}`, remove(file))));
  }

  /** Reading takes time, in which another conversation may be opened. */
  async #attach(files, id) {
    showProblem("");
    for (const file of files) {
      try {
        const read = await readFile(file, this.#drafts.get(id).files, this.limits);
        this.#change(id, { files: [...this.#drafts.get(id).files, read] });
      } catch (error) {
        if (id === this.#id) showProblem(error.message);
      }
    }
  }

  #acceptFiles() {
    const addFrom = (event, { files }) => {
      if (!files.length) return;
      event.preventDefault();
      this.#attach([...files], this.#id);
    };
    $("attach").onclick = () => $("files").click();
    $("files").onchange = () => {
      this.#attach([...$("files").files], this.#id);
      $("files").value = "";
    };
    // Office programs put a picture of the copied text beside the text.
    text.onpaste = (event) => void (event.clipboardData.types.includes("text/plain") || addFrom(event, event.clipboardData));
    $("main").ondragover = (event) => event.preventDefault();
    $("main").ondrop = (event) => addFrom(event, event.dataTransfer);
  }
}
