import { addressOf } from "./api.js";
import { el, formatBytes, icon } from "./dom.js";

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/** A picture, or a file's name and size. With `onRemove` it is one that has not been sent yet. */
export function attachment({ name, media_type, size }, url, onRemove) {
  const content = IMAGE_TYPES.includes(media_type)
    ? el("img", { src: url, alt: name ?? "Image", title: name })
    : el("span.file", {}, icon("file"), el("span.name", {}, name ?? media_type), el("small", {}, formatBytes(size)));
  if (!onRemove) return el("a.attachment", { href: url, target: "_blank" }, content);
  const remove = el("button.icon", { type: "button", "aria-label": `Remove ${name}`, onclick: onRemove }, icon("close"));
  return el("span.attachment", {}, content, remove);
}

/** The stored attachments of a message or a call. */
export function storedAttachments(path, { id, attachments }) {
  // The checksum tells apart the images that two versions have in one place, since a browser reuses one by its address.
  const urlOf = (index) => addressOf(`${path}/attachment`, { of: id, index, checksum: attachments[index].checksum });
  return el("div.attachments", {}, attachments.map((item, index) => attachment(item, urlOf(index))));
}

export function describeLimits({ max_count, max_bytes, max_total_bytes }) {
  const sizes = `${formatBytes(max_bytes)} each, ${formatBytes(max_total_bytes)} in all`;
  return `Attach up to ${max_count} images, documents or text files: ${sizes}.`;
}

/** By how much, since a size just over a limit would be rounded to it. */
function excessOf(file, others, { max_count, max_bytes, max_total_bytes }) {
  const total = others.reduce((sum, other) => sum + other.size, file.size);
  const over = (size, limit) => `${formatBytes(size - limit)} over the limit of ${formatBytes(limit)}`;
  if (file.size > max_bytes) return `it is ${over(file.size, max_bytes)} for one file`;
  if (total > max_total_bytes) return `the files would be ${over(total, max_total_bytes)} for one message`;
  return others.length >= max_count && `a message takes up to ${max_count} files`;
}

/** Reads a chosen file, or says why it cannot join the others. */
export async function readFile(file, others, limits) {
  const excess = excessOf(file, others, limits);
  if (excess) throw new Error(`${file.name} does not fit: ${excess}.`);
  const url = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
  return { name: file.name, media_type: file.type, size: file.size, data: url.split(";base64,")[1] ?? "" };
}
