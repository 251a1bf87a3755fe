// Duplicates: scan, then settle the groups one by one.

import { go } from "../core/address.js";
import { el, options } from "../core/dom.js";
import { currentCollection, currentJobs, onChange } from "../core/state.js";
import { idleOnly, startJob, unfinishedJob } from "../parts/jobs.js";
import { action, emptyCollection, loadInto } from "../parts/states.js";
import { KINDS } from "./group.js";
import { dismissalList, groupList } from "./lists.js";

const LISTS = { "": "All kinds", ...KINDS, dismissed: "Dismissed" };
const ticked = new Map(); // outside the view, so that a look at another one loses no choice

function choices(kind) {
  const key = `${currentCollection().key} ${kind}`;
  if (!ticked.has(key)) ticked.set(key, new Map());
  return ticked.get(key);
}

export function duplicatesView(leaving) {
  if (!currentCollection().count) {
    return { element: emptyCollection("Once it has images, this finds those that are stored more than once.") };
  }
  const scan = el("button.primary", { onclick: action(() => startJob("jobs/duplicates")) }, "Scan for duplicates");
  const kind = el("select", { ariaLabel: "Kind" }, options(LISTS));
  kind.onchange = () => go("duplicates", { kind: kind.value });
  const groups = el("section.stack");
  const list = (signal) =>
    kind.value === "dismissed" ? dismissalList(signal) : groupList(kind.value, choices, signal);
  const load = () => loadInto(groups, "Loading…", list, leaving);

  onChange(leaving, () => currentJobs("duplicates").find((job) => job.state === "done")?.id, load);

  const explanation = "The same picture stored twice, resized, or shot again. Nothing is deleted unless you say so.";
  const heading = el("div", el("h1", "Duplicates"), el("p.muted", explanation));
  const title = el("div.title", heading, el("div.row", kind, idleOnly(scan, ["duplicates"], leaving)));
  function follow(query) {
    kind.value = Object.hasOwn(LISTS, query.get("kind")) ? query.get("kind") : "";
    load();
  }
  return { element: el("div.stack.loose", title, unfinishedJob("duplicates", leaving), groups), follow };
}
