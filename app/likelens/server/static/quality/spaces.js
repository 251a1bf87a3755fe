// The collection's spaces side by side, with the way to train one, switch to one, go back and delete one.

import { queryString } from "../core/address.js";
import { call, pathTo, request } from "../core/api.js";
import { confirmDeletion } from "../core/dialog.js";
import { arrange, el, fill } from "../core/dom.js";
import { storedKey } from "../core/key.js";
import { callOnCollection, currentCollection, currentJobs, refresh, whenChanged } from "../core/state.js";
import { counted, queries } from "../core/words.js";
import { idleOnly, startJob } from "../parts/jobs.js";
import { action, loadInto, toast } from "../parts/states.js";
import { bars } from "./charts.js";
import { heading, scoreBars } from "./measures.js";
import { forgetFigures, servesImages } from "./tests.js";

const SERVING = { image: "serves pictures", text: "serves phrases" };
const COMPARED = { "recall@1": "Recall@1", "map@r": "MAP@R" };
const VERDICTS = { better: "Better", worse: "Worse", inconclusive: "Not clearly better" };
const CHANGE_SPACES = ["finetune", "switch"];

/** `test` gives what the spaces are to be measured on. */
export function spacesPanel(test, leaving) {
  const list = el("ul.spaces");
  const fineTune = el("button.primary", { onclick: action(() => startJob("jobs/finetune", {})) }, "Fine-tune");
  const element = el(
    "section.panel.stack",
    { ariaLabel: "Spaces" },
    el(
      "div.title",
      heading("Spaces", "Fine-tuning learns a new space from your labels. Nothing changes until you switch to it."),
      el("div.row", rollBackButton(leaving), idleOnly(fineTune, ["finetune"], leaving)),
    ),
    list,
  );
  let cards = new Map();

  function draw(quietly) {
    const { spaces } = currentCollection();
    cards = new Map(spaces.map(({ name }) => [name, cards.get(name) ?? spaceCard(name, leaving)]));
    arrange(list, [...cards.values()].map((card) => card.element));
    for (const space of spaces) cards.get(space.name).draw(space, test(), quietly);
  }
  return { element, draw };
}

function rollBackButton(leaving) {
  const rollBack = action(async () => {
    const { spaces } = await callOnCollection("POST", "spaces/rollback");
    await refresh();
    toast(spaces.flatMap(({ name, serves }) => serves.map((kind) => `${name} ${SERVING[kind]}.`)).join(" "));
  });
  const button = idleOnly(el("button", { onclick: rollBack }), ["switch"], leaving);
  whenChanged(leaving, currentCollection, () => {
    const { spaces, rolls_back_to: earlier } = currentCollection();
    const moves = (kind) => earlier?.[kind] !== spaces.find(({ serves }) => serves.includes(kind))?.name;
    button.hidden = !earlier || !(moves("image") || moves("text"));
    if (moves("image")) button.textContent = `Roll back to ${earlier?.image}`;
    else button.textContent = `Roll back phrases to ${earlier?.text ?? "words alone"}`;
  });
  return button;
}

function spaceCard(name, leaving) {
  const switchTo = action(() => startJob("spaces/switch", { space: name }));
  const drop = action(async () => {
    const consequence = "Its vectors and anything that it has learnt go with it. This cannot be undone.";
    if (!(await confirmDeletion(`Delete the space ${name}?`, consequence))) return;
    await callOnCollection("DELETE", pathTo("spaces", name));
    forgetFigures(); // the next space may get this name
    await refresh();
  });
  const use = idleOnly(el("button", { onclick: switchTo }, "Switch to this"), CHANGE_SPACES, leaving);
  const remove = idleOnly(el("button.quiet.danger", { onclick: drop }, "Delete"), CHANGE_SPACES, leaving);
  const [title, scores, buttons] = [el("div"), el("div.stack.tight"), el("div.row")];
  const element = el("li.stack", { ariaLabel: name }, title, scores, buttons);

  function draw(space, test, quietly) {
    const facts = [
      space.trained ? `${space.trained} trained on ${space.model}` : "untrained",
      space.dimension && counted(space.dimension, "dimension"),
    ];
    const badges = space.serves.map((kind) => el("span.badge.done", SERVING[kind]));
    element.classList.toggle("in-use", servesImages(space));
    fill(title, el("div.row", el("h3", name), badges), el("p.muted.small", facts.filter(Boolean).join(" · ")));
    fill(buttons, !servesImages(space) && use, space.trained && reportLink(space), !space.serves.length && remove);
    loadInto(scores, quietly ? null : "Measuring…", () => spaceScores(space, test), leaving);
  }
  return { element, draw };
}

async function spaceScores(space, test) {
  if (space.count < currentCollection().count) return el("p.muted", "It does not have every item yet.");
  const [{ retrieval }, report] = await Promise.all([test.measure(space), space.trained && reportOf(space)]);
  const onCatalogue = space.trained ? "On the catalogue, which it was trained on" : "On the catalogue";
  return [
    retrieval?.queries
      ? [
          el("small.muted", test.files ? `On your ${queries(retrieval.queries)}` : onCatalogue),
          scoreBars(retrieval, Object.keys(COMPARED), false),
        ]
      : el("p.muted", "There is no score to compare."),
    report && heldOutScores(report),
  ];
}

function heldOutScores({ verdict, explanation, tables }) {
  // An earlier release's report has no verdict, and may call a space better without a measurement.
  if (!verdict) return el("p.muted.small", "An earlier release trained it. Test a folder to compare it.");
  if (verdict === "unmeasured") return el("p.muted.small", explanation);
  const table = tables.findLast(({ name }) => name === "feedback" || name === "queries") ?? tables[0];
  const rows = Object.entries(COMPARED).flatMap(([key, name]) =>
    table.rows.map((row) => ({ name: `${name} ${row.name}`, value: row.values[key], faint: row.name !== "after" })),
  );
  return [
    el("small.muted", `On ${queries(table.queries)} held out of training`),
    bars(rows),
    el(verdict === "better" ? "p.praise" : "p.caution", `${VERDICTS[verdict]} than the space then in use.`),
  ];
}

async function reportOf(space) {
  for (const { id } of currentJobs("finetune").filter(({ state }) => state !== "cancelled")) {
    const { result } = await call("GET", pathTo("jobs", id));
    if (result?.space === space.name) return result.report;
  }
  return null;
}

// A link cannot carry the key, so with one the report is fetched and saved.
function reportLink(space) {
  const path = `${pathTo("spaces", space.name)}/report${queryString({ collection: currentCollection().name })}`;
  if (!storedKey()) return el("a.button.quiet", { href: path, target: "_blank" }, "Open the report");
  const save = action(async () => {
    const href = URL.createObjectURL(await (await request("GET", path)).blob());
    el("a", { href, download: `${space.name}.html` }).click();
    URL.revokeObjectURL(href);
  });
  return el("button.quiet", { onclick: save }, "Save the report");
}
