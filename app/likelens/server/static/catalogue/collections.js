// Creating and deleting a collection.

import { go } from "../core/address.js";
import { call, pathTo } from "../core/api.js";
import { confirmDeletion, openDialog } from "../core/dialog.js";
import { checkbox, el, field, form, options } from "../core/dom.js";
import { currentCollection, refresh, state } from "../core/state.js";
import { counted } from "../core/words.js";
import { action } from "../parts/states.js";

const MODELS = {
  "": "The server's default",
  siglip2: "siglip2: pictures and phrases",
  siglip: "siglip: pictures and phrases",
  clip: "clip: pictures and phrases",
  "dinov2-small": "dinov2-small: pictures only",
  "dinov2-base": "dinov2-base: pictures only",
};
const NAME_RULE = "Letters, digits, dots, dashes and underscores, starting with a letter or a digit.";

export function newCollection() {
  const pattern = String.raw`[A-Za-z0-9][\w.\-]{0,63}`;
  const name = el("input", { required: true, autofocus: true, pattern, title: NAME_RULE });
  // The server would take a name that exists as a change to that collection.
  const isTaken = () => state.collections.some((collection) => collection.name === name.value);
  name.oninput = () => name.setCustomValidity(isTaken() ? "A collection has this name already." : "");
  const model = el("select", options(MODELS));
  const regions = el("input");
  const create = action(async () => {
    const json = { model: model.value || null, regions: regions.checked };
    await call("PUT", pathTo("collections", name.value), { json });
    await refresh();
    dialog.close();
    go("catalogue", { collection: name.value });
  });
  const { dialog } = openDialog(
    "New collection",
    form(
      "stack",
      create,
      field("Name", name),
      field("Model", model),
      el("small.muted", "A model is downloaded when it is first used, which can take a few minutes."),
      checkbox("Search pictures by their parts too", regions),
      el("button.primary", "Create"),
    ),
  );
}

export const deleteCollection = action(async () => {
  const { name, count } = currentCollection();
  const consequence = `Its ${counted(count, "item")} and its trained spaces go with it. This cannot be undone.`;
  if (!(await confirmDeletion(`Delete the collection ${name}?`, consequence))) return;
  await call("DELETE", pathTo("collections", name));
  await refresh();
  go("catalogue", { collection: null });
});
