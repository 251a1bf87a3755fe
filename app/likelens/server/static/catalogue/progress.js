// How far an upload has come, and what became of its files.

import { el, fill } from "../core/dom.js";
import { counted } from "../core/words.js";
import { MOST_LISTED, problemList, tally } from "../parts/outcomes.js";
import { ReportStore } from "./reports.js";

const failureReports = new ReportStore("uploads");

/** Panels for the uploads that had failures before the page was loaded. */
export function restoreFailurePanels() {
  return [...failureReports.getAll()].map(([id, { collection, failures, count }]) => {
    const dismiss = () => {
      failureReports.delete(id);
      panel.remove();
    };
    const title = el("strong.grow", `${counted(count, "file")} could not be added to ${collection}`);
    const heading = el("div.row", title, el("button.quiet", { onclick: dismiss }, "Dismiss"));
    const list = problemList("Files that failed", failures, count);
    const panel = el("section.panel.upload", { ariaLabel: "Upload" }, heading, list);
    return panel;
  });
}

export class UploadPanel {
  stopped = null;
  #counts = {};
  #skipped = new Set();
  #failed = [];
  #title = el("strong");
  #tally = el("span.muted", "The first files may wait for the model to load.");
  #failures = el("div");
  #button = el("button.quiet", { onclick: () => (this.stopped = "Stopped.") }, "Stop");
  #progress;
  #id = `${Date.now()}-${Math.random()}`;
  #collection;

  constructor(total, leftOut, collection) {
    this.#collection = collection;
    this.#counts.left_out_count = leftOut.length;
    this.#title.textContent = `Adding ${counted(total, "file")} to ${collection}`;
    this.#progress = el("progress", { max: total, value: 0, ariaLabel: "Files sent" });
    const heading = el("div.row", el("p.row.grow", { role: "status" }, this.#title, this.#tally), this.#button);
    const content = [heading, this.#progress, this.#failures, problemList("Files that were left out", leftOut)];
    this.element = el("section.panel.upload", { ariaLabel: "Upload" }, content);
  }

  /** `sent` are the files that the reply is about. */
  count(sent, { outcomes, failed }) {
    this.#progress.value += sent.length + sent.unreadable.length;
    for (const [position, outcome] of outcomes.entries()) {
      if (outcome) this.#counts[outcome] = (this.#counts[outcome] ?? 0) + 1;
      if (outcome === "skipped") this.#skipped.add(sent[position].path);
    }
    const refused = failed.map(({ position, error }) => ({ path: sent[position].path, reason: error.message }));
    this.#counts.failed = this.#failed.push(...sent.unreadable, ...refused);
    if (sent.unreadable.length || refused.length) {
      fill(this.#failures, problemList("Files that failed", this.#failed));
      const failures = this.#failed.slice(0, MOST_LISTED);
      failureReports.add(this.#id, { collection: this.#collection, failures, count: this.#failed.length });
    }
    this.#tally.textContent = tally(this.#counts);
  }

  /** `addAnyway` may be given the paths of the files that were skipped. */
  finish(addAnyway) {
    const unsent = this.#progress.max - this.#progress.value;
    fill(this.#title, unsent ? `${this.stopped} ${counted(unsent, "file")} left to add.` : "Done");
    this.#tally.textContent = tally(this.#counts);
    this.#progress.remove();
    const dismiss = () => {
      failureReports.delete(this.#id);
      this.element.remove();
    };
    Object.assign(this.#button, { textContent: "Dismiss", onclick: dismiss });
    const addSkipped = () => {
      dismiss();
      addAnyway(this.#skipped);
    };
    if (this.#skipped.size) this.#button.before(el("button", { onclick: addSkipped }, "Add the skipped again"));
  }
}
