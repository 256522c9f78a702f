// Joins the parts. The server holds all state: the page posts what the user does, and draws the events that follow.
import { follow, newKey, pathOf, request, signIn } from "./api.js";
import { Composer } from "./composer.js";
import { $, el, errorNotice, fill, formatCost, ignoreSecondClicks, showNotice, showProblem, TOUCH } from "./dom.js";
import { Drafts } from "./drafts.js";
import { showJobs } from "./jobs.js";
import { markHit } from "./marks.js";
import { showMemory } from "./memory.js";
import { showPlan } from "./plan.js";
import { QueueView } from "./queue.js";
import { SettingsView } from "./settings.js";
import { linkTo, openId, refreshSidebar, showSidebar, takeWords, titleOf } from "./sidebar.js";
import { continueSignIn } from "./sign-in.js";
import { showStats } from "./stats.js";
import { scrollTo, scrollToEnd, Thread } from "./thread.js";
import { Versions } from "./versions.js";

const ANNOUNCEMENTS = { idle: "The reply is complete.", waiting: "A call waits for your decision." };
const REPEATED = "That had already arrived, so it was not sent again.";
/** The reason for a failure is stored a moment after its run has ended. */
const PATIENT_CHECKS = 6;
const CHECK_MS = 500;

const config = await signIn().catch((error) => {
  showProblem(error.message);
  throw error;
});
const drafts = new Drafts(config.user);
const composer = new Composer(config, drafts, { onSend, onStop: stop });
const settingsView = new SettingsView(config, change);
const queue = new QueueView(unqueue);
const modelKey = `agent-core.model.${config.user}`;
const lateProblems = new Map();
let id, settings, thread, versions, unfollow, status, sent, lastProgress, configTimer, isAsleep;
/** The latest message's delivery. It resolves to the id of the conversation that the message is in, if any. */
let sending = Promise.resolve(null);
/** The message on its way, until a snapshot shows that the server has stored it. */
let unconfirmed;
/** The status in the latest snapshot. */
let reported;
/** Where a search has found its words, until a snapshot has shown that. */
let hit;
/** Changes of settings, in order. A message waits for them. */
let saving = Promise.resolve();

function open(choices = defaultChoices()) {
  id = openId();
  sent = 0;
  unconfirmed = hit = status = lastProgress = undefined;
  thread = new Thread(pathOf(id), { decide: (decision) => post("decisions", decision), forms: draftOf(id, "forms") });
  versions = new Versions(thread, changeVersions, draftOf(id, "edits"));
  showSettings({ ...choices, title: "" });
  reported = { status: "idle" };
  showStatus(reported);
  showUsage({});
  showPlan([]);
  queue.show(id, { queued: [] });
  showBackground({});
  isAsleep = false;
  showProblem(lateProblems.get(id) ?? "");
  lateProblems.delete(id);
  showConnection("");
  $("main").classList.toggle("empty", !id);
  composer.open(id);
  scrollToEnd();
  refreshSidebar();
  const words = takeWords();
  if (words) openAtHit(words);
  else listen();
}

const draftOf = (id, field) => ({ get: () => drafts.get(id)[field], set: (value) => drafts.change(id, { [field]: value }) });

/** The server first goes to the version that has the words. */
async function openAtHit(words) {
  const opened = thread;
  unfollow?.();
  const found = await attempt("find", { q: words });
  if (thread !== opened) return;
  hit = found;
  listen();
}

/** A new chat has the model that was last chosen. */
function defaultChoices() {
  const model = config.models.find((name) => name === localStorage.getItem(modelKey)) ?? config.models[0];
  return { model, groups: Object.fromEntries(config.groups.map(({ name, enabled }) => [name, enabled])) };
}

function listen() {
  unfollow?.();
  if (id) unfollow = follow(id, { onEvent, onLost: () => showConnection("The connection is lost. Trying again…"), onRefused });
}

async function onRefused(error) {
  if (error.status !== 404) return showConnection(error.message);
  const gone = id;
  if (!(await refreshConfig())) return;
  leave(gone);
  showProblem(error.message);
}

const countSent = ({ messages }) => messages.filter(({ role }) => role === "user").length;

const CUSTOM_EVENTS = {
  call: (call) => thread.putCall(call),
  call_progress: ({ call_id, text }) => thread.call(call_id)?.addOutput(text),
  compacted: (change) => thread.addCompaction(change),
  markdown: (change) => thread.redraft(change),
  model_restarted: ({ message_id }) => thread.discard(message_id),
  plan: ({ steps }) => showPlan(steps),
  reply: (message) => thread.put(message),
  settings: (now) => {
    showSettings(now);
    queue.show(id, now);
    showBackground(now.jobs);
  },
  usage: showUsage,
};

function onEvent(event) {
  if (event.type === "STATE_SNAPSHOT") showSnapshot(event.snapshot);
  if (event.type === "REASONING_MESSAGE_CONTENT") thread.draft(event.messageId.replace(/-reasoning$/, "")).addReasoning(event.delta);
  if (event.type === "CUSTOM") CUSTOM_EVENTS[event.name]?.(event.value);
}

function showSnapshot(conversation) {
  const { messages, error } = conversation;
  // A turn that another tab has begun or ended outdates what went wrong here.
  const progress = `${conversation.status} ${messages.length}`;
  if (lastProgress && progress !== lastProgress) showProblem("");
  lastProgress = progress;
  sent = countSent(conversation);
  if (unconfirmed && sent > unconfirmed.after) {
    unconfirmed.hasArrived = true;
    unconfirmed = undefined;
  }
  showConnection("");
  $("main").classList.toggle("empty", !messages.length && !conversation.versions.length && !error && !unconfirmed);
  thread.show(unconfirmed ? [...messages, unconfirmed.preview] : messages, conversation.compactions);
  showPlan(conversation.plan);
  queue.show(id, conversation);
  showBackground(conversation.jobs);
  isAsleep = Boolean(messages.at(-1)?.calls?.some(({ signal, wakes_at }) => signal || wakes_at));
  versions.show(conversation);
  showSettings(conversation);
  showUsage(conversation.usage, formatCost(conversation));
  reported = { status: conversation.status, error };
  showStatus(unconfirmed ? { status: "running" } : reported);
  if (thread.nodeOf(hit?.message)) scrollTo(markHit(thread.nodeOf(hit.message), hit.words));
  hit = undefined;
  refreshSidebar();
}

function showSettings({ title, model, groups, handed_to }) {
  settings = { title, model, groups, handed_to };
  settingsView.show(settings);
  $("title").textContent = id ? titleOf(settings) : "";
  document.title = title ? `${title} · ${config.title}` : config.title;
}

function showBackground(jobs) {
  thread.showJobs(jobs);
  showJobs(jobs, (job) => attempt("stop-job", { job }));
}

/** Its text returns to the box. */
async function unqueue(message) {
  const of = id;
  if (!(await attempt("dequeue", { message: message.id })) || of !== id) return;
  composer.restore(of, { text: message.text, files: [] });
  if (message.attachments.length) showNotice(`To send it, attach again: ${message.attachments.map(({ name }) => name).join(", ")}.`);
  composer.focus();
}

/** What is queued was meant for this version, and must not run in another. */
async function changeVersions(route, body) {
  const of = id;
  if (route === "withdraw" || route === "version") for (const message of queue.messages.toReversed()) if (of === id) await unqueue(message);
  if (of === id) return attempt(route, body);
}

/** The cost comes only with a snapshot. A stopped reply has one, though nobody has counted its tokens. */
function showUsage({ input_tokens, output_tokens }, cost) {
  const [input, output] = [input_tokens, output_tokens].map((count) => count?.toLocaleString() ?? "?");
  const total = (input_tokens ?? 0) + (output_tokens ?? 0);
  const price = cost ? `${cost} · ` : "";
  if (total) fill($("usage"), `${price}${total.toLocaleString()} tokens`, el("span", {}, ` · ${input} in, ${output} out`));
  else fill($("usage"), sent && cost);
}

function showStatus({ status: now, error }) {
  if (["running", "waiting"].includes(status) && now !== status && now !== "running") {
    $("announcer").textContent = error ?? (isAsleep ? "The turn waits." : ANNOUNCEMENTS[now]) ?? "";
    if (config.groups.some(({ server }) => server)) refreshConfig();
  }
  if ($("status").contains(document.activeElement)) (TOUCH.matches ? $("scroller") : $("text")).focus();
  status = now;
  const running = (composer.busy = thread.busy = status === "running");
  $("main").classList.toggle("running", running);
  const canResume = status === "unfinished" || (status === "waiting" && isAsleep);
  const resume = (label) => canResume && el("button", { onclick: () => attempt("resume") }, label);
  if (running) fill($("status"), el("div.working", { role: "img", "aria-label": "Working" }, el("i"), el("i"), el("i")));
  else if (error) fill($("status"), errorNotice(error, resume("Retry")));
  else if (status !== "unfinished") fill($("status"));
  else fill($("status"), el("div.notice", {}, el("p", {}, "This turn ended before its answer was complete."), resume("Continue")));
}

function showConnection(problem) {
  fill($("connection"), problem).hidden = !problem;
}

async function post(route, body) {
  const path = `${pathOf(id)}/${route}`;
  showProblem("");
  await saving;
  const answer = await request("POST", path, body);
  if (answer?.repeated) showNotice(REPEATED);
  return answer;
}

/** Resolves to the server's answer, or to nothing once the problem is reported. */
function attempt(route, body) {
  const of = id;
  return post(route, body).catch((error) => report(of, error.message));
}

/** A problem that comes after its conversation was left waits for the user to return. */
function report(of, message) {
  if (of === id) showProblem(message);
  else lateProblems.set(of, message);
}

function stop() {
  const of = id;
  // A run cannot be stopped before the server has it.
  sending.then((home) => id && id === (of ?? home) && status === "running" && attempt("stop"));
}

function onSend(message) {
  // The running turn may be this very message's, which the server cannot tell until it has stored it.
  const mayBeRunning = composer.busy && message.attempt?.isQueued === false;
  // To send it now would be refused, end a timer, or put it ahead of earlier messages.
  const isQueued = (composer.busy || isAsleep || !queue.isEmpty) && !mayBeRunning;
  sending = isQueued ? enqueue(message, sending) : send(message);
}

/** True if the server had it already. A message that may have arrived keeps its key, for the next try. */
async function deliver(message, home, isQueued) {
  const earlier = message.attempt;
  message.attempt = { key: earlier?.key ?? newKey(), isQueued };
  const body = { text: message.text, attachments: message.files.map(({ name, data }) => ({ name, data })), key: message.attempt.key };
  await saving;
  const answer = await request("POST", `${pathOf(home)}/${isQueued ? "queue" : "messages"}`, body).catch((error) => {
    if (error.status < 500) message.attempt = earlier;
    throw error;
  });
  if (answer?.repeated && home === id) showNotice(REPEATED);
  return answer?.repeated;
}

async function send(message) {
  const mine = { message, id, after: sent, isFirst: !id, settings, checks: 0 };
  mine.preview = { id: "unconfirmed", role: "user", text: message.text, attachments: [] };
  composer.busy = true;
  showProblem("");
  try {
    if (mine.isFirst) mine.id = await create();
    if (mine.id === id) showUnconfirmed(mine);
    if (await deliver(message, mine.id, false)) dropUnconfirmed(mine);
    else setTimeout(checkArrival, CHECK_MS, mine);
    return mine.id;
  } catch (error) {
    const home = await takeBack(mine);
    report(home, error.message);
    return home;
  }
}

async function enqueue(message, earlier) {
  const of = id;
  const arrived = queue.expect(of, message);
  const made = await earlier; // It may be the first message, which makes the conversation.
  const home = of ?? made;
  try {
    if (!home) return composer.restore(null, message);
    showProblem("");
    await deliver(message, home, true);
    scrollToEnd();
  } catch (error) {
    composer.restore(home, message);
    report(home, error.message);
  } finally {
    arrived();
  }
  return home;
}

/** The page chooses the id, so that it can remove the conversation if the answer is lost. */
async function create() {
  const made = newKey();
  try {
    await request("POST", "api/conversations", { id: made, model: settings.model, groups: settings.groups });
  } catch (error) {
    await removeStrays(made);
    throw error;
  }
  removeStrays();
  if (id) return made; // The user has gone to another conversation.
  composer.restore(made, composer.take(null));
  history.pushState(null, "", linkTo(made));
  open(settings);
  return made;
}

const isUnused = ({ messages, versions, status }) => !messages.length && !versions.length && status !== "running";

/** Removes conversations that were made in vain. While the server is out of reach, they are kept for a later call. */
async function removeStrays(...more) {
  const strays = draftOf(null, "strays");
  strays.set([...strays.get(), ...more]);
  for (const stray of strays.get()) {
    try {
      if (isUnused(await request("GET", pathOf(stray))) && stray !== id) await request("DELETE", pathOf(stray)).then(refreshSidebar);
    } catch (error) {
      if (error.status !== 404) return;
    }
    strays.set(strays.get().filter((other) => other !== stray));
  }
}

function showUnconfirmed(mine) {
  unconfirmed = mine;
  thread.put(mine.preview);
  showStatus({ status: "running" });
  scrollToEnd();
}

function dropUnconfirmed(mine) {
  if (mine.id !== id) return;
  thread.discard(mine.preview.id);
  unconfirmed = lastProgress = undefined;
  showStatus(reported);
  listen();
}

/** A run can fail before it stores its message. A snapshot cannot tell, for it may be older than the run. */
async function checkArrival(mine) {
  if (mine.hasArrived) return;
  const again = () => void setTimeout(checkArrival, CHECK_MS, mine);
  const now = await request("GET", pathOf(mine.id)).catch((error) => (error.status < 500 ? null : again()));
  if (!now) return;
  if (countSent(now) > mine.after) return refreshSidebar(); // The user may have left, and so have had no snapshot.
  if (now.status === "running" || (!now.error && ++mine.checks < PATIENT_CHECKS)) return again();
  mine.message.attempt = null;
  const home = await takeBack(mine);
  if (mine.isFirst && now.error && home === id) showStatus({ status: "idle", error: now.error });
  else if (mine.isFirst && now.error) report(home, now.error);
}

/** Returns the message to its box, and gives the id of that. A conversation that was made for it is removed. */
async function takeBack(mine) {
  const stored = mine.isFirst && mine.id && (await request("GET", pathOf(mine.id)).catch(() => null));
  const home = stored && isUnused(stored) ? null : mine.id;
  if (home !== mine.id) {
    leave(mine.id, mine.settings);
    await removeStrays(mine.id);
  } else dropUnconfirmed(mine);
  composer.restore(home, mine.message);
  return home;
}

/** For a conversation that is gone. Its draft moves to a new chat. */
function leave(gone, choices) {
  composer.rescue(gone);
  if (gone !== id) return;
  history.replaceState(null, "", "#");
  open(choices);
}

/** Repeats while an MCP server is starting. False if another user has signed in, for whom the page loads afresh. */
async function refreshConfig({ afresh } = {}) {
  clearTimeout(configTimer);
  const now = await request("GET", afresh ? "api/config?afresh=1" : "api/config").catch(() => null);
  if (!now) return true;
  if (now.user !== config.user) {
    history.replaceState(null, "", "#");
    location.reload();
    return false;
  }
  settingsView.describe(now.groups);
  $("open-memory").hidden = !now.memory;
  if (now.groups.some(({ server }) => ["connecting", "signing_in"].includes(server?.state))) configTimer = setTimeout(refreshConfig, 1000);
  return true;
}

function change(changes) {
  const [before, changed] = [settings, id];
  showSettings({ ...settings, ...changes, groups: { ...settings.groups, ...changes.groups } });
  if (changes.model) localStorage.setItem(modelKey, changes.model);
  if (!id) return;
  saving = saving.then(() => request("PATCH", pathOf(changed), changes)).catch((error) => {
    report(changed, error.message);
    if (id === changed) showSettings(before);
  });
}

$("app-title").textContent = config.title;
$("open-memory").onclick = showMemory;
$("open-stats").onclick = showStats;
$("skip").onclick = () => {
  showSidebar(false);
  $("text").focus();
};
$("open-tools").onclick = () => refreshConfig({ afresh: !$("tools").matches(":popover-open") });
addEventListener("focus", refreshConfig);
addEventListener("hashchange", () => open());
// These buttons take each other's places, so the second click of a double click would press another.
ignoreSecondClicks("#send, #queue, #stop, #status button, .decision button, .rewind button, .versions .again");
addEventListener("deleted", ({ detail }) => composer.rescue(detail.id) && showNotice("Its unsent draft has moved to New chat."));
addEventListener("renamed", ({ detail }) => detail.id === id && showSettings({ ...settings, title: detail.title }));
open();
removeStrays();
await continueSignIn();
refreshConfig();
