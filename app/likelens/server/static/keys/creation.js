// The dialog that creates a key, and the one that shows its secret once.

import { call } from "../core/api.js";
import { openDialog } from "../core/dialog.js";
import { el, field, form, options } from "../core/dom.js";
import { currentCollection } from "../core/state.js";
import { action } from "../parts/states.js";
import { parseFilter, splitNames } from "./inputs.js";

const ROLES = { search: "Search: for a public page", read: "Read: also list and export", write: "Write" };

export function openCreationDialog(onCreated) {
  const name = el("input", { autofocus: true, placeholder: "storefront" });
  const role = el("select", options(ROLES));
  const collections = el("input", { value: currentCollection().name, placeholder: "All" });
  const filter = el("input", { placeholder: '{"brand": "Acme"}' });
  const fields = el("textarea", { rows: 2, placeholder: "All" });
  const rateLimit = el("input", { type: "number", min: 1, step: 1, placeholder: "No limit" });
  const expiry = el("input", { type: "datetime-local" });

  const createKey = async () => {
    const nullIfEmpty = (names) => (names.length ? names : null);
    const json = {
      name: name.value.trim() || null,
      role: role.value,
      collections: nullIfEmpty(splitNames(collections.value, ",")),
      filter: parseFilter(filter.value),
      fields: nullIfEmpty(splitNames(fields.value, "\n")),
      rate_limit: rateLimit.value ? rateLimit.valueAsNumber : null,
      expires_at: expiry.value ? new Date(expiry.value).toISOString() : null,
    };
    const { key } = await call("POST", "keys", { json });
    dialog.close();
    showSecret(key);
    await onCreated();
  };
  const { dialog } = openDialog(
    "Create a key",
    form(
      "stack",
      action(createKey),
      field("Name", name),
      field("Role", role),
      field("Collections, with commas", collections),
      field("Filter that every item must pass", filter),
      field("Visible fields, one a line", fields),
      field("Requests a minute", rateLimit),
      field("Expires", expiry),
      el("div.row.end", el("button.primary", "Create")),
    ),
  );
}

function showSecret(secret) {
  const input = el("input", { value: secret, readOnly: true, autofocus: true, onfocus: () => input.select() });
  const { dialog } = openDialog(
    "Copy the key now",
    el("p.muted", "The server keeps only its hash, so it cannot be shown again."),
    field("New key", input),
    el("div.row.end", el("button.primary", { onclick: () => dialog.close() }, "Done")),
  );
  dialog.closedBy = "closerequest"; // a stray click outside must not lose the secret
}
