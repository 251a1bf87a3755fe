// Long work on the server, with its progress.

import { call, pathTo } from "../core/api.js";
import { arrange, el } from "../core/dom.js";
import { callOnCollection, currentJobs, isActive, refresh, state, whenChanged } from "../core/state.js";
import { jobTitle, moment, number, percent } from "../core/words.js";
import { action } from "./states.js";

const COUNT_ITEMS = ["index", "switch", "regions"]; // other kinds count steps of their own

export async function startJob(path, json) {
  const job = await callOnCollection("POST", path, { json });
  await refresh();
  return job;
}

/** Disables a button while a job of one of these kinds is under way, as a second would only repeat or undo it. */
export function idleOnly(button, kinds, signal) {
  const isBusy = () => currentJobs(...kinds).some(isActive);
  whenChanged(signal, isBusy, () => (button.disabled = isBusy()));
  return button;
}

export const howFar = (job) => (job.done ? percent(job.done / job.total, 0) : "");

/** Follows the jobs that `read` gives. Rows change in place, so progress does not take the focus from a button. */
export function jobPanel(read, signal, ...heading) {
  const list = el("ul.jobs", { ariaLabel: "Jobs" });
  const panel = el("section.panel.stack", heading, list);
  let rows = new Map();
  const draw = () => {
    rows = new Map(read().map((job) => [job.id, rows.get(job.id) ?? jobRow(job)]));
    arrange(list, [...rows.values()].map((row) => row.element));
    for (const job of read()) rows.get(job.id).draw(job);
    panel.hidden = !rows.size;
  };
  whenChanged(signal, () => [read(), state.outage], draw);
  return panel;
}

/** The latest job of a kind, while it runs or if it has failed. */
export function unfinishedJob(kind, signal) {
  const read = () => currentJobs(kind).slice(0, 1).filter((job) => isActive(job) || job.state === "failed");
  return jobPanel(read, signal);
}

function jobRow(first) {
  const stop = action(async () => {
    await call("DELETE", pathTo("jobs", first.id));
    await refresh();
  });
  const badge = el("span");
  const detail = el("small.muted");
  const progress = el("progress", { ariaLabel: jobTitle(first) });
  const cancel = el("button.quiet", { onclick: stop }, "Cancel");
  function draw(job) {
    const isUnknown = isActive(job) && state.outage;
    const status = isUnknown ? "unknown" : job.state;
    Object.assign(badge, { className: `badge ${status}`, textContent: status });
    detail.textContent = isUnknown ? "The server does not say how it is doing." : describe(job);
    if (job.done) progress.value = job.done / job.total;
    else progress.removeAttribute("value");
    progress.hidden = cancel.hidden = !isActive(job) || isUnknown;
  }
  return { element: el("li", el("div.row", el("strong", jobTitle(first)), badge, detail, cancel), progress), draw };
}

function describe(job) {
  if (!isActive(job)) return job.error?.message ?? moment(job.created);
  if (!job.done) return job.state === "queued" ? "Waiting for its turn…" : "Getting ready…";
  return COUNT_ITEMS.includes(job.kind) ? `${number(job.done)} of ${number(job.total)}` : howFar(job);
}
