// Search: by phrase, by picture or by a stored item. Every step searches for all that the controls show.

import { addressOf, readAddress } from "../core/address.js";
import { checkbox, el, form, options } from "../core/dom.js";
import { icon } from "../core/icons.js";
import { currentCollection, onItemChange } from "../core/state.js";
import { counted } from "../core/words.js";
import { facetPanel } from "../parts/facets.js";
import { filesIn, pickButton } from "../parts/files.js";
import { boundBox, filterBox } from "../parts/filter.js";
import { emptyCollection, loadInto, notice, toast } from "../parts/states.js";
import { objectResults } from "./objects.js";
import { MODES, addressWith, hasLostPicture, isBlank, keepPicture, readQuery, startedAnew } from "./query.js";
import { results } from "./results.js";
import { subjectPanel } from "./subject.js";
import { welcome } from "./welcome.js";

export function searchView(leaving) {
  const collection = currentCollection();
  if (!collection.count) {
    return { element: emptyCollection("Add a folder of pictures, then search it with a photo or a few words.") };
  }
  const readsText = collection.spaces.some((space) => space.serves.includes("text"));
  let query;

  /** What has been typed counts too, unless this very step changes it. */
  function search(next) {
    const typed = Object.entries(boxes).filter(([name]) => (next[name] ?? "") === query[name]);
    const address = addressWith(next, Object.fromEntries(typed.map(([name, box]) => [name, box.read()])));
    if (address === addressWith(query)) follow(readAddress().query);
    else location.assign(address);
  }
  const change = (changes) => search({ ...query, ...changes });
  const usePicture = ([first]) =>
    first ? search(startedAnew(query, { picture: keepPicture(first.file) })) : toast("There is no image among those.");

  const placeholder = readsText ? "Describe it…" : "Words from a label or title…";
  const phrase = el("input", { type: "search", ariaLabel: "Phrase", placeholder });
  const pick = pickButton("Pick a picture", {}, usePicture);
  const bar = form("search-bar", change, icon("search"), phrase, pick, el("button.primary", "Search"));
  bar.role = "search";

  const boxes = { text: boundBox(phrase), filter: filterBox() };
  const mode = el("select", { ariaLabel: "Sought in", onchange: () => change({ mode: mode.value }) }, options(MODES));
  const group = el("input", { onchange: () => change({ group: group.checked }) });
  const rerank = el("input", { onchange: () => change({ rerank: rerank.checked }) });
  const switches = [mode, checkbox("One per label", group), checkbox("Re-rank", rerank)];
  const startOver = el("a.start-over", { href: addressOf("search") }, "Start over");
  const refinements = form("row.refinements", change, boxes.filter.element, switches, startOver);

  const heading = el("div.hero", el("h1", "Find it by how it looks"), el("p.muted", promise(collection, readsText)));
  const [subject, facets] = [subjectPanel(change, leaving), facetPanel(leaving)];
  const found = el("section.found", { tabIndex: -1 });
  const columns = el("div.columns", el("aside", subject.element, facets.element), el("div", refinements, found));
  const element = el("div.search", heading, bar, columns);

  element.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#search']");
    if (!link || link === startOver || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    search(readQuery(readAddress(link.hash).query));
  });

  function follow(values) {
    query = readQuery(values);
    for (const [name, box] of Object.entries(boxes)) box.show(query[name]);
    Object.assign(mode, { value: query.mode, hidden: !query.text || !readsText });
    group.checked = query.group;
    rerank.checked = query.rerank;
    rerank.parentElement.hidden = Boolean(query.text); // the server does not re-rank for a phrase
    heading.hidden = !isBlank(query);
    refinements.hidden = isBlank(query) && !query.filter;
    // The link that was followed is about to go, and the keyboard would lose its place with it.
    if (document.activeElement.matches("main a")) found.focus({ preventScroll: true });
    subject.follow(query);
    load(isBlank(query) ? "Loading…" : query.objects ? "Looking for things. This can take a while…" : "Searching…");
  }

  function load(text) {
    const isList = !isBlank(query) && !hasLostPicture(query) && !query.objects;
    if (!isList) facets.clear();
    const content = (signal) => {
      if (isList) return facets.through(results(query, facets, signal), signal);
      if (hasLostPicture(query)) return lostPicture(query, change);
      onItemChange(signal, () => load());
      return query.objects ? objectResults(query, subject.showBoxes, signal) : welcome(query, readsText, signal);
    };
    loadInto(found, text, content, leaving);
  }

  const onSlash = (event) => {
    if (event.key !== "/" || event.target.closest("input, select, dialog")) return;
    event.preventDefault();
    phrase.select();
    phrase.focus();
  };
  addEventListener("keydown", onSlash, { signal: leaving });

  return { element, follow, takeFiles: (transfer) => filesIn(transfer).then(usePicture) };
}

function lostPicture(query, change) {
  const again = pickButton("Pick it again", {}, ([{ file }]) => change({ picture: keepPicture(file) }));
  const without = el("a.button", { href: addressWith(query, { picture: null, crop: null }) }, "Go on without it");
  const text = "A picture from a disk is not kept in the address, so it lasts only until the page is loaded again.";
  return notice("picture", "The picture of this search is gone", text, again, without);
}

function promise(collection, readsText) {
  const ways = readsText ? "a few words, or drop or paste a picture" : "a picture: drop, paste or pick one";
  return `Search ${counted(collection.count, "item")} with ${ways}.`;
}
