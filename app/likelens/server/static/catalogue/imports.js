// Feeds that the server is indexing, and what came of those that this page saw.

import { call, pathTo } from "../core/api.js";
import { arrange, el } from "../core/dom.js";
import { callOnCollection, currentJobs, isActive, refresh, whenChanged } from "../core/state.js";
import { jobPanel } from "../parts/jobs.js";
import { loadInto } from "../parts/states.js";
import { MOST_LISTED, problemList, tally } from "../parts/outcomes.js";
import { ReportStore } from "./reports.js";

const watched = new ReportStore("imports"); // the ids of jobs, until their outcome is dismissed

export async function startImport(json) {
  watched.add((await callOnCollection("POST", "jobs/index", { json })).id);
  await refresh();
}

export function importsPanel(leaving) {
  const running = () => currentJobs("index").filter(isActive);
  const ended = () => currentJobs("index").filter((job) => !isActive(job) && watched.has(job.id));
  const outcomes = el("div.stack");
  let panels = new Map();
  const draw = () => {
    for (const { id } of running()) watched.add(id);
    panels = new Map(ended().map(({ id }) => [id, panels.get(id) ?? outcomePanel(id, leaving)]));
    arrange(outcomes, [...panels.values()]);
  };
  whenChanged(leaving, () => [running().length, ended()], draw);
  return [jobPanel(running, leaving), outcomes];
}

function outcomePanel(id, leaving) {
  const panel = el("section.panel.upload", { ariaLabel: "Import" });
  const dismiss = () => {
    watched.delete(id);
    panel.remove();
  };
  const describe = async (signal) => {
    const { state, result, error, failed } = await call("GET", pathTo("jobs", id), { limit: MOST_LISTED, signal });
    const title = error?.message ?? (state === "done" ? "Imported" : "Stopped.");
    const status = el("p.row.grow", { role: "status" }, el("strong", title), el("span.muted", tally(result ?? {})));
    const failures = failed.map((each) => ({ path: each.id ?? "A row", reason: each.error.message }));
    const leftOut = (result?.left_out ?? []).map(({ name, reason }) => ({ path: name, reason }));
    return [
      el("div.row", status, el("button.quiet", { onclick: dismiss }, "Dismiss")),
      problemList("Rows that failed", failures, result?.failed),
      problemList("Rows that were left out", leftOut, result?.left_out_count),
    ];
  };
  loadInto(panel, "Loading…", describe, leaving);
  return panel;
}
