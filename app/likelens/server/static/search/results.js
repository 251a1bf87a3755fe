// The results of one query, a page at a time.

import { el } from "../core/dom.js";
import { icon } from "../core/icons.js";
import { place } from "../core/place.js";
import { callOnCollection, onItemChange } from "../core/state.js";
import { counted, nameOf, number } from "../core/words.js";
import { caption, matchBadge, originalLink, scoreBadge } from "../parts/card.js";
import { showDetails } from "../parts/details.js";
import { facetFields } from "../parts/facets.js";
import { checkedFilter, nothingMatches } from "../parts/filter.js";
import { Grid } from "../parts/grid.js";
import { action, notice, showFailure } from "../parts/states.js";
import { thumbnail } from "../parts/thumbnail.js";
import { addressFor, addressWith, requestFor } from "./query.js";

const PAGE = 30;
const MOST = 10_000;

export async function results(query, facets, signal) {
  const [request, filter, fields] = await Promise.all([
    requestFor(query),
    checkedFilter(query.filter, signal),
    facetFields(),
  ]);
  const here = place();
  const grid = new Grid({ name: "Results", signal, makeCard: (item) => resultCard(item, query) });
  const summary = el("p", { role: "status" });
  const legend = el("p.row.legend", icon("plus"), "more like this", icon("minus"), "less like this");
  const more = el("button.more", { onclick: action(() => load(grid.items.length + PAGE)) }, "Load more");
  let facts;

  async function ask(count) {
    const [path, options] = request({ filter, facets: fields, k: Math.min(count, MOST) });
    const reply = await callOnCollection("POST", path, { ...options, signal });
    const note = `Counted in ${query.text && query.mode === "keyword" ? "all" : "the best"} ${number(reply.total)}.`;
    facets.draw(reply.facets, note, query.filter, (text) => addressWith(query, { filter: text }));
    return reply;
  }

  // From the top each time: after an edit or a deletion, an offset would skip an item.
  async function load(count) {
    const reply = await ask(count);
    const seen = new Set(grid.items.map((item) => item.id));
    grid.show([...grid.items, ...reply.results.filter((item) => !seen.has(item.id))]);
    more.hidden = reply.results.length < count || count >= MOST;
    facts = [`${Math.round(reply.took_ms)} ms`, reply.space];
    if (reply.truncated) facts.push("the phrase was cut to what the model reads");
    drawCount();
  }

  function drawCount() {
    here.loaded = grid.items.length;
    summary.textContent = [counted(grid.items.length, "result"), ...facts].join(" · ");
  }

  await load(Math.max(PAGE, here.loaded));
  onItemChange(signal, (id, item) => {
    grid.change(id, item);
    drawCount();
    ask(grid.items.length || 1).catch(showFailure); // for the counts
  });
  if (grid.items.length) return [el("div.row.muted.summary", summary, legend), grid.element, more];
  if (query.filter) return nothingMatches(addressWith(query, { filter: "" }));
  if (query.text) return notice("search", "No item has these words", "Try fewer words, or search the pictures too.");
  return notice("search", "Nothing else to show", "Add more images in the catalogue.");
}

export function similarLink(item, query, ...overlays) {
  const link = { href: addressFor(query, { id: item.id }), ariaLabel: `Find images similar to ${nameOf(item)}` };
  return el("a.picture", link, thumbnail(item), overlays);
}

export function resultCard(item, query) {
  const steer = (kind, iconName, title) => {
    const href = addressWith(query, { [kind]: [...query[kind], item.id] });
    return el("a", { href, title, ariaLabel: title }, icon(iconName));
  };
  const steering = [steer("more", "plus", "More like this"), steer("less", "minus", "Less like this")];
  return el(
    "div.card",
    similarLink(item, query, el("span.marks", item.score !== null && scoreBadge(item.score), matchBadge(item))),
    el("div.steering", originalLink(item), steering),
    el("button.caption", { onclick: () => showDetails(item) }, caption(item)),
  );
}
