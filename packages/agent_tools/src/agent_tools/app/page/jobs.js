// The commands that run in the background, above the message box. Their calls may be far up, or in another version.
import { $, el, fill } from "./dom.js";
import { visible } from "./output.js";

let shown;

export function showJobs(jobs, stop) {
  const running = Object.entries(jobs).filter(([, { outcome }]) => outcome === "running");
  const names = running.map(([name]) => name).join();
  if (names === shown) return;
  shown = names;
  if ($("jobs").contains(document.activeElement)) $("scroller").focus();
  fill($("jobs"), running.map(([name, { title }]) => jobView(name, visible(title), stop))).hidden = !running.length;
}

function jobView(name, title, stop) {
  const button = el("button", { "aria-describedby": `job-${name}` }, "Stop command");
  button.onclick = async () => {
    button.textContent = "Stopping…";
    if (!(await stop(name))) button.textContent = "Stop command";
  };
  return el("li", {}, el("span.muted", {}, "Running"), el("code", { id: `job-${name}`, title }, title), button);
}
