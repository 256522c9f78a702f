// One tool call: its line in the reply, what opens under it, and the decision that it may wait for.
import { storedAttachments } from "./attachments.js";
import { askedBy, DecisionView } from "./decision.js";
import { el, fill, formatSeconds, icon } from "./dom.js";
import { asText } from "./fields.js";
import { KEPT_CHARS, readable, visible } from "./output.js";

const TERMINAL = "run_terminal_command";
const CODE = "run_code";
const ENDING_TONES = { succeeded: "done", failed: "failed", timed_out: "failed", stopped: "interrupted", lost: "interrupted", running: "running" };
const LOST = "It has ended, and nothing recorded how, as happens when the server is stopped.";
/** The state of a job that the conversation has no record of, such as one that a fork's original began. */
const UNRECORDED = { outcome: "lost", ending: "ended" };
const UNFOLDED_INNER_CALLS = 8;
const AT_LIMIT = `Only the first ${KEPT_CHARS.toLocaleString()} characters are shown live. The command goes on, and its last lines come when it ends.`;
const QUEUED = "It runs after the earlier calls of this reply.";
const DIFF_CLASSES = { "+": "added", "-": "removed", " ": "same", "@": "gap" };

const section = (label, content) => el("section", {}, el("p.label", {}, label), content);

export class CallView {
  #call;
  #shown;
  #output = "";
  #pane = el("span");
  #atLimit = el("p.muted", { hidden: true, role: "status" }, AT_LIMIT);
  #summary = el("summary");
  #body = el("div.body");
  #decision;
  #job;
  #inner = el("div.calls.inner");
  #unfold = el("button.unfold", { hidden: true, onclick: () => this.#inner.classList.toggle("folded") });
  #openedItself = false;

  constructor(path, deciding) {
    this.path = path;
    this.#decision = new DecisionView(deciding, this.#summary);
    this.node = el("details.call", {}, this.#summary, this.#body, this.#unfold, this.#inner, this.#decision.node);
    this.#summary.addEventListener("click", () => (this.#openedItself = false));
  }

  get call() {
    return this.#call;
  }

  /** A call that left a job running shows how that job stands now, which `jobs` says. */
  update(call, jobs) {
    this.#job = call.details?.outcome === "running" && call.details.job ? (jobs[call.details.job] ?? UNRECORDED) : undefined;
    const shown = JSON.stringify([call, this.#job]);
    if (shown === this.#shown) return;
    const changed = !this.#call || askedBy(call) !== askedBy(this.#call);
    [this.#call, this.#shown] = [call, shown];
    this.node.dataset.status = call.status;
    this.#drawSummary();
    this.#keepingPlace(() => this.#drawBody());
    this.#decision.update(call, this.#drawnApart);
    if (!changed) return;
    if (call.status === "waiting" || (call.status === "running" && call.name === TERMINAL)) this.#reveal();
    else if (this.#openedItself && call.result !== null && call.name !== TERMINAL) this.node.open = false;
  }

  /** Takes in a call that was made inside this one. Of many, only those that have not ended stay in sight. */
  adopt(view, id) {
    // Those of code are numbered as they are made, and heard of only as they begin.
    view.node.dataset.number = /~(\d+)$/.exec(id)?.[1];
    let next = null;
    for (let node = this.#inner.lastChild; +node?.dataset.number > +view.node.dataset.number; node = node.previousSibling) next = node;
    this.#inner.insertBefore(view.node, next);
    const count = this.#inner.childElementCount;
    if (count === UNFOLDED_INNER_CALLS + 1) this.#inner.classList.add("folded");
    this.#unfold.hidden = count <= UNFOLDED_INNER_CALLS;
    this.#unfold.textContent = `${count.toLocaleString()} calls`;
    if (count === 1 && this.#call.status === "running") this.#reveal();
  }

  /** Puts its inner calls in the stored order, moving none that need not be. */
  arrange(views) {
    if (views.some(({ node }, index) => node !== this.#inner.children[index])) this.#inner.prepend(...views.map(({ node }) => node));
  }

  #reveal() {
    this.#openedItself ||= !this.node.open;
    this.node.open = true;
  }

  set busy(busy) {
    this.#decision.busy = busy;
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

  /** The names of the arguments that are drawn as a diff, a command or code. */
  get #drawnApart() {
    const script = { [TERMINAL]: "command", [CODE]: "code" }[this.#call.name];
    return [...(this.#call.diff?.covers ?? []), typeof this.#arguments[script] === "string" && script];
  }

  #drawSummary() {
    const { name, status, duration, started_at, details } = this.#call;
    const { ending, outcome } = this.#job ?? { ending: this.#call.ending, outcome: details?.outcome };
    const stopped = status === "interrupted" && details?.outcome === "stopped";
    const gist = this.#call.is_question ? this.#arguments.message : Object.values(this.#arguments).find((value) => typeof value !== "object");
    fill(
      this.#summary,
      icon("chevron"),
      el("span.name", {}, name),
      el("span.gist", {}, visible(String(gist ?? "").slice(0, 200))),
      stopped && el("span.duration", {}, "stopped"),
      el("span.duration", { "data-since": status === "running" && started_at }, duration != null && !this.#job && formatSeconds(duration)),
      el(`span.badge.${ending ? ENDING_TONES[outcome] : status}`, {}, ending ?? status),
    );
  }

  #drawBody() {
    if (this.#call.is_question && this.#call.waiting_for) return fill(this.#body); // Its form says it all.
    const { name, status, result, diff, edited_arguments, attachments, details } = this.#call;
    const { command, code } = this.#arguments;
    const output = result === null ? this.#pane : readable(result);
    const isCommand = name === TERMINAL && typeof command === "string";
    const isCode = name === CODE && typeof code === "string";
    const drawnApart = this.#drawnApart;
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
      this.#job && this.#job.outcome !== "running" && el("p.muted", {}, this.#job.outcome === "lost" ? LOST : `It has ended since: ${this.#job.ending}.`),
      details?.sandbox && el("p.muted", {}, asText(details.sandbox)),
      attachments.length && storedAttachments(this.path, this.#call),
    );
  }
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
