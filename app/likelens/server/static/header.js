// The bar at the top: the views, the collection, what is running, the key, and any outage.

import { addressOf, go, readAddress } from "./core/address.js";
import { el } from "./core/dom.js";
import { forgetKey, storedKey } from "./core/key.js";
import { currentCollection, currentJobs, isActive, state } from "./core/state.js";
import { jobTitle, number } from "./core/words.js";
import { howFar } from "./parts/jobs.js";

const PART_OF = { review: "identify" };
const picker = document.getElementById("collections");
const activity = document.getElementById("activity");
const forget = document.getElementById("forget-key");
const outage = document.getElementById("outage");

picker.addEventListener("change", () => go(readAddress().view, { collection: picker.value }));
forget.addEventListener("click", forgetKey);

export function drawHeader(view) {
  for (const link of document.querySelectorAll("#top [data-view]")) {
    link.href = addressOf(link.dataset.view);
    if (link.closest("nav")) link.ariaCurrent = link.dataset.view === (PART_OF[view] ?? view) ? "page" : null;
  }
  document.title = `${document.querySelector("nav [aria-current]").textContent} · likelens`;
  forget.hidden = !storedKey();
  drawPicker();
  const job = currentJobs().find(isActive);
  activity.hidden = !job || Boolean(state.outage);
  if (job) activity.textContent = `${jobTitle(job)} ${howFar(job)}`.trim();
  const warning = state.outage ? `${state.outage} What you see may be out of date.` : "";
  // Writing the same text again would have it read aloud again.
  if (outage.textContent !== warning) Object.assign(outage, { textContent: warning, hidden: !warning });
}

function drawPicker() {
  const current = currentCollection();
  const collections = current.missing ? [...state.collections, current] : state.collections;
  const option = ({ name, count, missing }) =>
    el("option", { value: name }, `${name} · ${missing ? "does not exist" : number(count)}`);
  const options = collections.map(option);
  // Replacing the options would close the list while someone is choosing from it.
  if (options.map((option) => option.text).join("") !== picker.textContent) picker.replaceChildren(...options);
  picker.value = current.name;
  picker.hidden = !state.collections.length;
}
