// A filter as people type it, `brand=acme, price<50`, and as the server takes it. What could be misread is refused.

import { ApiError } from "../core/api.js";

const OPERATORS = {
  "=": "$in",
  "!=": "$nin",
  "<": "$lt",
  "<=": "$lte",
  ">": "$gt",
  ">=": "$gte",
  "^=": "$prefix",
  "~": "$contains",
};
const QUOTED = String.raw`"(?:[^"\\]|\\.)*"`;
const PARTS = new RegExp(`(?:${QUOTED}|[^,])+`, "g");
const CONDITION = new RegExp(String.raw`^(${QUOTED}|[^"<>=~]*?)\s*([!<>^]?=|[<>~])\s*(.*)$`, "s");
const IN_QUOTES = new RegExp(`^${QUOTED}$`);
const NEEDS_NO_QUOTES = /^[\p{L}\p{N}_](?:[^,"<>=~\n]*[^\s,"<>=~!^])?$/u;
const SIGN = /[<>=~]/;
const NUMBER = /^-?(\d+\.?\d*|\.\d+)$/;
const PLAIN_VALUE = /^(-?(0|[1-9]\d*)(\.\d+)?|true|false)$/;
const DATE = /^\d{4}-\d\d/;

export const HELP = "Write a filter as brand=acme, price<50, or in JSON. A word alone is a label.";

export function refuse(message) {
  throw new ApiError({ code: "invalid_filter", message });
}

const isJson = (text) => text.trim().startsWith("{");

/** The server's form, or null for no filter. */
export function parseFilter(text) {
  if (isJson(text)) return fromJson(text, `The filter is not valid JSON. ${HELP}`);
  const tests = conditionsIn(text).map(({ name, operator, operand }) => ({ [name]: { [operator]: operand } }));
  return tests.length ? { $and: tests } : null;
}

/** Each with its `name`, `operator` and `operand`, and as it was `written`. A filter in JSON has none. */
export function conditionsIn(text) {
  const parts = isJson(text) ? [] : (text.match(PARTS) ?? []).filter((part) => part.trim());
  return parts.map((part, position) => {
    const written = part.trim();
    const match = written.match(CONDITION);
    if (!match && position) refuseStray(parts[position - 1], part);
    const [, name, sign, value] = match ?? [written, "label", "=", written];
    if (!name || !value) refuse(`${written} needs a field, a sign and a value, as in price<50.`);
    if (NUMBER.test(name)) refuse(`${written} must begin with a field. Write a range as price>1, price<5.`);
    return { written, name: unquoted(name), operator: OPERATORS[sign], operand: operandOf(written, sign, value) };
  });
}

function refuseStray(before, part) {
  const joined = `${before},${part}`.trim();
  if (/\d$/.test(before) && /^\d/.test(part)) refuse(`${joined} has a comma in a number. Write numbers like 1000 or 1.5.`);
  const [, name, sign, value] = joined.match(CONDITION) ?? [joined, "label", "=", joined];
  const quoted = `${name}${sign}${JSON.stringify(value)}`;
  refuse(`A comma begins the next condition, and ${part.trim()} is none. If it is part of the value, write ${quoted}.`);
}

function operandOf(written, sign, value) {
  const [word, isQuoted] = [unquoted(value), IN_QUOTES.test(value)];
  if (!isQuoted && SIGN.test(word)) {
    refuse(`${written} has two signs. Put a comma between conditions, or put the value in double quotes.`);
  }
  // The server never mixes types, and 42 may be stored as a number or as text.
  if (sign === "=" || sign === "!=") return !isQuoted && PLAIN_VALUE.test(word) ? [word, JSON.parse(word)] : [word];
  if (sign === "^=" || sign === "~" || isQuoted || DATE.test(word)) return word;
  if (NUMBER.test(word)) return Number(word);
  refuse(`In ${written}, ${word} is not a plain number or a date such as 2024-03-25. Text goes in double quotes.`);
}

const unquoted = (text) => (IN_QUOTES.test(text) ? fromJson(text, `Write each backslash in ${text} twice.`) : text);

function fromJson(text, complaint) {
  try {
    return JSON.parse(text);
  } catch {
    refuse(complaint);
  }
}

const asks = (name, value) => (each) => each.name === name && each.operator === "$in" && each.operand.includes(value);

export const asksFor = (text, name, value) => conditionsIn(text).some(asks(name, value));

/** The filter with a condition that a field has a value, or without it if it was there. */
export function toggled(text, name, value) {
  if (isJson(text)) return JSON.stringify({ $and: [parseFilter(text), { [name]: value }] });
  const conditions = conditionsIn(text);
  const others = conditions.filter((each) => !asks(name, value)(each)).map(({ written }) => written);
  const spelt = (word) => (NEEDS_NO_QUOTES.test(word) ? String(word) : JSON.stringify(word));
  const field = NUMBER.test(name) ? `"${name}"` : spelt(name);
  return (others.length < conditions.length ? others : [...others, `${field}=${spelt(value)}`]).join(", ");
}
