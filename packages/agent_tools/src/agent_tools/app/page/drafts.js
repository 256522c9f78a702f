// What a user has typed or attached and not yet sent, for each conversation. It is kept in the tab's storage too, and
// so survives a reload. Of a file that is too large for that, only the name does, so that its loss can be said.
import { showProblem } from "./dom.js";

const PREFIX = "agent-core.draft.";
/** A tab's storage holds about five million characters, and text comes first. */
const MAX_FILE_CHARS = 2_000_000;
/**
 * `attempt` describes a request for this very message that may have arrived. `edits` are of messages, `forms` of calls.
 * Only the new chat has `strays`: the ids of conversations that were made for a message which came back.
 */
const EMPTY = { text: "", files: [], attempt: null, edits: [], forms: [], strays: [] };

export class Drafts {
  #prefix;
  #drafts = new Map();

  /** A tab's storage outlasts a session, so what other users have left in it is removed. */
  constructor(user) {
    this.#prefix = `${PREFIX}${user}.`;
    for (const key of Object.keys(sessionStorage)) {
      if (key.startsWith(PREFIX) && !key.startsWith(this.#prefix)) sessionStorage.removeItem(key);
    }
  }

  get(id) {
    if (!this.#drafts.has(id)) this.#drafts.set(id, Object.fromEntries(Object.keys(EMPTY).map((field) => [field, this.#read(id, field)])));
    return this.#drafts.get(id);
  }

  change(id, changes) {
    if (changes.files || ("text" in changes && changes.text !== this.get(id).text)) changes = { attempt: null, ...changes };
    this.#drafts.set(id, { ...this.get(id), ...changes });
    for (const [field, value] of Object.entries(changes)) {
      const isKept = field === "files" ? this.#writeFiles(id, value) : this.#write(id, field, value);
      if (!isKept) showProblem("This draft is too long for the browser to keep. It will be lost if you reload the page.");
    }
  }

  /** The message in the box. */
  take(id) {
    const { text, files, attempt } = this.get(id);
    this.change(id, { text: "", files: [] });
    return { text, files, attempt };
  }

  /** Puts a message before whatever has been typed since, which makes it another message. */
  restore(id, message) {
    const { text, files } = this.get(id);
    const attempt = text || files.length ? null : message.attempt;
    this.change(id, { text: [message.text, text].filter(Boolean).join("\n"), files: [...message.files, ...files], attempt });
  }

  /** Moves all that a conversation has to the new chat. False if that is nothing. */
  rescue(id) {
    const { text, files } = this.take(id);
    const texts = [...this.get(id).edits.map((edit) => edit.text), text].filter(Boolean);
    this.change(id, { edits: [], forms: [] });
    if (!texts.length && !files.length) return false;
    this.restore(null, { text: texts.join("\n"), files });
    return true;
  }

  /** Removes the files that a reload has left only the names of, and gives those. */
  takeLost(id) {
    const { files, attempt } = this.get(id);
    const lost = files.filter(({ data }) => data === undefined);
    if (lost.length) this.change(id, { files: files.filter((file) => !lost.includes(file)), attempt });
    return lost.map(({ name }) => name);
  }

  #read(id, field) {
    const stored = sessionStorage.getItem(this.#keyOf(id, field));
    if (stored === null) return EMPTY[field];
    return field === "text" ? stored : JSON.parse(stored);
  }

  #writeFiles(id, files) {
    const size = files.reduce((sum, { data = "" }) => sum + data.length, 0);
    return (size <= MAX_FILE_CHARS && this.#write(id, "files", files)) || this.#write(id, "files", files.map(({ name }) => ({ name })));
  }

  #write(id, field, value) {
    sessionStorage.removeItem(this.#keyOf(id, field));
    try {
      if (value && value.length !== 0) sessionStorage.setItem(this.#keyOf(id, field), field === "text" ? value : JSON.stringify(value));
      return true;
    } catch {
      return false;
    }
  }

  #keyOf(id, field) {
    return `${this.#prefix}${field}.${id ?? ""}`;
  }
}
