// Every node is built here, from values. No string is ever parsed as HTML, and the page's policy forbids it.

export const $ = (id) => document.getElementById(id);
export const NARROW = matchMedia("(max-width: 760px)");
export const TOUCH = matchMedia("(pointer: coarse)");

/** el("p.note", {title: "…", onclick}, ...children). Empty children and attributes are left out. */
export function el(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  use.setAttribute("href", `#i-${name}`);
  svg.setAttribute("aria-hidden", "true");
  svg.append(use);
  return svg;
}

export function iconButton(name, label, onclick, attributes = {}) {
  return el("button.icon.small", { type: "button", "aria-label": label, title: label, onclick, ...attributes }, icon(name));
}

export function copyButton(label, getText) {
  const copy = async () => {
    await navigator.clipboard.writeText(getText());
    fill(button, icon("check"));
    setTimeout(() => fill(button, icon("copy")), 1500);
  };
  const button = iconButton("copy", label, copy, { hidden: !navigator.clipboard }); // It needs HTTPS or loopback.
  return button;
}

/** Puts an open popover beside its button, below it if there is room. */
export function place(popover, button) {
  const box = button.getBoundingClientRect();
  const above = innerHeight - box.bottom < Math.min(popover.scrollHeight + 16, box.top);
  popover.style.maxHeight = `${(above ? box.top : innerHeight - box.bottom) - 16}px`;
  popover.style.left = `${Math.max(8, Math.min(box.left, innerWidth - popover.offsetWidth - 8))}px`;
  popover.style.top = above ? "auto" : `${box.bottom + 6}px`;
  popover.style.bottom = above ? `${innerHeight - box.top + 6}px` : "auto";
}

export function ignoreSecondClicks(selector) {
  const ignore = (event) => {
    if (event.detail < 2 || !event.target.closest(selector)) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("click", ignore, true);
}

/** A text box's `onkeydown`. Not on a touch screen, where Enter is the only way to a new line. */
export function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || TOUCH.matches) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

export const errorNotice = (text, ...after) => el("div.notice.error", {}, icon("alert"), el("p", {}, text), ...after);

/** Shows it where problems are shown, but not as an error. */
export function showNotice(message) {
  showProblem(message);
  $("problem").classList.remove("error");
}

export function showProblem(message) {
  $("problem").classList.add("error");
  const dismiss = iconButton("close", "Dismiss", () => showProblem(""));
  fill($("problem"), icon("alert"), el("p", {}, message), dismiss).hidden = !message;
}

export function formatBytes(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 2 ** 20 ? `${Math.round(bytes / 1024)} KB` : `${+(bytes / 2 ** 20).toFixed(1)} MB`;
}

/** Cents, and three significant digits of less than a dollar. */
function formatDollars(dollars) {
  const digits = { minimumFractionDigits: 2, maximumFractionDigits: dollars && dollars < 1 ? Math.min(8, 2 - Math.floor(Math.log10(dollars))) : 2 };
  return dollars.toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}

/** Of anything that has a cost, or an estimate in its place. Empty if it has neither. */
export function formatCost({ cost, estimated_cost }) {
  if (cost != null) return formatDollars(cost);
  return estimated_cost == null ? "" : `about ${formatDollars(estimated_cost)}`;
}

export function formatSeconds(seconds) {
  if (seconds < 1) return `${Math.max(1, Math.round(seconds * 1000))} ms`;
  return seconds < 60 ? `${seconds.toFixed(1)} s` : `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}
