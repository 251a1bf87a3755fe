// Review: answer the doubtful photos, correct the doubtful labels, and then learn from both.

import { addressOf } from "../core/address.js";
import { call, pathTo } from "../core/api.js";
import { el } from "../core/dom.js";
import { callOnCollection, currentCollection, currentJobs, whenChanged } from "../core/state.js";
import { counted } from "../core/words.js";
import { answerCard } from "../identify/answer.js";
import { titleWithTabs } from "../identify/title.js";
import { idleOnly, startJob, unfinishedJob } from "../parts/jobs.js";
import { action, emptyCollection, loadInto } from "../parts/states.js";
import { imageAt } from "../parts/thumbnail.js";
import { servesImages } from "../quality/tests.js";
import { suspectList } from "./suspects.js";

const PAGE = 4;

export function reviewView(leaving) {
  if (!currentCollection().count) {
    return { element: emptyCollection("Once it has labelled images, this lists the photos and labels in doubt.") };
  }
  const [photos, labels, answers, outcome] = [el("div.stack"), el("div.stack"), el("div"), el("div")];
  const countAnswers = () => loadInto(answers, null, answersSoFar, leaving);
  loadInto(photos, "Loading…", (signal) => doubtList(countAnswers, signal), leaving);
  loadInto(labels, "Checking the labels…", suspectList, leaving);
  countAnswers();

  const finished = () => currentJobs("finetune").slice(0, 1).find((job) => job.state === "done")?.id;
  whenChanged(leaving, finished, () => loadInto(outcome, null, (signal) => outcomeOf(finished(), signal), leaving));
  const start = action(() => startJob("jobs/finetune", { activate: true }));
  const retrain = el("button.primary", { onclick: start }, "Retrain");

  const step = (title, explanation, ...content) =>
    el("section.stack", { ariaLabel: title }, el("div", el("h2", title), el("p.muted", explanation)), content);
  const element = el(
    "div.stack.loose.review",
    titleWithTabs("review", "Settle what is in doubt, and then retrain."),
    step("1. Photos", "Those that were lately identified and have no answer, the least sure first.", photos),
    step("2. Labels", "Items that look more like another label than their own. Leave those that are right.", labels),
    step(
      "3. Retraining",
      "It learns from the labels, your answers and kept queries. It switches only on the evidence of real photos.",
      el("div.row", idleOnly(retrain, ["finetune"], leaving), answers),
      unfinishedJob("finetune", leaving),
      outcome,
    ),
  );
  return { element };
}

async function doubtList(onAnswer, signal) {
  const list = el("div.stack");
  const more = el("button.more", { onclick: action(showMore) }, "Show more");
  const shown = new Set();

  // Answered photos leave the server's list and new ones join it anywhere, so it is read from the top.
  async function showMore() {
    const { queries } = await callOnCollection("GET", "queries", { limit: shown.size + PAGE + 1, signal });
    const fresh = queries.filter(({ id }) => !shown.has(id));
    for (const doubt of fresh.slice(0, PAGE)) {
      shown.add(doubt.id);
      const readPhoto = (loading) => imageAt(`${pathTo("queries", doubt.id)}/image`, { signal: loading });
      list.append(answerCard(doubt, readPhoto, onAnswer));
    }
    more.hidden = fresh.length <= PAGE;
  }

  await showMore();
  return shown.size ? [list, more] : el("p.muted", "None is waiting. The server keeps them only until it stops.");
}

async function answersSoFar(signal) {
  const { total } = await callOnCollection("GET", "feedback", { limit: 0, signal });
  return el("p.muted", { role: "status" }, `${counted(total, "answer")} so far`);
}

async function outcomeOf(id, signal) {
  if (!id) return [];
  const { result } = await call("GET", pathTo("jobs", id), { signal });
  const isUsed = currentCollection().spaces.find(servesImages).name === result.space;
  return el(
    "div.panel.stack.tight",
    el("strong", `The last training made the space ${result.space}, which is ${isUsed ? "now" : "not"} in use.`),
    result.report.verdict && el("p.muted.small", result.report.explanation), // older reports claim unmeasured gains
    el("a", { href: addressOf("quality") }, "Compare the spaces, or roll back"),
  );
}
