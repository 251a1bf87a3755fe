// The form for the current collection's `private_fields` and `public_filter`.

import { call, pathTo } from "../core/api.js";
import { el, field, form } from "../core/dom.js";
import { catchUp, currentCollection } from "../core/state.js";
import { action, toast } from "../parts/states.js";
import { parseFilter, splitNames } from "./inputs.js";

export async function renderPrivacyForm(signal) {
  if (currentCollection().missing) return null;
  const path = pathTo("collections", currentCollection().name);
  const { name, private_fields, public_filter } = await call("GET", path, { signal });
  const fields = el("textarea", { rows: 3, defaultValue: private_fields.join("\n") });
  const filter = el("input", { defaultValue: public_filter ? JSON.stringify(public_filter) : "" });

  const saveSettings = async () => {
    // Only an edited setting is sent, because a feed gives no defaults to one that a user has set.
    const edited = [fields, filter].filter((input) => input.value !== input.defaultValue);
    const json = {
      private_fields: edited.includes(fields) ? splitNames(fields.value, "\n") : null,
      public_filter: edited.includes(filter) ? parseFilter(filter.value) : null,
    };
    await call("PUT", path, { json });
    for (const input of edited) input.defaultValue = input.value;
    toast("The settings are saved.");
    await catchUp();
  };
  return form(
    "panel.stack",
    action(saveSettings),
    el("h2", `What ${name} hides from search and read keys`),
    field("Private fields, one a line", fields),
    field("Public filter, which visible items must pass", filter),
    el("div.row.end", el("button", "Save")),
  );
}
