// Shares between 0 and 1 as bars.

import { el, styled } from "../core/dom.js";
import { percent } from "../core/words.js";

/** Each row has a `name` and a `value`, and may have a `hint`, an `interval` and `faint`. Null values are left out. */
export function bars(rows) {
  return el("div.bars", rows.filter((row) => typeof row.value === "number").map(bar));
}

function bar({ name, hint, value, interval, faint }) {
  const title = interval ? `95% interval: ${interval.map((end) => percent(end)).join(" to ")}` : "";
  const meter = { role: "meter", ariaLabel: name, ariaValueNow: (100 * value).toFixed(1), title };
  const [low, high] = interval ?? [];
  const whisker = interval && styled(el("span.whisker"), { left: percent(low), right: percent(1 - high) });
  return [
    el("div", el("span", name), hint && el("small.muted", hint)),
    el("div.track", meter, styled(el(faint ? "span.bar.faint" : "span.bar"), { width: percent(value) }), whisker),
    el("strong", percent(value)),
  ];
}
