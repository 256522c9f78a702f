// The server parses Markdown into [tag, attributes, ...children]. This turns that into nodes.
import { copyButton, el } from "./dom.js";

export function build(tree) {
  if (typeof tree === "string") return tree;
  const [tag, attributes] = tree;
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
