// The members of a group, described by what sets them apart.

import { el } from "../core/dom.js";
import { fileSize, number } from "../core/words.js";
import { thumbnail } from "../parts/thumbnail.js";

const CONTEXT = 18; // of the characters that all names share, those that stay beside the part that differs
const PICTURED = 6;

/** Gives a member's name with the part marked in which the group's names differ. What they share is cut if long. */
export function namer(members) {
  const names = members.map(({ name }) => [...name]);
  const start = sharedLength(names);
  const end = sharedLength(names.map((name) => name.slice(start).reverse()));
  return ({ name }) => {
    const letters = [...name];
    const [before, own, after] = [letters.splice(0, start), letters.splice(0, letters.length - end), letters];
    if (before.length > CONTEXT) before.splice(0, before.length - CONTEXT, "…");
    if (after.length > CONTEXT) after.splice(CONTEXT, Infinity, "…");
    return el("small.name", { title: name }, before.join(""), el("mark", own.join("")), after.join(""));
  };
}

function sharedLength([first, ...others]) {
  const differsAt = first.findIndex((letter, position) => others.some((other) => other[position] !== letter));
  return differsAt < 0 ? first.length : differsAt;
}

export const labelOrNone = (label) => label ?? "no label";

export function fileFacts({ width, height, file_bytes: bytes, format }) {
  if (!width) return null;
  return el("small.muted", el("span", `${width} × ${height}`), " · ", el("span", `${fileSize(bytes)} ${format}`));
}

/** The first few, small and with their names. */
export function lineUp(ariaLabel, members, named) {
  const row = (member) => el("li", thumbnail(member), el("div.stack.bare", named(member), fileFacts(member)));
  const rest = members.length > PICTURED && el("li.muted", `and ${number(members.length - PICTURED)} more`);
  return el("ul.line-up", { ariaLabel }, members.slice(0, PICTURED).map(row), rest);
}
