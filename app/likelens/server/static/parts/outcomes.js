// What became of the files of an upload, or of the rows of a feed, and lists of those that had a problem.

import { el } from "../core/dom.js";
import { number } from "../core/words.js";

export const MOST_LISTED = 200;
const OUTCOMES = {
  indexed: "added",
  updated: "updated",
  unchanged: "already there",
  skipped: "skipped, as deleted earlier",
  pruned: "deleted",
  failed: "failed",
  left_out_count: "left out",
};

export function tally(counts) {
  const found = Object.entries(OUTCOMES).filter(([outcome]) => counts[outcome]);
  return found.map(([outcome, words]) => `${number(counts[outcome])} ${words}`).join(" · ");
}

/** Each has a `path` and a `reason`. There may be more in all than are given. */
export function problemList(ariaLabel, problems, total = problems.length) {
  const lines = problems.slice(0, MOST_LISTED).map(({ path, reason }) => el("li", el("strong", path), " ", reason));
  const rest = total > lines.length && el("li", `And ${number(total - lines.length)} more.`);
  return total > 0 && el("ul.failures", { ariaLabel }, lines, rest);
}
