// What the agent remembers about the user, who can delete each fact.
import { request } from "./api.js";
import { $, el, fill, iconButton } from "./dom.js";

const EMPTY = "Nothing is remembered. Ask in a chat to have something remembered.";

const say = (text, isError) => fill($("memory-status"), el(isError ? "span.invalid" : "span.muted", {}, text));

export async function showMemory() {
  fill($("facts"));
  say("Loading…");
  $("memory").showModal();
  try {
    const facts = await request("GET", "api/memory");
    fill($("facts"), facts.map(row));
    say(facts.length ? "" : EMPTY);
  } catch (error) {
    say(error.message, true);
  }
}

function row({ id, text, remembered }) {
  const day = new Date(remembered * 1000).toLocaleDateString(undefined, { dateStyle: "medium" });
  // The next fact's button takes this one's place, where the second click of a double click would land.
  const button = iconButton("trash", `Forget: ${text}`, (event) => event.detail < 2 && forget(id, item), { title: "Forget" });
  const item = el("li", {}, el("div", {}, el("p", { dir: "auto" }, text), el("small.muted", {}, day)), button);
  return item;
}

async function forget(id, item) {
  try {
    await request("DELETE", `api/memory/${encodeURIComponent(id)}`);
  } catch (error) {
    if (error.status !== 404) return say(error.message, true);
  }
  if (!item.isConnected) return;
  (item.nextSibling ?? item.previousSibling ?? $("memory")).querySelector("button").focus();
  item.remove();
  say($("facts").firstChild ? "Forgotten." : EMPTY);
}
