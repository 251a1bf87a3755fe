// The words under a picture, and the marks on it.

import { el } from "../core/dom.js";
import { icon } from "../core/icons.js";
import { nameOf, plain } from "../core/words.js";

const TOLD_OTHERWISE = ["filename", "path", "title", "price", "variants"];
const MOST_FACTS = 4;

export const titleOf = (item) => plain(item.metadata.title ?? item.label ?? nameOf(item));

export function caption(item) {
  const { metadata, label, matched = [] } = item;
  const isMatched = ([key]) => matched.includes(key);
  const facts = Object.entries(metadata)
    .filter(([key]) => !TOLD_OTHERWISE.includes(key))
    .sort((one, other) => isMatched(other) - isMatched(one))
    .slice(0, MOST_FACTS)
    .map(([key, value]) => `${key}: ${plain(value)}`);
  if (metadata.title && label) facts.unshift(label);
  const price = "price" in metadata && el("span.price", `price: ${range(metadata.price)}`);
  const detail = facts.join(" · ") || (price ? "" : label ? nameOf(item) : "No label");
  const title = titleOf(item);
  const line = el("small.facts", price, el("span.line", { title: detail }, detail));
  return [el("strong.two-lines", { title }, title), line];
}

/** Each variant of a product may have its own price. */
function range(price) {
  const isRange = Array.isArray(price) && price.length > 1 && price.every(Number.isFinite);
  return isRange ? `${Math.min(...price)}–${Math.max(...price)}` : plain(price);
}

export const scoreBadge = (score) => el("span.score", { title: "Cosine to the query" }, score.toFixed(3));

export function matchBadge({ matched }) {
  return matched?.length > 0 && el("span.matched.two-lines", `words in ${matched.join(", ")}`);
}

/** Only a web address becomes a link: a path is of another machine, and other schemes could run code. */
export function originalLink({ original }, ...content) {
  const link = { href: original, target: "_blank", rel: "noreferrer", title: "Open the original" };
  return /^https?:\/\//i.test(original) && el("a.original", link, content, icon("outward"));
}
