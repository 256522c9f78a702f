// A call's text: what it prints, much as a terminal would leave it, and its arguments, with nothing hidden.

/** As much as the terminal tool streams of a command. */
export const KEPT_CHARS = 200_000;

// Colours and the cursor; titles and links; other escapes; and any of them that has only begun to arrive.
const ESCAPES = /\x1b\[[0-?]*[ -/]*([@-~]|$)|\x1b[\]P_^][^\x07\x1b\n]*(\x07|\x1b\\|\x1b?$)|\x1b[ -/]*([0-~]|$)/g;
const TO_MARGIN = /\x1b\[[01]?G/g;
const CONTROLS = /[\0-\x08\x0b-\x1f\x7f]/g;
// Characters that hide or reorder text could make a command look like another.
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069]/g;

export const visible = (text) => text.replace(INVISIBLE, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

export function readable(output) {
  const lines = output.replace(TO_MARGIN, "\r").replace(ESCAPES, "").split("\n");
  return lines.map(lastDrawn).join("\n");
}

/** A progress bar draws its line again and again. */
function lastDrawn(line) {
  const drawn = line.split("\r").findLast(Boolean) ?? "";
  if (!drawn.includes("\b")) return drawn.replace(CONTROLS, "");
  const kept = [];
  for (const character of drawn) {
    if (character === "\b") kept.pop();
    else kept.push(character);
  }
  return kept.join("").replace(CONTROLS, "");
}
