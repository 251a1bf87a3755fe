// Before the first search: phrases to try and pictures to click, both taken from the catalogue.

import { el } from "../core/dom.js";
import { caption } from "../parts/card.js";
import { checkedFilter, nothingMatches } from "../parts/filter.js";
import { sampleItems } from "../parts/sample.js";
import { addressFor, addressWith } from "./query.js";
import { similarLink } from "./results.js";

const PICTURES = 18;
const LABEL_PHRASES = 3;
const GENERAL_PHRASES = ["something red", "green and round", "a close-up"];

export async function welcome(query, readsText, signal) {
  const { items, onePerLabel } = await sampleItems(await checkedFilter(query.filter, signal));
  if (!items.length) return nothingMatches(addressWith(query, { filter: "" }));
  const sample = spread(onePerLabel.length >= PICTURES ? onePerLabel : items, PICTURES);
  const card = (item) => el("li", el("div.card", similarLink(item, query), el("div.caption", caption(item))));
  const chip = (text) => el("a.chip", { href: addressFor(query, { text }) }, text);
  return [
    readsText && el("div.row.phrases", el("span.muted", "Try"), phrases(onePerLabel).map(chip)),
    el("h2.invitation", "Click a picture to find others like it"),
    el("ul.grid", { ariaLabel: "Sample" }, sample.map(card)),
  ];
}

function phrases(items) {
  const words = items.map((item) => (item.label ?? "").replace(/[-_]+/g, " ").toLowerCase());
  const readable = words.filter((text) => /^[\p{L} ]{3,24}$/u.test(text)); // a product code means nothing to the model
  return [...spread(readable, LABEL_PHRASES), ...GENERAL_PHRASES];
}

/** Evenly spaced, as neighbours in a catalogue tend to look alike. */
function spread(items, count) {
  if (items.length <= count) return items;
  return Array.from({ length: count }, (_, turn) => items[Math.floor(((turn + 0.5) * items.length) / count)]);
}
