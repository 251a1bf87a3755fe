// Shows the plan of an import: how many items it changes, which ones, and the guard that refuses it.

import { el } from "../core/dom.js";
import { number } from "../core/words.js";

const MAX_LISTED_IDS = 200;
const CAPTIONS = { add: "to add", update: "to update", prune: "to delete", fail: "cannot be read" };
const OPTION_HINTS = { "--force": "“Import even if the file looks incomplete”", "--source": "the field “Source”" };

export function renderPlan({ plan, refusal }) {
  const { counts } = plan;
  const totals = Object.entries({ ...CAPTIONS, skip: "deleted earlier", unchanged: "unchanged" })
    .filter(([action]) => counts[action] > 0)
    .map(([action, caption]) => `${number(counts[action])} ${caption}`);
  return el(
    "section.stack.tight.grow",
    { ariaLabel: "Plan" },
    refusal && renderRefusal(refusal),
    el("p", el("strong", totals.join(" · ") || "Nothing to import")),
    Object.keys(CAPTIONS).map((action) => counts[action] > 0 && renderIds(action, plan[action], counts[action])),
  );
}

function renderRefusal({ message }) {
  const hints = Object.entries(OPTION_HINTS)
    .filter(([option]) => message.includes(option))
    .map(([option, control]) => ` On this page, ${option} is ${control}.`);
  return el("p.problem", { role: "alert" }, message, hints);
}

function renderIds(action, ids, totalCount) {
  const title = action === "fail" ? "Rows that cannot be read" : `Items ${CAPTIONS[action]}`;
  const rows = ids.slice(0, MAX_LISTED_IDS).map((id) => el("li", id));
  const remainder = totalCount > rows.length && el("li", `And ${number(totalCount - rows.length)} more.`);
  const list = el("ul.failures", { ariaLabel: title }, rows, remainder);
  return el("details", { open: action === "prune" }, el("summary", title), list);
}
