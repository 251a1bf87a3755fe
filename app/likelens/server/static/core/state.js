// What the server holds: its collections and jobs. `events` fires "change" when either was read anew, or could not be.

import { readAddress } from "./address.js";
import { ApiError, call, pause } from "./api.js";

const POLL_MS = { busy: 700, idle: 4000 };
const PATIENCE_MS = 30_000;
const LOOKS_AFTER_A_JOB = 3; // one that was cancelled may still be taking back what it made

/** During an `outage`, which says what is wrong, the rest is what was last known. */
export const state = { collections: [], jobs: [], outage: null };
export const events = new EventTarget();
const refreshes = { begun: 0, shown: 0, due: 0 };

export const isActive = (job) => job.state === "queued" || job.state === "running";

/** Those of the current collection, newest first; of any kind, if none is named. */
export function currentJobs(...kinds) {
  const { name } = currentCollection();
  return state.jobs.filter((job) => job.collection === name && (!kinds.length || kinds.includes(job.kind)));
}

/** The one that the address names, else `default`, else the first. One that does not exist is `missing`. */
export function currentCollection() {
  const named = (name) => state.collections.find((collection) => collection.name === name);
  const name = readAddress().query.get("collection") || (named("default") ?? state.collections[0])?.name || "default";
  return named(name) ?? { name, count: 0, spaces: [], missing: true };
}

export const callOnCollection = (method, path, options) =>
  call(method, path, { collection: currentCollection().name, ...options });

export async function refresh() {
  const turn = ++refreshes.begun;
  // Jobs first: the collections then include all that a finished job did.
  const { jobs } = await call("GET", "jobs");
  const { collections } = await call("GET", "collections");
  if (turn < refreshes.shown) return; // a later answer overtook this one
  refreshes.shown = turn;
  refreshes.due = areKnown(jobs) ? refreshes.due - 1 : LOOKS_AFTER_A_JOB;
  const wasAway = state.outage;
  update({ collections, jobs, outage: null });
  if (wasAway) events.dispatchEvent(new Event("back"));
}

const areKnown = (jobs) => JSON.stringify(jobs) === JSON.stringify(state.jobs);

function update(changes) {
  Object.assign(state, changes);
  events.dispatchEvent(new Event("change"));
}

function noteOutage(error) {
  if (!(error instanceof ApiError)) throw error;
  update({ outage: error.message });
}

/** For when the collections may have changed. A failure shows as an outage. */
export const catchUp = () => refresh().catch(noteOutage);

export async function watchServer() {
  addEventListener("focus", catchUp);
  for (let quietFor = 0; ; quietFor += POLL_MS.busy) {
    await pause(POLL_MS.busy);
    if (document.hidden || (quietFor < POLL_MS.idle && !state.outage && !state.jobs.some(isActive))) continue;
    quietFor = 0;
    await refreshIfJobsChanged().catch(noteOutage);
  }
}

// The server logs every request but those for jobs, so an idle page asks only for them.
async function refreshIfJobsChanged() {
  const { jobs } = await call("GET", "jobs", { patience: PATIENCE_MS });
  if (state.outage || refreshes.due > 0 || !areKnown(jobs)) await refresh();
}

/** Calls `draw` whenever what `read` returns has changed. */
export function onChange(signal, read, draw) {
  let before = JSON.stringify([read()]);
  const check = () => {
    const now = JSON.stringify([read()]);
    if (signal.aborted || now === before) return;
    before = now;
    draw();
  };
  events.addEventListener("change", check, { signal });
}

/** The same, and calls it now too. */
export function whenChanged(signal, read, draw) {
  onChange(signal, read, draw);
  draw();
}

/** Tells every list that an item was edited or, if only the id is given, deleted. */
export const announceItem = (id, item) => events.dispatchEvent(new CustomEvent("item", { detail: { id, item } }));

export const onItemChange = (signal, listener) =>
  events.addEventListener("item", ({ detail }) => listener(detail.id, detail.item), { signal });

/** Tells every list that any number of items may have changed. */
export const announceItems = () => events.dispatchEvent(new Event("items"));

/** Calls `listener` after an upload or an import, and whenever the number of items has changed. */
export function onItemsChange(signal, listener) {
  events.addEventListener("items", listener, { signal });
  onChange(signal, () => [currentCollection().count, currentJobs("index").filter(isActive).length], listener);
}
