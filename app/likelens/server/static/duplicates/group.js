// One group of duplicates side by side, with the choice of which to keep.

import { el, fill } from "../core/dom.js";
import { callOnCollection } from "../core/state.js";
import { counted, number } from "../core/words.js";
import { deleteItems, pictureButton } from "../parts/details.js";
import { action, toast } from "../parts/states.js";
import { fileFacts, labelOrNone, lineUp, namer } from "./members.js";

export const KINDS = { identical: "Identical files", copy: "Copies of one picture", similar: "Similar pictures" };
const SHOWN_AT_FIRST = 12;
const LABELS_NAMED = 5;

export const dismiss = (ids, undo = false) => callOnCollection("POST", "duplicates/dismiss", { json: { ids, undo } });

/**
 * `choices` holds by id what the user has ticked, and outlasts the card. `reload` brings the list up to date.
 * Only members that are shown can be deleted.
 */
export function groupCard(group, choices, reload) {
  const { members, labels } = group;
  const mixesLabels = labels.length > 1;
  const named = namer(members);
  const chosen = members.filter(({ id }) => choices.get(id)).map(({ id }) => id);
  const kept = new Set(chosen.length ? chosen : [group.keep]);
  let shown = [];

  function show(count) {
    for (const member of members.slice(shown.length, count)) tiles.append(tile(member));
    shown = members.slice(0, count);
    rest.hidden = shown.length === members.length;
    drawButton();
  }

  function drawButton() {
    const others = shown.length - kept.size;
    remove.disabled = !kept.size || !others;
    if (!rest.hidden) remove.textContent = `Delete the ${counted(others, "other")} shown`;
    else remove.textContent = others > 1 ? "Delete the others" : "Delete the other";
  }

  function tile(member) {
    const { id } = member;
    const onchange = ({ target }) => {
      kept[target.checked ? "add" : "delete"](id);
      for (const each of members) choices.set(each.id, kept.has(each.id));
      drawButton();
    };
    return el(
      "li.tile.stack.bare",
      pictureButton(id),
      el(
        "label.check",
        el("input", { type: "checkbox", checked: kept.has(id), ariaLabel: `Keep ${id}`, onchange }),
        "Keep",
        id === group.keep && el("span.badge.done", "suggested"),
      ),
      named(member),
      el(mixesLabels ? "small.caution" : "small", labelOrNone(member.label)),
      fileFacts(member),
    );
  }

  const deleteOthers = action(async () => {
    const [staying, going] = [true, false].map((wanted) => shown.filter(({ id }) => kept.has(id) === wanted));
    const what = counted(going.length, "item");
    const caution = mixesLabels ? ", though the group's labels differ" : "";
    const question = `Keep ${staying.length > 1 ? staying.length : "one"} and delete ${what}${caution}?`;
    // Those that stay would otherwise come back as a group of their own.
    const settles = staying.length > 1 && rest.hidden;
    const pictures = [
      [el("h3", "Keep"), lineUp("To keep", staying, named)],
      settles && el("p.muted.small", "These will no longer count as duplicates of each other."),
      [el("h3.danger", "Delete"), lineUp("To delete", going, named)],
    ];
    try {
      if (!(await deleteItems(going.map(({ id }) => id), question, pictures, staying[0].id))) return;
      toast(`Deleted ${what}.`);
      if (settles) await dismiss([...kept]);
    } catch (error) {
      reload();
      throw error;
    }
    await reload();
  });

  // The card stays where it is, so that the next one does not slide under the pointer.
  const setAside = (isDismissed) =>
    action(async () => {
      await dismiss(group.ids, !isDismissed);
      element.classList.toggle("dismissed", isDismissed);
      tiles.inert = isDismissed;
      fill(buttons, isDismissed ? el("p.muted", { role: "status" }, "These will not be listed again.") : actions);
      undo.hidden = !isDismissed;
      element.focus({ preventScroll: true });
      await reload();
    });

  const showAll = () => {
    show(Infinity);
    element.focus({ preventScroll: true });
  };
  const tiles = el("ul.members");
  const rest = el("button", { onclick: showAll }, `Show all ${number(members.length)}`);
  const remove = el("button.danger", { onclick: deleteOthers });
  const undo = el("button", { onclick: setAside(false), hidden: true }, "Undo");
  const actions = [rest, remove, el("button", { onclick: setAside(true) }, "Not a duplicate")];
  const buttons = el("div.row", actions);
  const element = el(
    "li.panel.stack.group",
    { tabIndex: -1 },
    el("div", el("div.title", el("h2", KINDS[group.kind]), undo), el("p.muted.small", group.reason)),
    mixesLabels && el("p.caution", `Their labels differ, so they may not be one thing: ${listed(labels)}.`),
    tiles,
    buttons,
  );
  show(Math.max(SHOWN_AT_FIRST, 1 + members.findLastIndex(({ id }) => kept.has(id))));
  return element;
}

function listed(labels) {
  const more = labels.length - LABELS_NAMED;
  return labels.slice(0, LABELS_NAMED).map(labelOrNone).join(", ") + (more > 0 ? ` and ${number(more)} more` : "");
}
