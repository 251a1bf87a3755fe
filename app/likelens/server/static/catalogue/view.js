// Catalogue: add images to a collection, browse it, edit and delete.

import { go } from "../core/address.js";
import { checkbox, el, fill, form } from "../core/dom.js";
import { icon } from "../core/icons.js";
import { currentCollection, whenChanged } from "../core/state.js";
import { counted } from "../core/words.js";
import { facetPanel } from "../parts/facets.js";
import { filesIn, pickButton } from "../parts/files.js";
import { filterBox } from "../parts/filter.js";
import { isUnknownCollection, loadInto } from "../parts/states.js";
import { itemBrowser } from "./browser.js";
import { deleteCollection, newCollection } from "./collections.js";
import { importFeed } from "./feed.js";
import { importsPanel } from "./imports.js";
import { upload, uploads } from "./upload.js";

const labelFromFolder = el("input"); // outside the view, so that the choice lasts

export function catalogueView(leaving) {
  const { name, count, missing } = currentCollection();
  const add = (files) => upload(files, name, labelFromFolder.checked);
  const facts = el(isUnknownCollection() ? "p.caution" : "p.muted");
  const remove = !missing && el("button.quiet.danger", { onclick: deleteCollection }, "Delete collection");
  whenChanged(leaving, currentCollection, () => fill(facts, describe(currentCollection())));

  const [filter, facets, items] = [filterBox(), facetPanel(leaving), el("section")];
  let applied;
  function load(text) {
    filter.show((applied = text));
    const content = (signal) => facets.through(itemBrowser(text, facets, signal), signal);
    if (count) loadInto(items, "Loading…", content, leaving);
  }
  function applyFilter() {
    const text = filter.read();
    if (text === applied) load(text);
    else go("catalogue", { filter: text });
  }

  const element = el(
    "div.stack.loose",
    el(
      "div.title",
      el("div", el("h1", name), facts),
      el("div.row", el("button", { onclick: newCollection }, icon("plus"), "New collection"), remove),
    ),
    el(
      count ? "section.drop-zone" : "section.drop-zone.large",
      el("div.grow", el("h2", "Drop images or a folder here"), el("p.muted", "They are searchable as they arrive.")),
      checkbox("Label each by its folder", labelFromFolder),
      el(
        "div.row",
        pickButton("Pick files", { multiple: true }, add),
        pickButton("Pick a folder", { folder: true }, add),
        el("button", { onclick: importFeed }, icon("table"), "Import a feed"),
      ),
    ),
    uploads,
    importsPanel(leaving),
    count > 0 &&
      el("div.columns", el("aside", facets.element), el("div.stack", form("row", applyFilter, filter.element), items)),
  );
  const follow = (query) => load(query.get("filter")?.trim() ?? "");
  return { element, follow, takeFiles: (transfer) => filesIn(transfer).then(add) };
}

function describe({ missing, count, model, precision, regions, index_in_use: index }) {
  if (missing) return "There is no collection of this name. Its first image will create it.";
  const encoder = model === "none" ? "your own vectors" : `${model} in ${precision}`;
  return `${counted(count, "item")} · ${encoder} · ${index} index${regions ? " · with regions" : ""}`;
}
