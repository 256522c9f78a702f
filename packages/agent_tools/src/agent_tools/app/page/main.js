// Joins the parts. The server holds all state: the page posts what the user does, and draws the events that follow.
import { follow, pathOf, request } from "./api.js";
import { Composer } from "./composer.js";
import { $, el, fill, formatDollars, icon, showProblem } from "./dom.js";
import { linkTo, openId, refreshSidebar, titleOf } from "./sidebar.js";
import { showStats } from "./stats.js";
import { scrollToEnd, Thread } from "./thread.js";

const ANNOUNCEMENTS = { idle: "The reply is complete.", waiting: "A call waits for your decision." };

// The token has become a cookie, and has no place in the address bar or the history.
const address = new URL(location);
address.searchParams.delete("token");
history.replaceState(null, "", address);

const config = await request("GET", "api/config").catch((error) => {
  showProblem(error.message);
  throw error;
});
const composer = new Composer(config, { onSend: send, onStop: () => post("stop"), onChange: change });
let id, settings, thread, unfollow, status, sent;
/** The message on its way, until a snapshot shows that the server has stored it. */
let unconfirmed;
/** Changes of settings, in order. A message waits for them. */
let saving = Promise.resolve();

function open() {
  id = openId();
  sent = 0;
  unconfirmed = status = undefined;
  thread = new Thread(pathOf(id), (decision) => post("decisions", decision));
  const groups = Object.fromEntries(config.groups.map(({ name, enabled }) => [name, enabled]));
  showSettings({ title: "", model: config.models[0], groups });
  showStatus({ status: "idle" });
  showUsage({});
  showProblem("");
  showConnection("");
  $("main").classList.toggle("empty", !id);
  composer.open(id);
  scrollToEnd();
  refreshSidebar();
  listen();
}

function listen() {
  unfollow?.();
  if (id) unfollow = follow(id, { onEvent, onLost: () => showConnection("The connection is lost. Trying again…"), onRefused });
}

function onRefused(error) {
  if (error.status !== 404) return showConnection(error.message);
  history.replaceState(null, "", "#");
  open();
  showProblem(error.message);
}

const countSent = ({ messages }) => messages.filter(({ role }) => role === "user").length;

const CUSTOM_EVENTS = {
  call: (call) => thread.putCall(call),
  call_progress: ({ call_id, text }) => thread.call(call_id)?.addOutput(text),
  markdown: ({ message_id, keep, blocks }) => thread.draft(message_id).redraft(keep, blocks),
  model_restarted: ({ message_id }) => thread.discard(message_id),
  reply: (message) => thread.put(message),
  usage: showUsage,
};

function onEvent(event) {
  if (event.type === "STATE_SNAPSHOT") showSnapshot(event.snapshot);
  if (event.type === "REASONING_MESSAGE_CONTENT") thread.draft(event.messageId.replace(/-reasoning$/, "")).addReasoning(event.delta);
  if (event.type === "CUSTOM") CUSTOM_EVENTS[event.name]?.(event.value);
}

function showSnapshot(conversation) {
  const { messages, error } = conversation;
  sent = countSent(conversation);
  if (unconfirmed && sent > unconfirmed.after) unconfirmed = undefined;
  if (unconfirmed?.accepted && conversation.status !== "running") checkArrival(unconfirmed);
  showConnection("");
  $("main").classList.toggle("empty", !messages.length && !error && !unconfirmed);
  thread.show(unconfirmed ? [...messages, unconfirmed.preview] : messages);
  showSettings(conversation);
  showUsage(conversation.usage, conversation.cost);
  showStatus(unconfirmed ? { status: "running" } : conversation);
  refreshSidebar();
}

function showSettings({ title, model, groups }) {
  settings = { title, model, groups };
  composer.showSettings(settings);
  $("title").textContent = id ? titleOf(settings) : "";
  document.title = title ? `${title} · ${config.title}` : config.title;
}

/** The cost comes only with a snapshot, and is null where a price is unknown. */
function showUsage({ input_tokens, output_tokens }, cost) {
  const [input, output] = [input_tokens, output_tokens].map((count) => count?.toLocaleString() ?? "?");
  const total = (input_tokens ?? 0) + (output_tokens ?? 0);
  const price = cost == null ? "" : `${formatDollars(cost)} · `;
  fill($("usage"), total && [`${price}${total.toLocaleString()} tokens`, el("span", {}, ` · ${input} in, ${output} out`)]);
}

function showStatus({ status: now, error }) {
  if (status === "running" && now !== "running") $("announcer").textContent = error ?? ANNOUNCEMENTS[now] ?? "";
  status = now;
  const running = (composer.busy = thread.busy = status === "running");
  $("main").classList.toggle("running", running);
  const resume = (label) => status === "unfinished" && el("button", { onclick: () => post("resume") }, label);
  if (running) fill($("status"), el("div.working", { role: "img", "aria-label": "Working" }, el("i"), el("i"), el("i")));
  else if (error) fill($("status"), el("div.notice.error", {}, icon("alert"), el("p", {}, error), resume("Retry")));
  else if (status !== "unfinished") fill($("status"));
  else fill($("status"), el("div.notice", {}, el("p", {}, "This turn ended before its answer was complete."), resume("Continue")));
}

function showConnection(problem) {
  fill($("connection"), problem).hidden = !problem;
}

/** Resolves to the server's answer, or to nothing once the problem is shown. */
async function post(route, body) {
  const path = `${pathOf(id)}/${route}`;
  showProblem("");
  await saving;
  return request("POST", path, body).catch((error) => showProblem(error.message));
}

async function send(message) {
  composer.busy = true;
  showProblem("");
  try {
    if (!id) {
      const made = await request("POST", "api/conversations", { model: settings.model, groups: settings.groups });
      history.pushState(null, "", linkTo(made.id));
      open();
    }
  } catch (error) {
    composer.restore(message);
    composer.busy = false;
    return showProblem(error.message);
  }
  const preview = { id: "unconfirmed", role: "user", text: message.text, attachments: [] };
  const mine = (unconfirmed = { message, preview, after: sent, id });
  thread.put(preview);
  showStatus({ status: "running" });
  scrollToEnd();
  const attachments = message.files.map(({ name, data }) => ({ name, data }));
  mine.accepted = await post("messages", { text: message.text, attachments });
  if (!mine.accepted && mine.id !== id) composer.restore(message);
  if (mine !== unconfirmed) return;
  if (mine.accepted) checkArrival(mine);
  else takeBack();
}

/** A run can fail before it stores its message. A snapshot cannot tell, for it may be older than the run. */
async function checkArrival(mine) {
  const now = await request("GET", pathOf(id)).catch(() => null);
  if (mine === unconfirmed && now && now.status !== "running" && countSent(now) <= mine.after) takeBack();
}

function takeBack() {
  composer.restore(unconfirmed.message);
  thread.discard(unconfirmed.preview.id);
  unconfirmed = undefined;
  showStatus({ status: "idle" });
  listen();
}

function change(changes) {
  const [before, changed] = [settings, id];
  showSettings({ ...settings, ...changes, groups: { ...settings.groups, ...changes.groups } });
  if (!id) return;
  saving = saving.then(() => request("PATCH", pathOf(changed), changes)).catch((error) => {
    showProblem(error.message);
    if (id === changed) showSettings(before);
  });
}

$("app-title").textContent = config.title;
$("open-stats").onclick = showStats;
addEventListener("hashchange", open);
addEventListener("renamed", ({ detail }) => detail.id === id && showSettings(detail));
open();
