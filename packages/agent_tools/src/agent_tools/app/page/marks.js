// Marks the words that a search has found in a message.
import { el } from "./dom.js";

const NO_LETTER = [String.raw`(?<!\p{Cased})`, String.raw`(?!\p{Cased})`];

/** Gives what to scroll to. The words are spelled as in the message. An image's name has no text, so its message is marked. */
export function markHit(article, words) {
  // A reply that was carried on is shown with its continuation.
  while (article.querySelector(".prose:empty") && article.nextElementSibling?.matches(".reply")) article = article.nextElementSibling;
  const pattern = new RegExp(`(${words.toSorted((a, b) => b.length - a.length).map(patternOf).join("|")})`, "u");
  for (const node of article.querySelectorAll(".bubble, .name:is(.attachment *), .prose :not(math, math *, figcaption)")) {
    for (const text of [...node.childNodes].filter((child) => child instanceof Text)) {
      text.replaceWith(...text.data.split(pattern).map((piece, index) => (index % 2 ? el("mark", {}, piece) : piece)));
    }
  }
  const first = article.querySelector("mark");
  article.classList.toggle("hit", !first);
  return first ?? article;
}

/** Scripts that have no case may have no spaces either. */
function patternOf(word) {
  const escaped = word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return /\p{Cased}/u.test(word) ? NO_LETTER.join(escaped) : escaped;
}
