// What a user has typed or attached and not yet sent, for each conversation. The text survives a reload.
import { showProblem } from "./dom.js";

const PREFIX = "agent-core.draft.";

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
    return this.#drafts.get(id) ?? { text: sessionStorage.getItem(this.#keyOf(id)) ?? "", files: [] };
  }

  change(id, changes) {
    const draft = { ...this.get(id), ...changes };
    this.#drafts.set(id, draft);
    sessionStorage.removeItem(this.#keyOf(id));
    try {
      if (draft.text) sessionStorage.setItem(this.#keyOf(id), draft.text);
    } catch {
      showProblem("This draft is too long for the browser to keep. It will be lost if you reload the page.");
    }
  }

  take(id) {
    const draft = this.get(id);
    this.change(id, { text: "", files: [] });
    return draft;
  }

  /** Puts a message before whatever has been typed since. */
  restore(id, message) {
    const { text, files } = this.get(id);
    this.change(id, { text: [message.text, text].filter(Boolean).join("\n"), files: [...message.files, ...files] });
  }

  #keyOf(id) {
    return this.#prefix + (id ?? "");
  }
}
