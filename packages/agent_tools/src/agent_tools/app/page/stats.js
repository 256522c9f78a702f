// The chart of each tool's calls.
import { request } from "./api.js";
import { $, el, fill } from "./dom.js";

const OUTCOMES = ["done", "failed", "denied", "interrupted"];

export async function showStats() {
  fill($("chart"), el("p.muted", {}, "Counting…"));
  $("stats").showModal();
  const content = await request("GET", "api/stats").then(chart, (error) => el("p.invalid", {}, error.message));
  fill($("chart"), content);
}

function chart(tools) {
  if (!tools.length) return el("p.muted", {}, "No tool has been called yet. Switch one on and ask for something that needs it.");
  const most = Math.max(...tools.map(({ calls }) => calls));
  const head = el("tr", {}, ["Tool", "Outcomes", "Calls", "Success"].map((name) => el("th", { scope: "col" }, name)));
  return [
    el("p.muted", {}, "Across your conversations. Denied calls do not count in the success rate."),
    el("table", {}, el("thead", {}, head), el("tbody", {}, tools.map((tool) => row(tool, most)))),
    el("p.legend", {}, OUTCOMES.map((outcome) => el("span", {}, el(`i.${outcome}`), outcome))),
  ];
}

function row(tool, most) {
  const outcomes = OUTCOMES.filter((outcome) => tool[outcome]);
  const label = outcomes.map((outcome) => `${tool[outcome]} ${outcome}`).join(", ");
  const segments = outcomes.map((outcome) => {
    const segment = el(`i.${outcome}`);
    segment.style.width = `${(100 * tool[outcome]) / most}%`;
    return segment;
  });
  return el(
    "tr",
    {},
    el("th", { scope: "row" }, tool.name),
    el("td", {}, el("div.bar", { role: "img", "aria-label": label, title: label }, segments)),
    el("td", {}, tool.calls.toLocaleString()),
    el("td", {}, tool.success_rate === null ? "–" : `${Math.round(100 * tool.success_rate)}%`),
  );
}
