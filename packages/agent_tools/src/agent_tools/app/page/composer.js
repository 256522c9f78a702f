// The message box, with its attachments, the tool switches and the model picker.
import { attachment, describeLimits, readFile } from "./attachments.js";
import { $, el, fill, place, showProblem } from "./dom.js";

const text = $("text");

export class Composer {
  #files = [];
  #busy = false;
  #draftKey;
  #switches = new Map();

  constructor(config, { onSend, onStop, onChange }) {
    this.config = config;
    fill($("model"), config.models.map((name) => el("option", { value: name }, name)));
    $("model").onchange = () => onChange({ model: $("model").value });
    $("attach-limits").textContent = $("attach").title = describeLimits(config.attachments);
    $("stop").onclick = onStop;
    $("composer").onsubmit = (event) => {
      event.preventDefault();
      if (!$("send").disabled) onSend(this.#take());
    };
    text.oninput = () => this.#refresh();
    text.onkeydown = (event) => {
      // On a touch screen, Enter is the only way to a new line.
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
      event.preventDefault();
      $("composer").requestSubmit();
    };
    this.#drawSwitches(onChange);
    this.#acceptFiles();
  }

  /** Each conversation keeps its unsent text, also over a reload. */
  open(id) {
    this.#draftKey = `agent-core.draft.${id ?? ""}`;
    text.value = sessionStorage.getItem(this.#draftKey) ?? "";
    this.#refresh();
    if (!matchMedia("(pointer: coarse)").matches) text.focus();
  }

  showSettings({ model, groups }) {
    $("model").value = model;
    for (const [name, input] of this.#switches) input.checked = groups[name];
    const on = this.config.groups.filter(({ name }) => groups[name]).map(({ label }) => label);
    $("tools-on").textContent = on.length || "";
    const choose = this.config.groups.length ? "No tool group is on. Choose some under Tools." : "";
    $("welcome-tools").textContent = on.length ? `Tools that are on: ${on.join(", ")}` : choose;
  }

  set busy(busy) {
    this.#busy = busy;
    if (document.activeElement === $(busy ? "send" : "stop") && !matchMedia("(pointer: coarse)").matches) text.focus();
    $("stop").hidden = !busy;
    $("send").hidden = busy;
    this.#refresh();
  }

  /** Puts back a message that could not be sent. */
  restore(message) {
    text.value = [message.text, text.value].filter(Boolean).join("\n");
    this.#setFiles([...message.files, ...this.#files]);
  }

  #take() {
    const message = { text: text.value, files: this.#files };
    text.value = "";
    this.#setFiles([]);
    return message;
  }

  #refresh() {
    $("send").disabled = this.#busy || !(text.value.trim() || this.#files.length);
    text.style.height = "auto";
    text.style.height = `${text.scrollHeight}px`;
    if (this.#draftKey) sessionStorage.setItem(this.#draftKey, text.value.slice(0, 100_000));
  }

  #setFiles(files) {
    this.#files = files;
    const remove = (file) => () => this.#setFiles(this.#files.filter((other) => other !== file));
    fill($("attachments"), files.map((file) => attachment(file, file.url, remove(file))));
    this.#refresh();
  }

  #acceptFiles() {
    const add = async (files) => {
      showProblem("");
      for (const file of files) {
        await readFile(file, this.#files, this.config.attachments).then(
          (read) => this.#setFiles([...this.#files, read]),
          (error) => showProblem(error.message),
        );
      }
    };
    const addFrom = (event, { files }) => {
      if (!files.length) return;
      event.preventDefault();
      add([...files]);
    };
    $("attach").onclick = () => $("files").click();
    $("files").onchange = () => {
      add([...$("files").files]);
      $("files").value = "";
    };
    // Office programs put a picture of the copied text beside the text.
    text.onpaste = (event) => void (event.clipboardData.types.includes("text/plain") || addFrom(event, event.clipboardData));
    $("main").ondragover = (event) => event.preventDefault();
    $("main").ondrop = (event) => addFrom(event, event.dataTransfer);
  }

  #drawSwitches(onChange) {
    const rows = this.config.groups.map(({ name, label, description, unavailable }) => {
      const input = el("input", { type: "checkbox", role: "switch", "aria-label": label, disabled: Boolean(unavailable) });
      input.onchange = () => onChange({ groups: { [name]: input.checked } });
      this.#switches.set(name, input);
      const about = unavailable ? `Unavailable: ${unavailable}` : description;
      return el("label", {}, el("span", {}, el("strong", {}, label), el("small", {}, about)), input);
    });
    const note = rows.length ? "Saved with this conversation, from the next message on." : "This agent has no tool groups.";
    fill($("tools"), rows, el("p", {}, note));
    $("tools").onbeforetoggle = () => requestAnimationFrame(() => place($("tools"), $("open-tools")));
  }
}
