// Keeps the reports of imports and uploads across reloads, until the user dismisses them.

const MAX_REPORTS = 20;

/** A map from a report's id to a JSON value, in the browser's storage. */
export class ReportStore {
  #key;

  constructor(name) {
    this.#key = `likelens:${location.pathname}:${name}`;
  }

  getAll() {
    return new Map(JSON.parse(localStorage.getItem(this.#key) ?? "[]"));
  }

  has(id) {
    return this.getAll().has(id);
  }

  add(id, report = null) {
    this.#save(this.getAll().set(id, report));
  }

  delete(id) {
    const reports = this.getAll();
    reports.delete(id);
    this.#save(reports);
  }

  #save(reports) {
    localStorage.setItem(this.#key, JSON.stringify([...reports].slice(-MAX_REPORTS)));
  }
}
