// The groups of the last scan, and those that were dismissed. Both are read again after every change.

import { arrange, el } from "../core/dom.js";
import { place } from "../core/place.js";
import { callOnCollection, onItemChange } from "../core/state.js";
import { counted, moment } from "../core/words.js";
import { action, notice } from "../parts/states.js";
import { dismiss, groupCard } from "./group.js";
import { lineUp, namer } from "./members.js";

const PAGE = 12;

/** `choices` gives what the user has ticked in the groups of one kind. */
export function groupList(kind, choices, signal) {
  const read = async (limit) => {
    const { groups, total, scanned } = await callOnCollection("GET", "duplicates", { limit, kind, signal });
    const summary = `${counted(total, "group")} · scanned ${moment(scanned)}`;
    return { groups, total, summary, none: noGroups(kind, scanned) };
  };
  return liveList(read, (group, reload) => groupCard(group, choices(group.kind), reload), signal);
}

function noGroups(kind, scanned) {
  if (scanned === null) return notice("copies", "Not scanned yet", "Start a scan with the button above.");
  const text = `The last scan was on ${moment(scanned)}. Scan again after adding images.`;
  return notice("tick", kind ? "None of this kind" : "No duplicates", text);
}

export function dismissalList(signal) {
  const read = async (limit) => {
    const { dismissals: groups, total } = await callOnCollection("GET", "duplicates/dismissed", { limit, signal });
    const summary = `${counted(total, "group")} dismissed. One that you undo may need a new scan to be listed again.`;
    const none = notice("copies", "Nothing is dismissed", 'Groups that you mark "Not a duplicate" are listed here.');
    return { groups, total, summary, none };
  };
  const card = ({ ids, members }, reload) => {
    const undo = el("button", { onclick: action(() => dismiss(ids, true).then(reload)) }, "Undo");
    const title = el("div.title", el("h2", "Not duplicates"), undo);
    return el("li.panel.stack", { tabIndex: -1 }, title, lineUp("Members", members, namer(members)));
  };
  return liveList(read, card, signal);
}

/** Cards whose groups have not changed stay as they are, and so do those that were dismissed just now. */
async function liveList(read, makeCard, signal) {
  const here = place();
  const list = el("ul.groups", { ariaLabel: "Groups" });
  const [summary, empty] = [el("p.muted", { role: "status" }), el("div")];
  const more = el("button.more", { onclick: action(() => reload(PAGE)) }, "Load more");
  const keys = new WeakMap();
  let turns = 0;

  async function reload(further = 0) {
    const turn = ++turns;
    here.loaded = Math.max(PAGE, here.loaded) + further;
    const page = await read(here.loaded);
    if (turn < turns) return; // a later reading has begun
    const before = [...list.children];
    const known = new Map(before.map((card) => [keys.get(card), card]));
    const cards = page.groups.map((group) => {
      const key = JSON.stringify(group);
      const old = known.get(key);
      const card = old && !old.matches(".dismissed") ? old : makeCard(group, () => reload());
      keys.set(card, key);
      known.delete(key);
      return card;
    });
    for (const card of known.values()) if (card.matches(".dismissed")) cards.splice(before.indexOf(card), 0, card);
    const focused = before.findIndex((card) => card.contains(document.activeElement));
    arrange(list, cards);
    if (focused >= 0 && !before[focused].isConnected) (cards[focused] ?? cards.at(-1))?.focus({ preventScroll: true });
    Object.assign(summary, { textContent: page.summary, hidden: !cards.length });
    empty.replaceChildren(...(cards.length ? [] : [page.none]));
    more.hidden = page.groups.length >= page.total;
  }

  await reload();
  onItemChange(signal, () => reload());
  return [summary, list, empty, more];
}
