// The messages of the open conversation. Nodes are kept between snapshots, so focus and open folds survive.
import { storedAttachments } from "./attachments.js";
import { CallView } from "./call.js";
import { $, copyButton, el, errorNotice, fill, icon } from "./dom.js";
import { build } from "./markdown.js";

const ENDINGS = { length: "Cut off at the length limit", filter: "Cut off by a content filter", cancelled: "Stopped" };
const REJECTED = "Not accepted, so the model was asked again";

/** Whether it may have to be scrolled, which must work by keyboard too. */
const isLong = (text) => text.length > 300 || text.split("\n").length > 10;

/** A link to a page, or a passage of the documents, which opens in place. */
function source({ url, title, path, place, text }) {
  if (!path) return build(["a", { href: url, title: url }, title || url]);
  return el("details.passage", {}, el("summary", {}, icon("chevron"), el("b", {}, url), place), el("blockquote", { tabindex: 0 }, text));
}

class ReplyView {
  #shown;
  #noted;
  notes = el("div.compactions");
  speaker = el("p.speaker");
  thoughts = el("div");
  reasoning = el("details.reasoning", { hidden: true }, el("summary", {}, icon("chevron"), "Reasoning"), this.thoughts);
  prose = el("div.prose");
  sources = el("div.sources");
  calls = el("div.calls");
  handover = el("p.speaker");
  footer = el("footer");
  node = el("article.reply", { "aria-label": "Reply" }, this.notes, this.speaker, this.reasoning, this.prose, this.sources, this.calls, this.handover, this.footer);

  update({ text, reasoning, blocks, sources, invented_sources = [], calls, finish_reason, rejected }, models) {
    const shown = JSON.stringify([text, reasoning, calls.length, models, finish_reason, rejected]);
    if (shown === this.#shown) return;
    this.#shown = shown;
    this.thoughts.textContent = reasoning;
    this.reasoning.hidden = !reasoning;
    fill(this.prose, blocks.map(build));
    fill(this.sources, sources.map(source), invented_sources.map((id) => el("p.invented", {}, icon("alert"), `No search gave [${id}], so it is not a source.`)));
    this.node.classList.toggle("rejected", rejected);
    const note = rejected ? REJECTED : (ENDINGS[finish_reason] ?? (!text && !calls.length && "The model gave an empty reply"));
    const about = !calls.length && text && !rejected ? [copyButton("Copy reply", () => text), el("span.model", {}, models.join(", "))] : [];
    fill(this.footer, about, note && el("span.ending", {}, note));
  }

  showCompactions(changes = []) {
    const noted = JSON.stringify(changes);
    if (noted !== this.#noted) fill(this.notes, changes.map(compactionNote));
    this.#noted = noted;
  }

  /** The reply that carries this one on shows its text too. */
  giveWay() {
    this.#shown = undefined;
    fill(this.prose);
    fill(this.footer);
  }

  addReasoning(text) {
    this.reasoning.hidden = false;
    this.thoughts.append(text);
  }

  /** Keeps the first blocks of a reply that is still coming, and replaces the others. */
  redraft(keep, blocks) {
    while (this.prose.childNodes.length > keep) this.prose.lastChild.remove();
    for (const block of blocks) this.prose.append(build(block));
  }
}

/** A clearing or a summary. The latest summary opens to show its text. */
function compactionNote({ text, summary }) {
  if (!summary) return el("p.speaker", {}, text);
  return el("details.reasoning", {}, el("summary.speaker", {}, icon("chevron"), text), el("div", { dir: "auto" }, summary));
}

export class Thread {
  /** By the id of the reply that follows them. */
  #compactions = new Map();
  #messages = new Map();
  #calls = new Map();
  #drafts = new Set();
  #busy = false;
  /** Those that have written the latest answer. */
  #models = new Set();
  /** The agent of the latest reply, unless that reply has told of its successor. */
  #agent;
  #latest;
  #jobs = {};

  constructor(path, deciding) {
    this.path = path;
    this.deciding = deciding;
    fill($("thread"));
  }

  /** Makes the thread match a snapshot. A run that is going on is replayed after it. */
  show(messages, compactions) {
    this.#compactions = Map.groupBy(compactions, ({ before }) => before);
    // Another version has the same ids for other messages, so all goes from the first that differs.
    let differs = false;
    for (const [index, [id, { input }]] of [...this.#messages].entries()) {
      differs ||= id !== messages[index]?.id || this.#drafts.has(id) || (input && input !== JSON.stringify(messages[index]));
      if (differs) this.discard(id);
    }
    const callIds = new Set(messages.flatMap(({ calls = [] }) => calls.map(({ id }) => id)));
    for (const [id, call] of this.#calls) {
      if (call.node.isConnected && callIds.has(id)) call.clearOutput();
      else {
        call.node.remove();
        this.#calls.delete(id);
      }
    }
    this.#agent = undefined;
    for (const message of messages) this.put(message);
  }

  put(message) {
    if (message.role === "user") {
      this.#models.clear();
      return this.#viewOf(message.id, () => this.#userView(message));
    }
    const reply = this.#viewOf(message.id, () => new ReplyView());
    this.#drafts.delete(message.id);
    if (message.model && !message.rejected) this.#models.add(message.model);
    reply.update(message, [...this.#models]);
    reply.showCompactions(this.#compactions.get(message.id));
    if (message.continues) this.#before(message.id)?.giveWay();
    const tookOver = this.#agent && message.agent && message.agent !== this.#agent;
    reply.speaker.textContent = tookOver ? `${message.agent} took over` : "";
    this.#agent = message.agent ?? this.#agent;
    this.#latest = { reply, ids: message.calls.filter(({ parent }) => !parent).map(({ id }) => id) };
    for (const call of message.calls) this.putCall(call, reply);
    for (const [parent, inner] of Map.groupBy(message.calls, ({ parent }) => parent)) this.call(parent)?.arrange(inner.map(({ id }) => this.call(id)));
    this.#showHandover();
  }

  /** An inner call goes beneath its parent, and any other into its reply. */
  putCall(call, reply) {
    if (!this.#calls.has(call.id)) {
      const parent = this.#calls.get(call.parent);
      if (!parent && !reply) return;
      const view = new CallView(this.path, this.deciding);
      view.busy = this.#busy;
      this.#calls.set(call.id, view);
      if (parent) parent.adopt(view, call.id);
      else reply.calls.append(view.node);
    }
    // A job's own record comes a moment after the live call that has started it.
    if (!reply && call.details?.outcome === "running") this.#jobs[call.details.job] ??= { outcome: "running", ending: call.ending };
    this.#calls.get(call.id).update(call, this.#jobs);
    if (!reply && !call.parent) this.#showHandover();
  }

  showJobs(jobs) {
    Object.assign(this.#jobs, jobs);
    for (const view of this.#calls.values()) if (view.call.details?.job) view.update(view.call, this.#jobs);
  }

  /** Another agent has the conversation as soon as all the calls of the reply that hands it over have ended. */
  #showHandover() {
    if (!this.#latest) return;
    const { reply, ids } = this.#latest;
    const hasEnded = ids.every((id) => this.call(id)?.call.result != null);
    const handoff = hasEnded && ids.map((id) => this.call(id).call).find(({ status, details }) => status === "done" && details?.handed_to);
    reply.handover.textContent = handoff ? `${handoff.details.handed_to} took over` : "";
    if (handoff) this.#agent = undefined;
  }

  /** A snapshot may have it already, since a run is replayed after one. */
  addCompaction(change) {
    const others = (this.#compactions.get(change.before) ?? []).filter(({ text }) => text !== change.text);
    this.#compactions.set(change.before, [...others, change]);
    this.draft(change.before).showCompactions(this.#compactions.get(change.before));
  }

  draft(id) {
    this.#drafts.add(id);
    return this.#viewOf(id, () => new ReplyView());
  }

  redraft({ message_id, keep, blocks, continues }) {
    this.draft(message_id).redraft(keep, blocks);
    if (continues) this.#before(message_id)?.giveWay();
  }

  discard(id) {
    this.#messages.get(id)?.node.remove();
    this.#messages.get(id)?.notice?.remove();
    this.#messages.delete(id);
    this.#drafts.delete(id);
  }

  nodeOf(id) {
    return this.#messages.get(id)?.node;
  }

  call(id) {
    return this.#calls.get(id);
  }

  set busy(busy) {
    this.#busy = busy;
    for (const call of this.#calls.values()) call.busy = busy;
  }

  #before(id) {
    const ids = [...this.#messages.keys()];
    const view = this.#messages.get(ids[ids.indexOf(id) - 1]);
    return view instanceof ReplyView ? view : null;
  }

  #viewOf(id, make) {
    if (!this.#messages.has(id)) {
      const view = make();
      this.#messages.set(id, view);
      $("thread").append(...[view.notice, view.node].filter(Boolean));
    }
    return this.#messages.get(id);
  }

  #userView(message) {
    const bubble = message.text && el("div.bubble", { dir: "auto", tabindex: isLong(message.text) && 0 }, message.text);
    const node = el("article.user", { "aria-label": "You" }, storedAttachments(this.path, message), bubble);
    const view = { input: JSON.stringify(message), node };
    if (message.earlier_error) view.notice = errorNotice(message.earlier_error);
    else if ([...this.#messages.values()].at(-1)?.input) view.notice = el("div.notice", {}, el("p", {}, "This turn ended without an answer."));
    return view;
  }
}

// The view follows new text until the reader scrolls up, and again once they are back at the end.
const scroller = $("scroller");
let following = true;
let lastTop = 0;

export function scrollToEnd() {
  following = true;
  scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
}

export function scrollTo(node) {
  following = false;
  node.scrollIntoView({ block: "center" });
  scroller.onscroll();
}

scroller.onscroll = () => {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 4;
  if (atEnd || scroller.scrollTop < lastTop) following = atEnd;
  lastTop = scroller.scrollTop;
  $("to-end").hidden = following;
};
// A wheel's scrolling is reported late, when new text may already have pulled the view back.
scroller.addEventListener("wheel", ({ deltaY }) => (following &&= deltaY >= 0 || !scroller.scrollTop), { passive: true });
// Opening a fold must not scroll it out of sight.
scroller.onclick = (event) => {
  if (event.target.closest("summary") && !$("main").classList.contains("running")) following = false;
};
$("to-end").onclick = scrollToEnd;
const sizes = new ResizeObserver(() => following && scrollToEnd());
sizes.observe($("column"));
sizes.observe(scroller);
