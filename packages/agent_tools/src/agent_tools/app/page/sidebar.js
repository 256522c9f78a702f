// The list of conversations, and what can be done to one.
import { addressOf, listConversations, pathOf, request } from "./api.js";
import { $, el, fill, iconButton, NARROW, place, showProblem } from "./dom.js";

const PERIODS = [["Today", 0], ["Yesterday", 1], ["Previous 7 days", 7], ["Earlier", Infinity]];
const TYPING_PAUSE_MS = 150;
let conversations = { items: [], more: false };
let pages = 1;
let drawn, typing;
let requests = 0;

export const titleOf = ({ title }) => title.trim() || "New chat";
export const openId = () => new URLSearchParams(location.hash.slice(1)).get("c");
export const linkTo = (id, words) => `#${new URLSearchParams(words ? { c: id, q: words } : { c: id })}`;

/** The words of the search result that was opened. They leave the address, so that a reload changes no version. */
export function takeWords() {
  const words = openId() && new URLSearchParams(location.hash.slice(1)).get("q");
  if (words) history.replaceState(null, "", linkTo(openId()));
  return words;
}

export async function refreshSidebar() {
  const mine = ++requests;
  const words = $("search").value.trim();
  const failed = (error) => (words ? { items: [], problem: error.message } : conversations);
  const answer = await listConversations(pages, words).catch(failed);
  if (mine === requests) conversations = answer;
  draw();
}

export function showSidebar(shown) {
  document.body.classList.toggle("sidebar-open", shown);
  $("open-sidebar").setAttribute("aria-expanded", shown);
  $("main").inert = shown;
  if (shown) $("new-chat").focus();
}

function draw() {
  const { items: found, words, problem } = conversations;
  const state = JSON.stringify([found.map((item) => [item.id, item.title, item.snippet, item.in_other_version, periodOf(item)]), words, problem, openId(), conversations.more]);
  if (state === drawn) return; // Drawing again would cancel a click in progress.
  drawn = state;
  const periods = [...Map.groupBy(found, periodOf)];
  const lists = periods.flatMap(([name, items]) => [el("h2", {}, name), el("ul", {}, items.map(row))]);
  const nothing = el("p", {}, problem ?? (words ? "No chat has those words." : "Your chats will appear here."));
  const more = conversations.more && el("button.row", { onclick: showMore }, "Show more");
  const focused = document.activeElement.closest("#conversations li") && document.activeElement;
  fill($("conversations"), found.length ? lists : nothing, more);
  const again = focused && rows().find((row) => row.dataset.id === focused.parentElement.dataset.id);
  makeTabStop(again || $("conversations").querySelector("li:has([aria-current])") || rows()[0]);
  if (focused) (again?.querySelector(focused.localName) ?? $("new-chat")).focus();
}

const rows = () => [...$("conversations").querySelectorAll("li")];

/** Tab visits one row of the list, and the arrow keys move among them. */
function makeTabStop(stop) {
  for (const row of rows()) for (const control of row.children) control.tabIndex = row === stop ? 0 : -1;
}

function moveAmongRows(event) {
  const [all, row] = [rows(), event.target.closest("li")];
  const index = all.indexOf(row);
  const next = row && all[{ ArrowDown: index + 1, ArrowUp: index - 1, Home: 0, End: all.length - 1 }[event.key]];
  if (!next) return;
  event.preventDefault();
  makeTabStop(next);
  next.querySelector(event.target.localName).focus();
}

function showMore() {
  pages++;
  refreshSidebar();
}

function periodOf({ updated }) {
  const days = Math.ceil((new Date().setHours(0, 0, 0, 0) - new Date(updated)) / 86_400_000);
  return PERIODS.find(([, limit]) => days <= limit)[0];
}

function row(item) {
  const current = item.id === openId() && "page";
  const link = el("a", { href: linkTo(item.id, item.snippet && conversations.words), "aria-current": current, onclick: () => showSidebar(false) }, titleOf(item));
  if (item.snippet) link.append(el("small.snippet", { dir: "auto" }, item.snippet));
  if (item.in_other_version) link.append(el("small.elsewhere", {}, "In another version"));
  const more = iconButton("more", `Options for ${titleOf(item)}`, () => openMenu(item, more), { title: null });
  return el("li", { "data-id": item.id }, link, more);
}

function openMenu(item, button) {
  const exported = (format, label) => el("a.row", { href: addressOf(`${pathOf(item.id)}/export`, { format }), download: true }, label);
  const attempt = (action) => () => action(item).then(refreshSidebar, (error) => showProblem(error.message));
  const menu = fill(
    $("menu"),
    el("button.row", { onclick: attempt(rename) }, "Rename"),
    exported("markdown", "Export as Markdown"),
    exported("json", "Export as JSON"),
    el("button.row.destructive", { onclick: attempt(remove) }, "Delete"),
  );
  button.focus(); // A popover, and a dialog after it, give the focus back to where it was.
  menu.showPopover();
  place(menu, button);
  menu.firstChild.focus();
}

function confirmed(dialog) {
  $("menu").hidePopover();
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

async function rename(item) {
  $("new-title").value = item.title;
  $("new-title").select();
  if (!(await confirmed($("rename")))) return;
  const detail = await request("PATCH", pathOf(item.id), { title: $("new-title").value });
  dispatchEvent(new CustomEvent("renamed", { detail }));
}

async function remove(item) {
  $("doomed").textContent = titleOf(item);
  if (!(await confirmed($("delete")))) return;
  if (item.id === openId()) location.hash = "";
  await request("DELETE", pathOf(item.id));
  dispatchEvent(new CustomEvent("deleted", { detail: item }));
}

$("conversations").onkeydown = moveAmongRows;
$("search").oninput = () => {
  pages = 1;
  clearTimeout(typing);
  typing = setTimeout(refreshSidebar, TYPING_PAUSE_MS);
};
$("menu").onclick = () => $("menu").hidePopover();
$("open-sidebar").onclick = () => showSidebar(true);
$("scrim").onclick = () => showSidebar(false);
$("new-chat").onclick = () => {
  showSidebar(false);
  location.hash = "";
  $("text").focus();
};
$("sidebar").onkeydown = (event) => {
  if (event.key !== "Escape" || !$("main").inert) return;
  showSidebar(false);
  $("open-sidebar").focus();
};
NARROW.addEventListener("change", () => showSidebar(false));
addEventListener("focus", refreshSidebar);
