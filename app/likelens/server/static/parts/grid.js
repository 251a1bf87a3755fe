// A grid of equally tall cards that keeps only the rows near the screen in the document.

import { el, styled } from "../core/dom.js";

const SPARE_ROWS = 2;

export class Grid {
  items = [];
  #cards = new Map(); // by position
  #makeCard;
  #onNearEnd;

  constructor({ name, makeCard, onNearEnd, signal }) {
    this.#makeCard = makeCard;
    this.#onNearEnd = onNearEnd;
    this.list = el("ul.grid", { ariaLabel: name, onkeydown: (event) => this.#moveFocus(event) });
    this.element = el("div", this.list);
    addEventListener("scroll", () => this.#draw(), { signal, passive: true });
    addEventListener("resize", () => this.#draw(), { signal });
    // In the next frame, since drawing changes the size that is observed.
    const sizes = new ResizeObserver(() => requestAnimationFrame(() => this.#draw()));
    sizes.observe(this.element);
    signal.addEventListener("abort", () => sizes.disconnect());
  }

  /** Cards whose items have not changed stay as they are. */
  show(items) {
    const focused = this.#focused();
    for (const position of this.#cards.keys()) {
      if (JSON.stringify(items[position]) !== JSON.stringify(this.items[position])) this.#forget(position);
    }
    this.items = items;
    this.#draw();
    if (focused !== undefined && this.#focused() === undefined) this.#focus(Math.min(focused, items.length - 1));
  }

  /** Without `changes`, the item is removed. */
  change(id, changes) {
    this.show(this.items.flatMap((item) => (item.id !== id ? item : changes ? { ...item, ...changes } : [])));
  }

  #focused() {
    return [...this.#cards].find(([, card]) => card.contains(document.activeElement))?.[0];
  }

  #columns() {
    return getComputedStyle(this.list).gridTemplateColumns.split(" ").length;
  }

  #draw() {
    if (!this.element.isConnected || !this.items.length) return;
    if (!this.#cards.size) this.#show(0, Math.min(1, this.items.length)); // one card, to measure
    const columns = this.#columns();
    const rows = Math.ceil(this.items.length / columns);
    const gap = parseFloat(getComputedStyle(this.list).rowGap);
    const rowHeight = (this.list.firstElementChild?.getBoundingClientRect().height ?? 0) + gap;
    const above = -this.element.getBoundingClientRect().top;
    const within = (row, least) => Math.min(Math.max(row, least), rows - 1 + least);
    const first = Math.max(0, within(Math.floor(above / rowHeight) - SPARE_ROWS, 0));
    const end = within(Math.ceil((above + innerHeight) / rowHeight) + SPARE_ROWS, 1);
    styled(this.element, { height: `${rows * rowHeight}px`, "padding-top": `${first * rowHeight}px` });
    this.#show(first * columns, Math.min(end * columns, this.items.length));
    if (end === rows) this.#onNearEnd?.();
  }

  // Cards that stay are never moved, as that would take the focus from them.
  #show(start, end) {
    for (const position of this.#cards.keys()) {
      if (position < start || position >= end) this.#forget(position);
    }
    for (let position = end - 1; position >= start; position--) {
      if (this.#cards.has(position)) continue;
      const card = el("li", this.#makeCard(this.items[position]));
      this.list.insertBefore(card, this.#cards.get(position + 1) ?? null);
      this.#cards.set(position, card);
    }
  }

  #forget(position) {
    this.#cards.get(position).remove();
    this.#cards.delete(position);
  }

  #moveFocus(event) {
    const columns = this.#columns();
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.#focus(this.#focused() + step);
    this.#draw();
  }

  #focus(position) {
    this.#cards.get(position)?.querySelector("a, button").focus();
  }
}
