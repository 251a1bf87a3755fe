// The things that were found in one picture, each with its own results.

import { el } from "../core/dom.js";
import { callOnCollection } from "../core/state.js";
import { counted } from "../core/words.js";
import { titleOf } from "../parts/card.js";
import { checkedFilter } from "../parts/filter.js";
import { notice } from "../parts/states.js";
import { storedImage } from "../parts/thumbnail.js";
import { addressWith, cropText, pictureOf } from "./query.js";
import { resultCard } from "./results.js";

const RESULTS_EACH = 5;

/** `showBoxes` is given the box of each. */
export async function objectResults(query, showBoxes, signal) {
  // A stored picture would be its own best result.
  const tests = [await checkedFilter(query.filter, signal), query.id && { id: { $ne: query.id } }];
  const all = tests.filter((test) => test && Object.keys(test).length);
  const body = pictureOf(query) ?? (await storedImage(query.id, { signal }));
  const filter = all.length > 0 && JSON.stringify({ $and: all });
  const options = { k: RESULTS_EACH, filter, group: query.group, rerank: query.rerank };
  const { objects, took_ms: took } = await callOnCollection("POST", "search/objects", { body, signal, ...options });
  showBoxes(objects.map(({ box }) => box));
  if (!objects.length) {
    const whole = el("a.button", { href: addressWith(query, { objects: false }) }, "Search with the whole picture");
    return notice("search", "Nothing of the catalogue was found in it", "You can drag a box over a part.", whole);
  }
  const section = ({ box, results }, position) => {
    const part = { ...query, crop: cropText(box) };
    const title = el("h2.row", el("span.numeral", String(position + 1)), results[0] && titleOf(results[0]));
    return el(
      "section.stack.tight",
      el("div.title", title, el("a", { href: addressWith(part) }, "All results for this part")),
      el("ul.grid", { ariaLabel: `Thing ${position + 1}` }, results.map((item) => el("li", resultCard(item, part)))),
    );
  };
  const summary = `${counted(objects.length, "thing")} found · ${Math.round(took)} ms`;
  return [el("p.muted.summary", { role: "status" }, summary), el("div.stack", objects.map(section))];
}
