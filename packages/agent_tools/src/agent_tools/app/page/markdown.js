// The server parses Markdown into [tag, attributes, ...children]. This turns that into nodes.
import { copyButton, el, fill } from "./dom.js";

export function build(tree) {
  if (typeof tree === "string") return tree;
  const [tag, attributes] = tree;
  if (tag === "math") return attributes.display === "block" ? el("span.formula", { tabindex: 0 }, mathML(tree)) : mathML(tree);
  if (tag === "checkbox") return el("input", { type: "checkbox", disabled: true, ...attributes, "aria-label": attributes.checked ? "Done" : "To do" });
  const children = tree.slice(2).map(build);
  if (tag === "pre") {
    const code = el("code", {}, children);
    const caption = el("figcaption", {}, attributes.language || "text", copyButton("Copy code", () => code.textContent));
    return el("figure.code", {}, caption, el("pre", { tabindex: 0 }, code));
  }
  if (tag === "table") return el("div.table", { tabindex: 0 }, el("table", {}, children));
  if (tag === "a") return el("a", { ...attributes, target: "_blank", rel: "noopener noreferrer" }, children);
  return el(tag, attributes, children);
}

function mathML(tree) {
  if (typeof tree === "string") return tree;
  const [tag, attributes, ...children] = tree;
  const node = document.createElementNS("http://www.w3.org/1998/Math/MathML", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return fill(node, children.map(mathML));
}
