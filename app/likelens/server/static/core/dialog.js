// Modal dialogs. The browser holds the focus inside, closes on Escape, and returns the focus afterwards.

import { el } from "./dom.js";
import { icon } from "./icons.js";

export function openDialog(title, ...content) {
  const close = el("button.quiet.close", { ariaLabel: "Close", onclick: () => dialog.close() }, icon("cross"));
  const dialog = el("dialog", { ariaLabel: title, closedBy: "any" }, el("header", el("h2", title), close), content);
  const closed = new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue);
    });
  });
  document.body.append(dialog);
  dialog.showModal();
  return { dialog, closed };
}

export async function confirmDeletion(question, consequence, named, verb = "Delete") {
  const { dialog, closed } = openDialog(
    question,
    named,
    el("p.muted", consequence),
    el(
      "div.row.end",
      el("button", { autofocus: true, onclick: () => dialog.close() }, "Cancel"),
      el("button.primary.danger", { onclick: () => dialog.close("yes") }, verb),
    ),
  );
  return (await closed) === "yes";
}
