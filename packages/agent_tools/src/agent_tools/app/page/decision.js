// What a waiting call asks of the user: an approval, a result, or the answer to an MCP server's question.
import { el, fill, showProblem } from "./dom.js";
import { field } from "./fields.js";
import { visible } from "./output.js";

/** What a decision is about. Another version of the conversation can have another call under the same id. */
export const askedBy = (call) => JSON.stringify([call.name, call.arguments, call.status, call.waiting_for]);

const valuesOf = (fields) => Object.fromEntries([...fields].map(([name, { read }]) => [name, read()]).filter(([, value]) => value !== undefined));
const nodesOf = (fields) => [...fields.values()].map(({ node }) => node);

export class DecisionView {
  node = el("fieldset.decision");
  #call;
  #scripts;
  #busy = false;
  #refusal = el("p.invalid", { role: "alert" });

  /** `decide` posts a decision, and the focus rests on `anchor` meanwhile. `forms` has those that are half typed. */
  constructor({ decide, forms }, anchor) {
    this.decide = decide;
    this.forms = forms;
    this.anchor = anchor;
  }

  /** `scripts` names the arguments that may have many lines. A form stays as it is while its question does. */
  update(call, scripts) {
    const changed = !this.#call || askedBy(call) !== askedBy(this.#call);
    [this.#call, this.#scripts] = [call, scripts];
    if (!changed) return;
    const typed = this.forms.get().find(({ id, asked }) => id === call.id && asked === askedBy(call))?.decision;
    if (typed) this.#reopen(typed);
    else if (call.waiting_for) this.#offerChoices();
    else if (call.signal || call.wakes_at) this.#showWait();
    else fill(this.node);
  }

  /** A conversation takes decisions only between runs. What it refused during one is over with it. */
  set busy(busy) {
    if (busy !== this.#busy) this.#refusal.remove();
    this.node.disabled = this.#busy = busy;
  }

  #reopen(typed) {
    if (this.#call.is_question) this.#askQuestion(typed);
    else if (typed.action === "approve") this.#askForArguments(typed);
    else if (typed.action === "deny") this.#askForReason(typed);
    else this.#askForResult(typed);
  }

  /** With no decision, forgets what was typed. */
  #keep(decision) {
    const others = this.forms.get().filter(({ id }) => id !== this.#call.id);
    this.forms.set(decision ? [...others, { id: this.#call.id, asked: askedBy(this.#call), decision }] : others);
  }

  #button(selector, label, decision) {
    return el(selector, { type: "button", onclick: () => this.#send(decision) }, label);
  }

  #showWait() {
    const { signal, wakes_at } = this.#call;
    const words = ["Waits", signal && `for the signal “${visible(signal)}”`, wakes_at && `until ${new Date(wakes_at * 1000).toLocaleString()}`];
    const stop = this.#button("button", "Stop waiting", { action: "deny" });
    fill(this.node, el("p", {}, `${words.filter(Boolean).join(" ")}.`), el("div.actions", {}, stop));
  }

  #offerChoices() {
    if (this.#call.is_question) return this.#askQuestion();
    const deny = el("button", { onclick: () => this.#askForReason() }, "Deny");
    if (this.#call.waiting_for === "result") {
      const answer = el("button.primary", { onclick: () => this.#askForResult() }, "Give result");
      return fill(this.node, el("p", {}, "This call waits for its result from you."), el("div.actions", {}, answer, deny));
    }
    const approve = this.#button("button.primary", "Approve", { action: "approve" });
    const edit = el("button", { onclick: () => this.#askForArguments() }, "Edit");
    fill(this.node, el("p", {}, visible(this.#call.reason ?? "This call needs your approval.")), el("div.actions", {}, approve, edit, deny));
  }

  /** It is shown at once, so it leaves the focus where it is. */
  #askQuestion(typed) {
    const { server, message, schema, url, problem } = this.#call.arguments;
    const asked = Object.entries(schema?.properties ?? {});
    const fieldFor = (name, about) => {
      const required = schema.required?.includes(name);
      const value = (typed ? typed.value[name] : about?.default) ?? (required && about?.type === "array" ? [] : undefined);
      return field(String(about?.title ?? name), about, value, { required });
    };
    const fields = new Map(asked.map(([name, about]) => [name, fieldFor(name, about)]));
    const address = /^https?:\/\//i.test(url) ? el("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, visible(url)) : url && visible(url);
    const words = el("p.question", { dir: "auto" }, el("strong", {}, `${server} asks: `), visible(String(message)));
    const label = url ? "I have done it" : fields.size ? "Send answer" : "Accept";
    const read = () => ({ action: "supply", value: fields.size ? valuesOf(fields) : true });
    this.#show([words, address && el("p", {}, address), ...nodesOf(fields)], label, read, this.#button("button", "Decline", { action: "deny" }), problem);
  }

  #askForArguments(typed) {
    const given = typed?.arguments ?? this.#call.edited_arguments ?? this.#call.arguments;
    const known = new Map(Object.entries(this.#call.parameters?.properties ?? {}));
    const fieldFor = (name, value) => field(name, known.get(name), value, { lines: this.#scripts.includes(name) || "ask" });
    const fields = new Map(Object.entries(given).map(([name, value]) => [name, fieldFor(name, value)]));
    const absent = [...known.keys()].filter((name) => !fields.has(name));
    const adder = (name) => {
      const button = el("button", { type: "button" }, `Add ${name}`);
      button.onclick = () => {
        const { node } = fields.set(name, fieldFor(name)).get(name);
        adders.before(node);
        button.remove();
        node.querySelector("input, textarea, select").focus();
      };
      return button;
    };
    const adders = el("div.actions.adders", {}, absent.map(adder));
    this.#ask([...nodesOf(fields), adders], "Approve edited call", () => ({ action: "approve", arguments: valuesOf(fields) }), typed);
  }

  #askForReason(typed) {
    const reason = el("input", { value: typed?.reason ?? "", placeholder: "What should the model do instead?" });
    this.#ask([el("label", {}, "Reason (optional)", reason)], "Deny call", () => ({ action: "deny", reason: reason.value }), typed);
  }

  #askForResult(typed) {
    const result = field("Result", {}, typed?.value ?? "", { lines: true });
    this.#ask([result.node], "Send result", () => ({ action: "supply", value: result.read() }), typed);
  }

  #ask(content, label, read, isReopened) {
    const back = () => {
      this.#keep();
      this.#offerChoices();
      this.node.querySelector("button").focus();
    };
    const form = this.#show(content, label, read, el("button", { type: "button", onclick: back }, "Back"));
    if (!isReopened) form.elements[0].focus();
  }

  #show(content, label, read, otherButton, earlierProblem) {
    const problem = el("p.invalid", { role: "alert" }, earlierProblem);
    const form = el("form", {}, content, problem, el("div.actions", {}, el("button.primary", {}, label), otherButton));
    form.oninput = () => {
      try {
        this.#keep(read());
      } catch {} // A value is not whole yet, so the last that was stays.
    };
    form.onsubmit = async (event) => {
      event.preventDefault();
      try {
        await this.#send(read());
      } catch (error) {
        problem.textContent = error.message;
        form.elements[0].focus({ preventScroll: true }); // A long form's first field is far from its problem.
        problem.scrollIntoView({ block: "nearest" });
      }
    };
    fill(this.node, form);
    return form;
  }

  async #send(decision) {
    const asked = askedBy(this.#call);
    this.anchor.focus();
    this.#refusal.remove();
    this.node.disabled = true;
    try {
      await this.decide({ call_id: this.#call.id, ...decision });
      this.#keep();
    } catch (error) {
      this.node.disabled = this.#busy;
      if (error.status === 400 && (decision.arguments || "value" in decision)) throw error; // For the form to show.
      // Another tab may have been first. The refusal stands with the question, so that it goes when that does.
      if (error.status === 409) asked === askedBy(this.#call) && this.node.append(fill(this.#refusal, error.message));
      else if (this.node.isConnected) showProblem(error.message);
    }
  }
}
