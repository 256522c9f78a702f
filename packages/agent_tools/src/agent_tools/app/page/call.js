// One tool call: its line in the reply, what opens under it, and the decision that it may wait for.
import { storedAttachments } from "./attachments.js";
import { el, fill, formatSeconds, icon } from "./dom.js";

const TERMINAL = "run_terminal_command";
const CODE = "run_code";
const ENDING_TONES = { failed: "failed", timed_out: "failed", stopped: "interrupted", running: "queued" };
const UNFOLDED_INNER_CALLS = 8;
const KEPT_OUTPUT = 200_000;
const COLOUR_AND_CURSOR_CODES = /\x1b\[[0-?]*[ -/]*[@-~]/g;
// Characters that hide or reorder text could make a command look like another.
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069]/g;
const DIFF_CLASSES = { "+": "added", "-": "removed", " ": "same", "@": "gap" };

const visible = (text) => text.replace(INVISIBLE, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
const section = (label, content) => el("section", {}, el("h4", {}, label), content);

export class CallView {
  #call;
  #shown;
  #output = "";
  #pane = el("span");
  #summary = el("summary");
  #body = el("div.body");
  #decision = el("fieldset.decision");
  #inner = el("div.calls.inner");
  #unfold = el("button.unfold", { hidden: true, onclick: () => this.#inner.classList.toggle("folded") });
  #openedItself = false;

  constructor(path, decide) {
    this.path = path;
    this.decide = decide;
    this.node = el("details.call", {}, this.#summary, this.#body, this.#unfold, this.#inner, this.#decision);
    this.#summary.addEventListener("click", () => (this.#openedItself = false));
  }

  update(call) {
    const shown = JSON.stringify(call);
    if (shown === this.#shown) return;
    const changed = call.status !== this.#call?.status || call.waiting_for !== this.#call.waiting_for;
    [this.#call, this.#shown] = [call, shown];
    this.node.dataset.status = call.status;
    this.#drawSummary();
    this.#drawBody();
    if (!changed) return;
    if (call.waiting_for) this.#offerChoices();
    else fill(this.#decision);
    if (call.status === "waiting" || (call.status === "running" && call.name === TERMINAL)) this.#reveal();
    else if (this.#openedItself && call.result !== null && call.name !== TERMINAL) this.node.open = false;
  }

  /** Takes in a call that was made inside this one. Of many, only those that have not ended stay in sight. */
  adopt(view) {
    this.#inner.append(view.node);
    const count = this.#inner.childElementCount;
    if (count === UNFOLDED_INNER_CALLS + 1) this.#inner.classList.add("folded");
    this.#unfold.hidden = count <= UNFOLDED_INNER_CALLS;
    this.#unfold.textContent = `${count.toLocaleString()} calls`;
    if (count === 1 && this.#call.status === "running") this.#reveal();
  }

  #reveal() {
    this.#openedItself ||= !this.node.open;
    this.node.open = true;
  }

  /** A conversation takes decisions only between runs. */
  set busy(busy) {
    this.#decision.disabled = busy;
  }

  clearOutput() {
    this.#output = this.#pane.textContent = "";
  }

  addOutput(text) {
    const first = !this.#output;
    this.#output = (this.#output + text + (this.#call.name === TERMINAL || text.endsWith("\n") ? "" : "\n")).slice(-KEPT_OUTPUT);
    if (first) this.#drawBody();
    const box = this.#pane.parentElement;
    const atEnd = box && box.scrollHeight - box.scrollTop - box.clientHeight < 30;
    this.#pane.textContent = this.#output.replace(COLOUR_AND_CURSOR_CODES, "");
    if (atEnd) box.scrollTop = box.scrollHeight;
  }

  get #arguments() {
    return this.#call.edited_arguments ?? this.#call.arguments;
  }

  #drawSummary() {
    const { name, status, duration, started_at, ending, details } = this.#call;
    const gist = Object.values(this.#arguments).find((value) => typeof value !== "object");
    fill(
      this.#summary,
      icon("chevron"),
      el("span.name", {}, name),
      el("span.gist", {}, visible(String(gist ?? "").slice(0, 200))),
      el("span.duration", { "data-since": status === "running" && started_at }, duration != null && formatSeconds(duration)),
      el(`span.badge.${ending ? ENDING_TONES[details.outcome] : status}`, {}, ending ?? status),
    );
  }

  #drawBody() {
    const { name, result, diff, edited_arguments, attachments, details } = this.#call;
    const { command, code } = this.#arguments;
    const output = result === null ? this.#pane : result.replace(COLOUR_AND_CURSOR_CODES, "");
    const isCommand = name === TERMINAL && typeof command === "string";
    const isCode = name === CODE && typeof code === "string";
    const drawnApart = [...(diff?.covers ?? []), isCommand && "command", isCode && "code"];
    const entries = Object.entries(this.#arguments).filter(([key]) => !drawnApart.includes(key));
    const list = el("dl", {}, entries.flatMap(([key, value]) => [el("dt", {}, visible(key)), el("dd", {}, visible(asText(value)))]));
    fill(
      this.#body,
      edited_arguments && section("You edited the arguments. The model asked for", el("pre", {}, asText(this.#call.arguments))),
      isCommand
        ? [el("pre.terminal", { tabindex: 0 }, el("span.command", {}, `$ ${visible(command)}\n`), output), entries.length && list]
        : [
            isCode && section("Code", el("pre", { tabindex: 0 }, visible(code))),
            (entries.length || !isCode) && section("Arguments", entries.length ? list : el("p.muted", {}, "None")),
            diff && section(diff.label, drawDiff(diff)),
            (result !== null || this.#output) && section(result === null ? "Progress" : "Result", el("pre", { tabindex: 0 }, output)),
          ],
      details?.sandbox && el("p.muted", {}, asText(details.sandbox)),
      attachments.length && storedAttachments(this.path, this.#call),
    );
  }

  #offerChoices() {
    const deny = el("button", { onclick: () => this.#askForReason() }, "Deny");
    if (this.#call.waiting_for === "result") {
      const answer = el("button.primary", { onclick: () => this.#askForResult() }, "Give result");
      return fill(this.#decision, el("p", {}, "This call waits for its result from you."), el("div.actions", {}, answer, deny));
    }
    const approve = el("button.primary", { onclick: () => this.#send({ action: "approve" }) }, "Approve");
    const edit = el("button", { onclick: () => this.#askForArguments() }, "Edit");
    fill(this.#decision, el("p", {}, visible(this.#call.reason ?? "This call needs your approval.")), el("div.actions", {}, approve, edit, deny));
  }

  /** Text is edited as text, and any other value as JSON. */
  #askForArguments() {
    const entries = Object.entries(this.#arguments);
    const fields = entries.map(([key, value]) => field(key, asText(value)));
    const read = ([key, value], index) => {
      const box = fields[index].lastChild;
      if (box.value === box.defaultValue.replace(/\r\n?/g, "\n")) return [key, value];
      // A text box drops carriage returns, and a file with them would no longer match.
      if (typeof value === "string") return [key, value.includes("\r\n") ? box.value.replaceAll("\n", "\r\n") : box.value];
      try {
        return [key, JSON.parse(box.value)];
      } catch {
        throw new Error(`${key} must be JSON, such as 5, true, "text" or [1, 2].`);
      }
    };
    this.#ask(fields, "Approve edited call", () => ({ action: "approve", arguments: Object.fromEntries(entries.map(read)) }));
  }

  #askForReason() {
    const reason = el("input", { placeholder: "What should the model do instead?" });
    this.#ask([el("label", {}, "Reason (optional)", reason)], "Deny call", () => ({ action: "deny", reason: reason.value }));
  }

  #askForResult() {
    const result = field("Result", "");
    this.#ask([result], "Send result", () => ({ action: "supply", value: result.lastChild.value }));
  }

  #ask(fields, label, read) {
    const problem = el("p.invalid", { role: "alert" });
    const back = () => {
      this.#offerChoices();
      this.#decision.querySelector("button").focus();
    };
    const buttons = [el("button.primary", {}, label), el("button", { type: "button", onclick: back }, "Back")];
    const form = el("form", {}, fields, problem, el("div.actions", {}, buttons));
    form.onsubmit = (event) => {
      event.preventDefault();
      try {
        this.#send(read());
      } catch (error) {
        problem.textContent = error.message;
      }
    };
    fill(this.#decision, form);
    form.elements[0].focus();
  }

  async #send(decision) {
    this.#summary.focus();
    this.busy = true;
    if (!(await this.decide({ call_id: this.#call.id, ...decision }))) this.busy = false;
  }
}

function field(label, text) {
  return el("label", {}, label, el("textarea", { rows: Math.min(10, text.split("\n").length), spellcheck: "false" }, text));
}

function drawDiff({ lines }) {
  const line = (text) => el(`span.${DIFF_CLASSES[text[0]]}`, {}, text[0] === "@" ? "⋯" : `${text[0]} ${visible(text.slice(1))}`);
  return el("pre.diff", { tabindex: 0 }, lines.map(line));
}

setInterval(() => {
  for (const node of document.querySelectorAll("[data-since]")) {
    node.textContent = formatSeconds(Math.max(0, Date.now() / 1000 - node.dataset.since));
  }
}, 200);
