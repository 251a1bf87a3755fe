// The first items of the current collection, from which the page learns what its labels and fields are like.

import { callOnCollection, currentCollection, events } from "../core/state.js";

const ITEMS = 1000;
let kept = null;

for (const type of ["item", "items"]) events.addEventListener(type, () => (kept = null));

export function sampleItems(where = null) {
  const { key, count } = currentCollection();
  const identity = JSON.stringify([key, count, where]);
  if (kept?.identity !== identity) {
    const reply = callOnCollection("GET", "items", { limit: ITEMS, filter: where && JSON.stringify(where) });
    reply.catch(() => (kept = null));
    kept = { identity, reply };
  }
  return kept.reply.then(withLabels);
}

function withLabels({ items }) {
  return { items, onePerLabel: [...new Map(items.map((item) => [item.label ?? item.id, item])).values()] };
}
