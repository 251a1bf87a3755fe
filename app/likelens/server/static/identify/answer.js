// What /identify said of one photo. One tap on a product confirms or corrects it.

import { el, field, fill, form } from "../core/dom.js";
import { icon } from "../core/icons.js";
import { callOnCollection } from "../core/state.js";
import { percent } from "../core/words.js";
import { action } from "../parts/states.js";
import { lazyPicture, thumbnail } from "../parts/thumbnail.js";

const LABELS_OFFERED = 10_000;
let listsMade = 0;

/** Rounding must not turn a doubt into certainty. */
const chance = (share) => (share > 0.99 ? "over 99%" : share < 0.01 ? "under 1%" : percent(share, 0));

/** `readPhoto` gives the photo. `onAnswer` is told whenever feedback was stored. */
export function answerCard({ match, candidates, query_id: queryId }, readPhoto, onAnswer) {
  const hint = match
    ? "Tap it to confirm, or tap the right one."
    : "It may be none of your products. If it is one, these are the likeliest.";
  const status = el("p.muted", { role: "status" }, hint);
  const buttons = new Map();

  const answer = (read) =>
    action(async () => {
      const { label } = await callOnCollection("POST", "feedback", { json: { query_id: queryId, label: read() } });
      for (const [its, button] of buttons) button.ariaPressed = String(its === label);
      status.className = "praise";
      fill(status, icon("tick"), ` Saved as ${label ?? "none of your products"}.`);
      onAnswer?.();
    });

  function choice(selector, label, ...content) {
    buttons.set(label, el(selector, { ariaPressed: "false", onclick: answer(() => label) }, content));
    return buttons.get(label);
  }

  const candidate = ({ label, confidence, id }) => {
    const words = [el("strong.two-lines", { title: label }, label), el("small.muted", chance(confidence))];
    return el("li", choice("button.candidate", label, el("span.picture", thumbnail({ id })), words));
  };
  const verdict = match
    ? [el("h2", match.label), el("span.badge.done", `${chance(match.confidence)} sure`)]
    : el("h2", "No sure match");
  return el(
    "article.answer.panel",
    el("div.picture.photo", lazyPicture(readPhoto)),
    el("div.verdict.stack.tight", el("div.row", verdict), status),
    el("ul.candidates", { ariaLabel: "Candidates" }, candidates.map(candidate)),
    el("div.row.others", choice("button", null, "None of these"), otherLabel(answer)),
  );
}

function otherLabel(answer) {
  const labels = el("datalist", { id: `labels-${listsMade++}` });
  const input = el("input", { required: true, autocomplete: "off" });
  input.setAttribute("list", labels.id);
  const save = answer(() => input.value.trim());
  const open = action(async () => {
    button.replaceWith(form("row.joined.grow", save, field("Its label", input), labels, el("button", "Save")));
    input.focus();
    const { facets } = await callOnCollection("POST", "facets", { json: { fields: ["label"], limit: LABELS_OFFERED } });
    fill(labels, facets.label.map(({ value }) => el("option", { value })));
  });
  const button = el("button", { onclick: open }, "Another product…");
  return button;
}
