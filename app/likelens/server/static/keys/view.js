// Keys: list, create and revoke API keys, and set what the collection hides from keys that cannot write.

import { call, pathTo } from "../core/api.js";
import { confirmDeletion } from "../core/dialog.js";
import { el } from "../core/dom.js";
import { counted, moment } from "../core/words.js";
import { action, loadInto, toast } from "../parts/states.js";
import { openCreationDialog } from "./creation.js";
import { renderPrivacyForm } from "./privacy.js";

export function keysView(leaving) {
  const list = el("section.stack", { ariaLabel: "Keys" });
  const loadKeys = () => loadInto(list, "Loading…", (signal) => renderKeys(signal, loadKeys), leaving);
  loadKeys();
  const explanation = "A search key is safe to put in a public page. Keep read and write keys on your servers.";
  const title = el("div.title", el("div", el("h1", "API keys"), el("p.muted", explanation)));
  return { element: el("div.stack.loose", title, list) };
}

async function renderKeys(signal, reload) {
  const { keys } = await call("GET", "keys", { signal });
  const create = el("button.primary", { onclick: () => openCreationDialog(reload) }, "Create a key");
  const rows = keys.map((key) => renderKey(key, reload));
  return [
    el("div.row", create, el("span.muted", counted(keys.length, "key"))),
    el("ul.stack", { ariaLabel: "Stored keys" }, rows),
    await renderPrivacyForm(signal),
  ];
}

function renderKey(key, reload) {
  const name = key.name ?? key.id;
  const revokeKey = async () => {
    const consequence = "Every request with it is refused within two seconds. This cannot be undone.";
    if (!(await confirmDeletion("Revoke this key?", consequence, el("p", name), "Revoke"))) return;
    await call("DELETE", pathTo("keys", key.id));
    toast(`The key ${name} is revoked.`);
    await reload();
  };
  const revoke = el("button.danger", { ariaLabel: `Revoke ${name}`, onclick: action(revokeKey) }, "Revoke");
  const summary = el("div.grow", el("strong", name), el("p.muted.small", describeKey(key)));
  return el("li.panel.row", summary, revoke);
}

function describeKey({ id, role, collections, filter, fields, rate_limit, expires_at, created }) {
  const hasExpired = expires_at !== null && 1000 * expires_at <= Date.now();
  const facts = [
    `${role} key ${id}`,
    collections ? `collections: ${collections.join(", ")}` : "all collections",
    filter && `filter: ${JSON.stringify(filter)}`,
    fields && `fields: ${fields.join(", ") || "none"}`,
    rate_limit && `${counted(rate_limit, "request")} a minute`,
    `created ${moment(created)}`,
    expires_at !== null && `${hasExpired ? "expired" : "expires"} ${moment(expires_at)}`,
  ];
  return facts.filter(Boolean).join(" · ");
}
