// Form fields from a JSON Schema, for a call's arguments and an MCP server's questions. The server checks the values.
import { el } from "./dom.js";
import { visible } from "./output.js";

const INPUT_TYPES = { email: "email", uri: "url", date: "date" };
let made = 0;

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

/**
 * Gives its node, and a function that reads its value: undefined if it is blank, unless it began as text.
 * `lines` is true for text that may have many, "ask" to offer that, and false for one line.
 */
export function field(label, schema, value, { required = false, lines = false } = {}) {
  const { control, read, node = el("label", {}, visible(label), control) } = controlFor(visible(label), withoutNull(schema), value, lines);
  const hint = typeof schema?.description === "string" && el("small", { id: `hint-${++made}` }, visible(schema.description));
  if (hint) control.setAttribute("aria-describedby", hint.id);
  if (required && control.type !== "checkbox") control.required = true;
  return { node: el("div.field", {}, node, hint), read };
}

/** An optional parameter's schema is often "this, or null". */
function withoutNull(schema) {
  const others = schema?.anyOf?.filter?.((option) => option?.type !== "null");
  return others?.length === 1 ? { ...schema, anyOf: undefined, ...others[0] } : { ...schema };
}

function controlFor(label, schema, value, lines) {
  const fits = (test) => value === undefined || test;
  const [one, many] = [choicesIn(schema), schema.type === "array" && choicesIn(schema.items ?? {})];
  if (one && fits(one.some(([choice]) => choice === value))) return menu(one, value);
  if (many && fits(Array.isArray(value) && value.every((item) => many.some(([choice]) => choice === item)))) return ticks(label, many, value);
  if (value === undefined ? schema.type === "boolean" : typeof value === "boolean") return tick(label, value);
  const isText = value === undefined ? [schema.type].flat().includes("string") : typeof value === "string";
  return isText ? text(label, schema, value, lines) : json(label, schema, value);
}

/** Each value with its title. */
function choicesIn({ enum: values, enumNames, oneOf, anyOf }) {
  if (Array.isArray(values)) return values.map((value, index) => [value, enumNames?.[index]]);
  const options = oneOf ?? anyOf;
  return options?.every?.((option) => option?.const !== undefined) && options.map((option) => [option.const, option.title]);
}

const titleOf = ([value, title]) => visible(asText(title ?? value));

function menu(choices, value) {
  const options = choices.map((choice) => el("option", { selected: choice[0] === value }, titleOf(choice)));
  const control = el("select", {}, el("option", { value: "" }, "Choose…"), options);
  return { control, read: () => choices[control.selectedIndex - 1]?.[0] };
}

function tick(label, checked) {
  const control = el("input", { type: "checkbox", checked });
  return { control, node: el("label.tick", {}, control, label), read: () => control.checked };
}

function ticks(label, choices, values) {
  const boxes = choices.map((choice) => tick(titleOf(choice), values?.includes(choice[0])));
  const control = el("fieldset", {}, el("legend", {}, label), boxes.map(({ node }) => node));
  const isUntouched = () => boxes.every(({ control }) => control.checked === control.defaultChecked);
  return { control, node: control, read: () => (isUntouched() ? values : choices.filter((_, index) => boxes[index].read()).map(([value]) => value)) };
}

const textArea = (text) => el("textarea", { rows: Math.min(10, text.split("\n").length + 1), spellcheck: "false" }, text);

/** One line is an input, so that Enter cannot put a line break into a name. */
function text(label, { format }, value, lines) {
  const given = value ?? "";
  const isArea = lines === true || /[\r\n]/.test(given);
  let control = isArea ? textArea(given) : el("input", { type: !lines && INPUT_TYPES[format], value: given, spellcheck: "false", autocapitalize: "off" });
  const untouched = control.value;
  const more = !isArea && lines && el("button.more", { type: "button" }, "More lines");
  if (more) {
    more.onclick = () => {
      control.replaceWith((control = textArea(`${control.value}\n`)));
      control.focus();
      control.selectionStart = control.value.length;
      more.remove();
    };
  }
  // A text box drops carriage returns, and a file with them would no longer match.
  const read = () => (control.value === untouched ? value : control.value.replaceAll("\n", given.includes("\r\n") ? "\r\n" : "\n"));
  return { control, node: el("div", {}, el("label", {}, label, control), more), read };
}

function json(label, { type }, value) {
  const given = value === undefined ? "" : asText(value);
  const control = given.includes("\n") ? textArea(given) : el("input", { value: given, spellcheck: "false", autocapitalize: "off" });
  const expected = { integer: "a whole number", number: "a number, such as 2.5" }[type] ?? 'JSON, such as 5, true, "text" or [1, 2]';
  const read = () => {
    try {
      return control.value.trim() ? JSON.parse(control.value) : undefined;
    } catch {
      throw new Error(`${label} must be ${expected}.`);
    }
  };
  return { control, read };
}
