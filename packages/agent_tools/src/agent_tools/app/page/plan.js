// The model's latest plan, above the message box. It opens for a job under way, and folds away once all is done.
import { $, el, fill, icon } from "./dom.js";

const MARKS = { pending: ["○", "To do"], in_progress: ["●", "Under way"], done: ["✓", "Done"] };
let wasFinished = false;

export function showPlan(steps) {
  const [heading, list] = $("plan").children;
  const done = steps.filter(({ status }) => status === "done").length;
  const isFinished = done === steps.length;
  if (isFinished !== wasFinished) $("plan").open = !isFinished;
  wasFinished = isFinished;
  $("plan").hidden = !steps.length;
  fill(heading, icon("chevron"), el("strong", {}, "Plan"), el("span.muted", {}, `${done} of ${steps.length} done`));
  fill(list, steps.map(stepView));
}

function stepView({ text, status }) {
  const [mark, label] = MARKS[status];
  return el(`li.${status}`, {}, el("span.mark", { role: "img", "aria-label": label }, mark), el("span", { dir: "auto" }, text));
}
