// Shows the view that the address names.

import { catalogueView } from "./catalogue/view.js";
import { pinCollection, readAddress } from "./core/address.js";
import { enterPlace } from "./core/place.js";
import { catchUp, currentCollection, events, refresh, watchServer } from "./core/state.js";
import { duplicatesView } from "./duplicates/view.js";
import { drawHeader } from "./header.js";
import { identifyView } from "./identify/view.js";
import { keysView } from "./keys/view.js";
import { carriesFiles } from "./parts/files.js";
import { loadInto, showFailure } from "./parts/states.js";
import { qualityView } from "./quality/view.js";
import { reviewView } from "./review/view.js";
import { searchView } from "./search/view.js";

// A view takes a signal that tells it when it is left. It returns its `element`, and may return `follow`, which is
// told of each new address, and `takeFiles`, which is given what is dropped or pasted.
const VIEWS = new Map([
  ["search", searchView],
  ["identify", identifyView],
  ["review", reviewView],
  ["catalogue", catalogueView],
  ["quality", qualityView],
  ["duplicates", duplicatesView],
  ["keys", keysView],
]);
const main = document.querySelector("main");
let shown = null;

function show() {
  const collection = currentCollection();
  if (!collection.missing) pinCollection(collection.name);
  const { view: asked, query } = readAddress();
  const name = VIEWS.has(asked) ? asked : "search";
  if (shown?.address !== location.hash) enterPlace();
  const identity = JSON.stringify([name, collection.name, collection.key, collection.count > 0]);
  if (identity !== shown?.identity) {
    if (shown) catchUp();
    shown?.leaving.abort();
    // A dialog's buttons would now act on another collection.
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    const leaving = new AbortController();
    shown = { identity, leaving, ...VIEWS.get(name)(leaving.signal) };
    main.replaceChildren(shown.element);
  }
  if (shown.address !== location.hash) {
    shown.address = location.hash;
    shown.follow?.(query);
  }
  drawHeader(name);
}

function takeFiles(event, transfer) {
  document.body.classList.remove("dropping");
  if (!carriesFiles(transfer)) return;
  event.preventDefault(); // or the browser would leave the page to show the file
  shown?.takeFiles?.(transfer);
}

function allowDrop(event) {
  if (!carriesFiles(event.dataTransfer)) return;
  event.preventDefault();
  document.body.classList.toggle("dropping", Boolean(shown?.takeFiles));
}

addEventListener("dragenter", allowDrop);
addEventListener("dragover", allowDrop);
addEventListener("dragleave", (event) => event.relatedTarget || document.body.classList.remove("dropping"));
addEventListener("drop", (event) => takeFiles(event, event.dataTransfer));
addEventListener("paste", (event) => takeFiles(event, event.clipboardData));
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  showFailure(event.reason);
});

loadInto(main, "Connecting…", async () => {
  await refresh();
  addEventListener("hashchange", show);
  events.addEventListener("change", show);
  watchServer();
  show();
});
