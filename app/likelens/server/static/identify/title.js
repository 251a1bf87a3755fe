// The heading that Identify and Review share, with the way from one to the other.

import { addressOf } from "../core/address.js";
import { el } from "../core/dom.js";

const TABS = { identify: "Identify", review: "Review" };

export function titleWithTabs(view, explanation) {
  const tab = ([name, text]) => el("a", { href: addressOf(name), ariaCurrent: name === view ? "page" : null }, text);
  const heading = el("div", el("h1", TABS[view]), el("p.muted", explanation));
  return el("div.title", heading, el("div.tabs", Object.entries(TABS).map(tab)));
}
