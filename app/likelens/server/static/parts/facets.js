// The common values of some fields, each a link that adds it to the filter or takes it out again.

import { el, fill } from "../core/dom.js";
import { number, plain } from "../core/words.js";
import { asksFor, toggled } from "./conditions.js";
import { sampleItems } from "./sample.js";

const FIELDS = { counted: 12, shown: 6 };
const VALUES_AT_FIRST = 6;
const LONGEST_VALUE = 60;
const FEW_LABELS = 8;
const MOST_DISTINCT = 0.75; // of the products in a sample, or the field names them rather than sorts them
const wide = matchMedia("(min-width: 721px)");

/** The label, and the fields whose values are short and are shared by several products. */
export async function facetFields() {
  const { items, onePerLabel } = await sampleItems();
  const products = onePerLabel.length >= FEW_LABELS ? onePerLabel : items;
  const entries = products.flatMap(({ metadata }) => Object.entries(metadata));
  const fields = [...Map.groupBy(entries, ([name]) => name)].map(([name, pairs]) => {
    const values = pairs.flatMap(([, value]) => value);
    const distinct = new Set(values).size;
    const isUseful = values.every(isWord) && distinct <= MOST_DISTINCT * values.length;
    const canBeNamed = !["", "id", "label"].includes(name) && !name.includes(","); // a URL has commas between them
    return { name, isUseful: isUseful && canBeNamed, rank: distinct > 1 ? pairs.length : 0 };
  });
  const best = fields.filter(({ isUseful }) => isUseful).sort((one, other) => other.rank - one.rank);
  return ["label", ...best.slice(0, FIELDS.counted).map(({ name }) => name)];
}

const isWord = (value) => typeof value === "boolean" || (typeof value === "string" && value.length <= LONGEST_VALUE);

/** On a phone it is folded except while someone chooses, so that the pictures stay in view. */
export function facetPanel(leaving) {
  const lists = el("div.stack");
  const element = el("details.facets.panel", { open: wide.matches, hidden: true }, el("summary", "Narrow down"), lists);
  const fold = () => (element.open = wide.matches);
  wide.addEventListener("change", fold, { signal: leaving });

  /** `addressWith` gives the address of the same list with another filter. */
  function draw(facets, note, filter, addressWith) {
    const fieldList = ([name, counts]) => {
      const link = ({ value, count }) => {
        const href = addressWith(toggled(filter, name, value));
        const ariaCurrent = asksFor(filter, name, value) ? "true" : null;
        const properties = { href, title: plain(value), ariaCurrent, onclick: fold };
        return el("li", el("a.facet", properties, el("span.line", plain(value)), el("span.muted", number(count))));
      };
      const list = el("ul", { ariaLabel: `Values of ${name}` }, counts.slice(0, VALUES_AT_FIRST).map(link));
      const showAll = () => {
        list.append(...counts.slice(VALUES_AT_FIRST).map(link));
        list.children[VALUES_AT_FIRST].firstChild.focus();
        more.remove();
      };
      const more = el("button.link", { onclick: showAll }, `${number(counts.length - VALUES_AT_FIRST)} more`);
      return el("div", el("h3", name), list, counts.length > VALUES_AT_FIRST && more);
    };
    const isTelling = ([name, counts]) =>
      (counts.length > 1 && counts[0].count > 1) || counts.some(({ value }) => asksFor(filter, name, value));
    const telling = Object.entries(facets).filter(isTelling);
    fill(lists, telling.slice(0, FIELDS.shown).map(fieldList), el("small.muted", note));
    element.hidden = !telling.length;
  }

  const clear = () => (element.hidden = true);

  /** Passes on the loading of a list. If that fails, the counts of the list before it go. */
  const through = (loading, signal) =>
    loading.catch((error) => {
      if (!signal.aborted) clear();
      throw error;
    });

  return { element, draw, clear, through };
}
