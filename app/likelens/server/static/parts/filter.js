// The filter box, and the check of what was typed there against the items.

import { el } from "../core/dom.js";
import { HELP, conditionsIn, parseFilter, refuse } from "./conditions.js";
import { firstItem } from "./details.js";
import { notice } from "./states.js";

/** A box whose text the address holds. What is typed while the address catches up is left alone. */
export function boundBox(input) {
  let sent = null;
  return {
    read: () => (sent = input.value.trim()),
    show(text) {
      if (text !== sent) input.value = text;
      sent = null;
    },
  };
}

/** For a form whose submission applies it. Its button shows for as long as the text is not applied. */
export function filterBox() {
  const placeholder = "Filter: label=boot, price<50";
  const input = el("input", { type: "search", ariaLabel: "Filter", placeholder, title: HELP, spellcheck: false });
  const apply = el("button", { hidden: true }, "Apply");
  const box = boundBox(input);
  let applied = "";
  const draw = () => (apply.hidden = input.value.trim() === applied);
  input.autocapitalize = "off";
  input.oninput = () => (input.value ? draw() : input.form.requestSubmit());
  function show(text) {
    box.show((applied = text));
    draw();
  }
  return { element: el("div.row.joined.filter", input, apply), read: box.read, show };
}

/** The server's form of a filter. The server would let a mistyped field pass for one that the items merely lack. */
export async function checkedFilter(text, signal) {
  const check = async ({ name, operand }) => {
    if (!["id", "label"].includes(name) && !(await firstItem({ [name]: { $exists: true } }, signal))) {
      refuse(`No item has a field named ${name}. Capitals count, and conditions need a comma between them.`);
    }
    if (typeof operand === "number" && !(await firstItem({ [name]: { $gte: -Number.MAX_VALUE } }, signal))) {
      refuse(`No item has a number as its ${name}. Write a date as 2024-03-25, and other text in double quotes.`);
    }
  };
  await Promise.all(conditionsIn(text).map(check));
  return parseFilter(text);
}

export function nothingMatches(unfiltered) {
  const clear = el("a.button", { href: unfiltered }, "Remove the filter");
  return notice("search", "Nothing matches the filter", "Check its spelling: capitals count.", clear);
}
