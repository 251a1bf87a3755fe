// The API key. It lasts as long as the browser tab, and travels only in a header.

import { openDialog } from "./dialog.js";
import { el, field, form } from "./dom.js";

const NAME = `likelens key ${location.pathname}`; // one proxy may have several servers, each under its own path
let asking = null;

export const storedKey = () => sessionStorage.getItem(NAME);

export function authorization(key) {
  // A header holds bytes, and the server compares those of UTF-8.
  return key ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};
}

export function forgetKey() {
  sessionStorage.removeItem(NAME);
  location.reload();
}

/** Every request that is refused meanwhile waits for the same answer. */
export function askForKey() {
  const refused = storedKey() && "The server no longer accepts your key.";
  asking ??= prompt("This server needs a key", refused, true).finally(() => (asking = null));
  return asking;
}

export const changeKey = () => prompt("Use another key", null, false);

/** A key is stored only once the server has accepted it, so a slip cannot lose one that works. */
async function prompt(title, firstProblem, isRequired) {
  const input = el("input", { type: "password", required: true, autocomplete: "current-password", autofocus: true });
  const problem = el("p.problem", { role: "alert" }, firstProblem);
  const tryKey = async () => {
    const key = input.value.trim();
    const response = await fetch("jobs", { headers: authorization(key) }).catch(() => null);
    if (response?.ok) {
      sessionStorage.setItem(NAME, key);
      return dialog.close();
    }
    const reasons = { 401: "did not accept that key", 403: "does not let a search key use this page" };
    problem.textContent = `The server ${reasons[response?.status] ?? "does not answer"}.`;
    input.select();
  };
  const cancel = !isRequired && el("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const { dialog, closed } = openDialog(
    title,
    form(
      "stack",
      tryKey,
      problem,
      el("p.muted", "Enter its LIKELENS_API_KEY, or a read or write key. It is kept until you close this tab."),
      field("API key", input),
      el("div.row.end", cancel, el("button.primary", "Continue")),
    ),
  );
  if (isRequired) {
    dialog.closedBy = "none";
    dialog.querySelector(".close").remove();
  }
  await closed;
}
