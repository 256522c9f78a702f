// The chart of each tool's calls, and what each model has cost.
import { request } from "./api.js";
import { $, el, fill, formatCost } from "./dom.js";

const OUTCOMES = ["done", "failed", "denied", "interrupted"];
const ESTIMATED = "“About” marks an estimate: the provider gave no full count for a call, as when a reply is stopped.";

export async function showStats() {
  fill($("chart"), el("p.muted", {}, "Counting…"));
  fill($("spending"));
  if (!$("stats").open) $("stats").showModal();
  const period = $("period").value;
  const query = `?since=${startOf(period)}`;
  try {
    const [tools, usage] = await Promise.all([request("GET", `api/stats${query}`), request("GET", `api/usage${query}`)]);
    if (period !== $("period").value) return;
    fill($("chart"), chart(tools));
    fill($("spending"), spending(usage));
  } catch (error) {
    fill($("chart"), el("p.invalid", {}, error.message));
  }
}

$("period").onchange = showStats;

function startOf(period) {
  if (period === "all") return 0;
  const now = new Date();
  return new Date(now.getFullYear(), now.getMonth(), period === "day" ? now.getDate() : 1) / 1000;
}

const headings = (...names) => el("thead", {}, el("tr", {}, names.map((name) => el("th", { scope: "col" }, name))));
const price = (spender) => formatCost(spender) || "unknown";

function spending(usage) {
  const models = [...usage.models, ...usage.deleted.map((model) => ({ ...model, name: `${model.name} (deleted conversations)` }))];
  if (!models.length) return null;
  const line = (name, ...cells) => el("tr", {}, el("th", { scope: "row" }, name), cells.map((cell) => el("td", {}, cell.toLocaleString())));
  const lines = models.map((model) => line(model.name, model.replies, model.input_tokens, model.output_tokens, price(model)));
  const total = models.length > 1 && el("tfoot", {}, line("Total", "", "", "", price(usage)));
  const note = models.some(({ estimated_cost }) => estimated_cost !== null) && el("p.muted", {}, ESTIMATED);
  return [el("table", {}, headings("Model", "Calls", "Tokens in", "Tokens out", "Cost"), el("tbody", {}, lines), total), note];
}

function chart(tools) {
  if (!tools.length) return el("p.muted", {}, "No tool has been called yet. Switch one on and ask for something that needs it.");
  const most = Math.max(...tools.map(({ calls }) => calls));
  return [
    el("p.muted", {}, "Across your conversations. Denied calls do not count in the success rate."),
    el("table", {}, headings("Tool", "Outcomes", "Calls", "Success"), el("tbody", {}, tools.map((tool) => row(tool, most)))),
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
