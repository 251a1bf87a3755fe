// Queries whose first result had another label, beside what they found.

import { el, fill } from "../core/dom.js";
import { icon } from "../core/icons.js";
import { queries } from "../core/words.js";
import { scoreBadge } from "../parts/card.js";
import { pictureButton } from "../parts/details.js";
import { lazyPicture, previewOf } from "../parts/thumbnail.js";
import { heading } from "./measures.js";

const PAGE = 4;

export function missesPanel() {
  const [title, list] = [el("div"), el("ul.misses")];
  const more = el("button.more", { onclick: () => showUpTo(wanted + PAGE) }, "Show more");
  const element = el("section.panel.stack", { ariaLabel: "Failed queries", hidden: true }, title, list, more);
  let [misses, files, wanted] = [[], null, PAGE];

  function showUpTo(count) {
    wanted = count;
    for (const miss of misses.slice(list.childElementCount, count)) list.append(missRow(miss, files?.[miss.position]));
    more.hidden = count >= misses.length;
  }

  /** `own` are the user's own queries, if they were not stored items. As many rows stay open as were before. */
  function draw(outcomes, own) {
    const firstRight = (outcome) => outcome.ranks[0] ?? Number.MAX_SAFE_INTEGER;
    misses = outcomes.filter((each) => each.contested && each.found.length);
    misses.sort((one, other) => firstRight(other) - firstRight(one));
    files = own;
    const detail = `${queries(misses.length)} found another label first, the worst at the top.`;
    fill(title, heading("Where it goes wrong", `${detail} Click a picture to correct its label.`));
    fill(list);
    showUpTo(wanted);
    element.hidden = !misses.length;
  }

  /** Shows an edit or a deletion at once, since measuring again may take long. */
  function correct(id, item) {
    const changed = (each) => (each.id !== id ? each : item ? { ...each, label: item.label } : []);
    const corrected = misses.flatMap((miss) => (files ? miss : changed(miss)));
    draw(corrected.map((miss) => ({ ...miss, found: miss.found.flatMap(changed) })), files);
  }

  function clear() {
    wanted = PAGE;
    draw([]);
  }

  return { element, draw, correct, clear };
}

function missRow({ id, label, found }, own) {
  const tile = (kind, picture, mark, text, ...below) =>
    el(`figure.tile.${kind}`, picture, el("figcaption.line", { title: text }, mark, text), below);
  const result = (item) => {
    const [kind, mark] = item.label === label ? ["right", "tick"] : ["wrong", "cross"];
    return tile(kind, pictureButton(item.id, scoreBadge(item.score)), icon(mark), item.label ?? "No label");
  };
  const picture = own ? el("span.picture", lazyPicture((signal) => previewOf(own.file, signal))) : pictureButton(id);
  const name = el("small.muted.two-lines", { title: id }, id.split("/").at(-1));
  const query = tile("query", picture, null, label ?? "No label", name);
  return el("li", query, icon("arrow"), el("div.strip", found.map(result)));
}
