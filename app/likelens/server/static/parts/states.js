// Empty, loading and error states. Each says what to do next.

import { addressOf, readAddress } from "../core/address.js";
import { ApiError } from "../core/api.js";
import { el, fill } from "../core/dom.js";
import { icon } from "../core/icons.js";
import { changeKey } from "../core/key.js";
import { currentCollection, events, state } from "../core/state.js";

const TOAST_MS = 7000;
const OTHERS_OFFERED = 5;
const loads = new WeakMap();

export const loading = (text) => el("p.loading", { role: "status" }, text);

export function notice(iconName, title, text, ...actions) {
  return el("div.notice", icon(iconName), el("h2", title), el("p.muted", text), el("div.row", actions));
}

const alarm = (title, text, ...actions) => Object.assign(notice("warning", title, text, actions), { role: "alert" });

/** Whether the address names a collection that does not exist. A new server's `default` is merely empty. */
export function isUnknownCollection() {
  const { name, missing } = currentCollection();
  return Boolean(missing) && (name !== "default" || state.collections.length > 0);
}

export function emptyCollection(promise) {
  const add = (text) => el("a.button.primary", { href: addressOf("catalogue") }, text);
  if (!isUnknownCollection()) return notice("picture", "No images here yet", promise, add("Add images"));
  const other = ({ name }) => el("a.button", { href: addressOf(readAddress().view, { collection: name }) }, name);
  const others = state.collections.slice(0, OTHERS_OFFERED).map(other);
  const text = "It may have been deleted, or the address may be mistyped.";
  return alarm(`There is no collection ${currentCollection().name}`, text, others, add("Create it"));
}

/**
 * Shows what `work` returns, or why it failed. A later load of the same place, or `leaving`, ends this one.
 * Without a `text` to show meanwhile, the old content stays until the new is there.
 */
export async function loadInto(place, text, work, leaving) {
  loads.get(place)?.abort();
  const load = new AbortController();
  loads.set(place, load);
  const signal = AbortSignal.any([load.signal, leaving].filter(Boolean));
  if (text) fill(place, loading(text));
  place.ariaBusy = text ? null : "true";
  try {
    const content = await work(signal);
    if (content && !signal.aborted) fill(place, content);
  } catch (error) {
    if (signal.aborted) return;
    const again = () => loadInto(place, text ?? "Loading…", work, leaving);
    fill(place, failure(error, again));
    if (error.mayPass) events.addEventListener("back", again, { signal });
    reportBug(error);
  }
  if (!signal.aborted) place.ariaBusy = null;
}

function failure(error, again) {
  if (error.code === "invalid_filter") return alarm("Check the filter", error.message);
  return alarm("That did not work", error.message, remedy(error, again), el("button", { onclick: again }, "Try again"));
}

const remedy = (error, afterwards) =>
  ["read_only_key", "admin_key_required", "restricted_key"].includes(error.code) &&
  el("button", { onclick: () => changeKey().then(afterwards) }, "Use another key");

export function toast(text) {
  const message = el("p.toast", text);
  fill(document.getElementById("toasts"), message);
  setTimeout(() => message.remove(), TOAST_MS);
}

/** A handler that runs `work` once at a time, and tells of its failure. */
export function action(work) {
  let busy = false;
  return async (event) => {
    // The second half of a double click may land on another button, which has just moved under the pointer.
    if (busy || event?.detail > 1) return;
    const control = event?.currentTarget;
    busy = true;
    control?.setAttribute("aria-busy", "true");
    clearFailure();
    try {
      await work();
    } catch (error) {
      showFailure(error);
    } finally {
      busy = false;
      control?.removeAttribute("aria-busy");
    }
  };
}

const clearFailure = () => document.querySelector(".failure")?.remove();

/** It stays until it is closed or something else is tried: in the open dialog, if there is one. */
export function showFailure(error) {
  if (error.name === "AbortError") return; // the view that asked has been left
  clearFailure();
  const dialog = document.querySelector("dialog:last-of-type");
  const close = !dialog && el("button", { onclick: clearFailure }, "Close");
  const content = [{ role: "alert" }, error.message, remedy(error, clearFailure), close];
  if (dialog) dialog.append(el("p.problem.failure", ...content));
  else fill(document.getElementById("toasts"), el("p.toast.failure", ...content));
  reportBug(error);
}

function reportBug(error) {
  if (!(error instanceof ApiError)) console.error(error);
}
