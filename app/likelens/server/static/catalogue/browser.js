// The items of a collection, read page by page as they are scrolled to, and again when they change.

import { addressOf } from "../core/address.js";
import { el } from "../core/dom.js";
import { place } from "../core/place.js";
import { callOnCollection, onItemChange, onItemsChange } from "../core/state.js";
import { counted } from "../core/words.js";
import { caption } from "../parts/card.js";
import { showDetails } from "../parts/details.js";
import { facetFields } from "../parts/facets.js";
import { checkedFilter, nothingMatches } from "../parts/filter.js";
import { Grid } from "../parts/grid.js";
import { loadInto, showFailure } from "../parts/states.js";
import { thumbnail } from "../parts/thumbnail.js";

const PAGE = 500;
const LARGEST_PAGE = 10_000;
const FACET_VALUES = 100;

export async function itemBrowser(filterText, facets, signal) {
  const where = await checkedFilter(filterText, signal);
  const here = place();
  const summary = el("p.muted.summary", { role: "status", hidden: !where });
  const nothing = nothingMatches(addressOf("catalogue"));
  const footer = el("div");
  let next = null; // also null while a page is on its way, so that it is asked for once

  /** Shows the items of `before`, and then those that follow until there are `count`. */
  async function read(before, after, count, loading) {
    let items = before;
    next = null;
    do {
      const options = { after, limit: Math.min(count - items.length, LARGEST_PAGE), signal: loading };
      const page = await callOnCollection("GET", "items", { ...options, filter: where && JSON.stringify(where) });
      [items, after] = [items.concat(page.items), page.next];
    } while (after && items.length < count);
    [next, here.loaded, nothing.hidden] = [after, items.length, items.length > 0];
    grid.show(items);
    return [];
  }

  function onNearEnd() {
    const after = next;
    const readMore = (loading) => read(grid.items, after, grid.items.length + PAGE, loading);
    if (after) loadInto(footer, "Loading more…", readMore, signal);
  }

  async function count() {
    const json = { fields: await facetFields(), filter: where, limit: FACET_VALUES };
    const reply = await callOnCollection("POST", "facets", { json, signal });
    facets.draw(reply.facets, null, filterText, (filter) => addressOf("catalogue", { filter }));
    summary.textContent = `${counted(reply.total, "item passes", "items pass")} the filter`;
  }

  async function readAgain(loading) {
    await Promise.all([read([], null, Math.max(PAGE, here.loaded), loading), count()]);
    return [];
  }

  const grid = new Grid({ name: "Items", makeCard, onNearEnd, signal });
  await read([], null, Math.max(PAGE, here.loaded), signal);
  count().catch(showFailure); // the items need not wait for it
  // An upload changes the items faster than a long list can be read.
  onItemsChange(signal, oneAtATime(() => loadInto(footer, null, readAgain, signal)));
  onItemChange(signal, (id, item) => {
    grid.change(id, item);
    count().catch(showFailure);
  });
  return [summary, grid.element, nothing, footer];
}

function makeCard(item) {
  const onclick = () => showDetails(item);
  return el("button.card", { onclick }, el("span.picture", thumbnail(item)), el("span.caption", caption(item)));
}

/** Any number of calls while it works lead to one more turn. */
function oneAtATime(work) {
  let [isWorking, isWanted] = [false, false];
  return async () => {
    isWanted = true;
    while (isWanted && !isWorking) {
      [isWorking, isWanted] = [true, false];
      await work();
      isWorking = false;
    }
  };
}
