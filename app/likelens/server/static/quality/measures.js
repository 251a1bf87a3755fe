// How often results are right, and how much of the exact answer the index finds.

import { addressOf } from "../core/address.js";
import { el } from "../core/dom.js";
import { counted, queries } from "../core/words.js";
import { problemList } from "../parts/outcomes.js";
import { notice } from "../parts/states.js";
import { bars } from "./charts.js";

const FIGURES = [
  ["recall@1", "Recall@1", "The first is right"],
  ["recall@5", "Recall@5", "A right one in the top 5"],
  ["recall@10", "Recall@10", "A right one in the top 10"],
  ["precision@5", "Precision@5", "Share of the top 5 right"],
  ["map@r", "MAP@R", "Right ones before others"],
];
const QUERY_KINDS = { image: "By picture", text: "By phrase", filtered: "With a filter" };

export function scoreBars(scores, keys = FIGURES.map(([key]) => key), withHints = true) {
  const row = ([key, name, hint]) => ({
    name,
    hint: withHints && hint,
    value: scores[key],
    interval: scores.intervals[key],
  });
  return bars(FIGURES.filter(([key]) => keys.includes(key)).map(row));
}

/** `files` are the user's own queries, if those were used. */
export function retrievalPanel({ retrieval, space, outcomes, failed }, isTrained, files) {
  const unused = files && unusedQueries(outcomes, failed, files.leftOut);
  if (!retrieval?.queries) {
    const text = retrieval?.advice ?? "A result is right when it has the query's label, so images must share labels.";
    const label = el("a.button", { href: addressOf("catalogue") }, "Label images in the catalogue");
    return el("section.panel", notice("chart", "Nothing to score yet", text, label), unused);
  }
  const source = retrieval.estimate ? "from the catalogue" : "of your own";
  return el(
    "section.panel.stack",
    { ariaLabel: "Retrieval" },
    heading("Are the results right?", `${queries(retrieval.queries)} ${source} · ${space}`),
    scoreBars(retrieval),
    el("p.muted.small", retrieval.advice),
    retrieval.estimate && isTrained && el("p.caution", "This space was trained on these images, which flatters it."),
    unused,
  );
}

function unusedQueries(outcomes, failed, leftOut) {
  const unknown = outcomes.filter(({ relevant }) => !relevant);
  const unused = [
    ...unknown.map(({ id, label }) => ({ path: id, reason: `No item has the label ${label}.` })),
    ...failed.map(({ id, error }) => ({ path: id, reason: error.message })),
    ...leftOut,
  ];
  const warning = el("p.caution", `${counted(unused.length, "file is", "files are")} not scored:`);
  return unused.length > 0 && el("div.stack.tight", warning, problemList("Files that are not scored", unused));
}

export function indexPanel(index) {
  const row = ([kind, name]) => ({
    name,
    hint: queries(index.samples[kind] ?? 0),
    value: index.recall[kind],
    interval: index.intervals[kind],
  });
  const meaning = `The share of the true top ${index.k} that the index finds, against comparing with every image.`;
  return el(
    "section.panel.stack",
    { ariaLabel: "Index recall" },
    heading("Does the index miss any?", `${index.type} index`),
    bars(Object.entries(QUERY_KINDS).map(row)),
    el("p.muted.small", `${meaning} The thin lines are 95% intervals.`),
  );
}

export const heading = (title, detail) => el("div", el("h2", title), el("p.muted.small", detail));
