// Stored items that lie nearer to another label than to their own.

import { el, fill } from "../core/dom.js";
import { icon } from "../core/icons.js";
import { announceItem, callOnCollection, onItemChange } from "../core/state.js";
import { firstItem, pictureButton, saveLabel } from "../parts/details.js";
import { action } from "../parts/states.js";
import { lazyPicture, storedImage } from "../parts/thumbnail.js";

const PAGE = 6;
const MOST = 1000;
const SIZE = 320;

export async function suspectList(signal) {
  const { suspects } = await callOnCollection("GET", "labels/suspects", { limit: MOST, signal });
  if (!suspects.length) return el("p.muted", "No label looks wrong. One with a single item cannot be checked.");
  const list = el("ul.suspects", { ariaLabel: "Doubtful labels" });
  const more = el("button.more", { onclick: showMore }, "Show more");
  function showMore() {
    const next = suspects.slice(list.childElementCount, list.childElementCount + PAGE);
    list.append(...next.map((suspect) => suspectCard(suspect, signal)));
    more.hidden = list.childElementCount === suspects.length;
  }
  showMore();
  return [list, more];
}

function suspectCard({ id, label, fits }, signal) {
  const relabel = (to) => action(async () => announceItem(id, await saveLabel(id, to)));
  const example = async (loading) => {
    const item = await firstItem({ label: fits }, loading);
    return storedImage(item.id, { size: SIZE, signal: loading });
  };
  const [own, buttons] = [el("figcaption.two-lines"), el("div.row")];

  function draw(item) {
    fill(own, item ? (item.label ?? "No label") : "Deleted");
    if (item?.label === label) fill(buttons, el("button", { onclick: relabel(fits) }, "Relabel it"));
    else fill(buttons, item && [el("p.praise.grow", "Saved."), el("button", { onclick: relabel(label) }, "Undo")]);
  }
  draw({ label });
  onItemChange(signal, (changed, item) => changed === id && draw(item));
  const pair = el(
    "div.pair",
    el("figure.tile.query", pictureButton(id), own),
    icon("arrow"),
    el("figure.tile", el("span.picture", lazyPicture(example)), el("figcaption.two-lines", `Looks like ${fits}`)),
  );
  return el("li.panel.stack.tight", pair, buttons);
}
