// One tool call: its line in the reply, what opens under it, and the decision that it may wait for.
import { storedAttachments } from "./attachments.js";
import { el, fill, formatSeconds, icon, showProblem } from "./dom.js";
import { KEPT_CHARS, readable } from "./output.js";

const TERMINAL = "run_terminal_command";
const CODE = "run_code";
const ENDING_TONES = { failed: "failed", timed_out: "failed", stopped: "interrupted", running: "queued" };
const UNFOLDED_INNER_CALLS = 8;
const AT_LIMIT = `Only the first ${KEPT_CHARS.toLocaleString()} characters are shown live. The command goes on, and its last lines come when it ends.`;
const QUEUED = "It runs after the earlier calls of this reply.";
// Characters that hide or reorder text could make a command look like another.
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069]/g;
const DIFF_CLASSES = { "+": "added", "-": "removed", " ": "same", "@": "gap" };

const visible = (text) => text.replace(INVISIBLE, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
const section = (label, content) => el("section", {}, el("p.label", {}, label), content);
/** What a decision is about. Another version of the conversation can have another call under the same id. */
const askedBy = (call) => JSON.stringify([call.name, call.arguments, call.status, call.waiting_for]);

export class CallView {
  #call;
  #shown;
  #output = "";
  #pane = el("span");
  #atLimit = el("p.muted", { hidden: true, role: "status" }, AT_LIMIT);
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
    const changed = !this.#call || askedBy(call) !== askedBy(this.#call);
    [this.#call, this.#shown] = [call, shown];
    this.node.dataset.status = call.status;
    this.#drawSummary();
    this.#keepingPlace(() => this.#drawBody());
    if (!changed) return;
    if (call.waiting_for) this.#offerChoices();
    else if (call.signal || call.wakes_at) this.#showWait();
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
    this.#atLimit.hidden = true;
  }

  addOutput(text) {
    const first = !this.#output;
    const isCommand = this.#call.name === TERMINAL;
    this.#output = (this.#output + text + (isCommand || text.endsWith("\n") ? "" : "\n")).slice(-KEPT_CHARS);
    this.#atLimit.hidden = !isCommand || this.#output.length < KEPT_CHARS;
    if (first) this.#drawBody();
    this.#keepingPlace(() => (this.#pane.textContent = readable(this.#output)));
  }

  /** The output stays at its end, or where the reader has scrolled to. */
  #keepingPlace(redraw) {
    const { scrollTop, scrollHeight, clientHeight } = this.#body.querySelector(".output") ?? {};
    redraw();
    const box = this.#body.querySelector(".output");
    if (box && scrollHeight) box.scrollTop = scrollHeight - scrollTop - clientHeight < 30 ? box.scrollHeight : scrollTop;
  }

  get #arguments() {
    return this.#call.edited_arguments ?? this.#call.arguments;
  }

  #drawSummary() {
    const { name, status, duration, started_at, ending, details } = this.#call;
    const stopped = status === "interrupted" && details?.outcome === "stopped";
    const gist = Object.values(this.#arguments).find((value) => typeof value !== "object");
    fill(
      this.#summary,
      icon("chevron"),
      el("span.name", {}, name),
      el("span.gist", {}, visible(String(gist ?? "").slice(0, 200))),
      stopped && el("span.duration", {}, "stopped"),
      el("span.duration", { "data-since": status === "running" && started_at }, duration != null && formatSeconds(duration)),
      el(`span.badge.${ending ? ENDING_TONES[details.outcome] : status}`, {}, ending ?? status),
    );
  }

  #drawBody() {
    const { name, status, result, diff, edited_arguments, attachments, details } = this.#call;
    const { command, code } = this.#arguments;
    const output = result === null ? this.#pane : readable(result);
    const isCommand = name === TERMINAL && typeof command === "string";
    const isCode = name === CODE && typeof code === "string";
    const drawnApart = [...(diff?.covers ?? []), isCommand && "command", isCode && "code"];
    const entries = Object.entries(this.#arguments).filter(([key]) => !drawnApart.includes(key));
    const list = el("dl", { tabindex: 0 }, entries.flatMap(([key, value]) => [el("dt", {}, visible(key)), el("dd", {}, visible(asText(value)))]));
    fill(
      this.#body,
      edited_arguments && section("You edited the arguments. The model asked for", el("pre", { tabindex: 0 }, asText(this.#call.arguments))),
      isCommand
        ? [el("pre.terminal.output", { tabindex: 0 }, el("span.command", {}, `$ ${visible(command)}\n`), output), entries.length && list]
        : [
            isCode && section("Code", el("pre", { tabindex: 0 }, visible(code))),
            (entries.length || !isCode) && section("Arguments", entries.length ? list : el("p.muted", {}, "None")),
            diff && section(diff.label, drawDiff(diff)),
            (result !== null || this.#output) && section(result === null ? "Progress" : "Result", el("pre.output", { tabindex: 0 }, output)),
          ],
      result === null && isCommand && this.#atLimit,
      status === "queued" && el("p.muted", {}, QUEUED),
      details?.sandbox && el("p.muted", {}, asText(details.sandbox)),
      attachments.length && storedAttachments(this.path, this.#call),
    );
  }

  #showWait() {
    const { signal, wakes_at } = this.#call;
    const words = ["Waits", signal && `for the signal “${visible(signal)}”`, wakes_at && `until ${new Date(wakes_at * 1000).toLocaleString()}`];
    const stop = el("button", { onclick: () => this.#send({ action: "deny" }) }, "Stop waiting");
    fill(this.#decision, el("p", {}, `${words.filter(Boolean).join(" ")}.`), el("div.actions", {}, stop));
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
    form.onsubmit = async (event) => {
      event.preventDefault();
      try {
        await this.#send(read());
      } catch (error) {
        problem.textContent = error.message;
        form.elements[0].focus();
      }
    };
    fill(this.#decision, form);
    form.elements[0].focus();
  }

  async #send(decision) {
    this.#summary.focus();
    this.busy = true;
    try {
      await this.decide({ call_id: this.#call.id, ...decision });
    } catch (error) {
      this.busy = false;
      if (error.status === 400 && decision.arguments) throw error; // For the form to show.
      if (this.node.isConnected) showProblem(error.message);
    }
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
