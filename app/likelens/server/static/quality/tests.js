// What the spaces are measured on: the catalogue itself, or a folder of the user's own queries.

import { call } from "../core/api.js";
import { currentCollection, events } from "../core/state.js";
import { folderOf, multipart } from "../parts/files.js";

/** By a collection's key. They are outside the view, so that they last until the page is loaded again. */
export const ownTests = new Map();
let version = 0;

export const servesImages = (space) => space.serves.includes("image");

/** For when no test's figures may hold any longer. */
export const forgetFigures = () => version++;

for (const type of ["item", "items"]) events.addEventListener(type, forgetFigures);

/** It keeps each space's figures for as long as they hold, since measuring is costly. */
export class Test {
  #replies;
  #basis;
  #measuring;

  /** Without `files`, it is the catalogue's estimate. */
  constructor(files) {
    this.files = files;
  }

  measure(info) {
    const { name: collection, count } = currentCollection();
    if (this.#basis !== `${version} ${count}`) {
      this.stop();
      [this.#basis, this.#replies, this.#measuring] = [`${version} ${count}`, new Map(), new AbortController()];
    }
    // The index is measured only when no space is named.
    const space = this.files || !servesImages(info) ? info.name : null;
    const [replies, key] = [this.#replies, JSON.stringify([info.name, space])];
    if (!replies.has(key)) {
      const body = this.files && multipart(this.files, (each) => ({ id: each.path, label: folderOf(each) }));
      const options = { collection, space, details: true, body, signal: this.#measuring.signal };
      replies.set(key, call(body ? "POST" : "GET", "metrics/recall", options));
      replies.get(key).catch(() => replies.delete(key));
    }
    return replies.get(key);
  }

  stop() {
    this.#measuring?.abort();
    this.#basis = null;
  }
}
