// One item in full: its picture and metadata, its label to edit, and a way to delete it.

import { addressOf } from "../core/address.js";
import { ApiError, pathTo } from "../core/api.js";
import { confirmDeletion, openDialog } from "../core/dialog.js";
import { el, field, form } from "../core/dom.js";
import { icon } from "../core/icons.js";
import { announceItem, callOnCollection, catchUp } from "../core/state.js";
import { nameOf, plain } from "../core/words.js";
import { originalLink, titleOf } from "./card.js";
import { action, toast } from "./states.js";
import { thumbnail } from "./thumbnail.js";

const SIZE = 1024;
const MOST_IDS = 10_000; // in one request

export function showDetails(item) {
  const label = el("input", { value: item.label ?? "", placeholder: "None", autocomplete: "off" });
  const save = action(async () => finish("The label is saved.", await saveLabel(item.id, label.value.trim() || null)));
  const remove = action(async () => {
    if (await deleteItems([item.id], "Delete this item?", el("p", nameOf(item)))) finish("The item is deleted.");
  });
  const finish = (message, saved) => {
    dialog.close();
    toast(message);
    announceItem(item.id, saved);
  };
  const similar = { href: addressOf("search", { id: item.id }), onclick: () => dialog.close() };
  const facts = [["id", item.id], ...Object.entries(item.metadata)].map(([key, value]) => [key, plain(value)]);
  if (item.original) facts.splice(1, 0, ["original", originalLink(item, item.original) || item.original]);
  const { dialog } = openDialog(
    titleOf(item),
    el(
      "div.details",
      thumbnail(item, SIZE),
      el(
        "div.stack",
        form("row.joined", save, field("Label", label), el("button", "Save")),
        el("dl", facts.map(([key, value]) => [el("dt", key), el("dd", value)])),
        el(
          "div.row",
          el("a.button.primary", similar, icon("search"), "Find similar"),
          el("button.danger", { onclick: remove }, "Delete"),
        ),
      ),
    ),
  );
}

export const saveLabel = (id, label) => callOnCollection("PATCH", pathTo("items", id), { json: { label } });

/** The first item that passes a filter, if any does. */
export async function firstItem(filter, signal) {
  const { items } = await callOnCollection("GET", "items", { filter: JSON.stringify(filter), limit: 1, signal });
  return items[0];
}

/** A picture that opens the details of an item of which only the id is known. */
export function pictureButton(id, ...overlays) {
  const open = action(async () => {
    const item = await firstItem({ id });
    if (item) return showDetails(item);
    announceItem(id);
    throw new ApiError({ code: "item_not_found", message: `${id} has been deleted meanwhile.` });
  });
  return el("button.picture", { ariaLabel: `Details of ${id}`, title: id, onclick: open }, thumbnail({ id }), overlays);
}

/** Whether the user agreed, having seen `named`. With `keep`, the server deletes only while that item is stored. */
export async function deleteItems(ids, question, named, keep) {
  const warning = "This cannot be undone. The files that were indexed are not touched.";
  if (!(await confirmDeletion(question, warning, named))) return false;
  for (let start = 0; start < ids.length; start += MOST_IDS) {
    await callOnCollection("POST", "items/delete", { json: { ids: ids.slice(start, start + MOST_IDS), keep } });
  }
  catchUp();
  return true;
}
