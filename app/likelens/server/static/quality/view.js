// Quality: measure, see the failures, fine-tune, compare, switch and roll back.

import { el, fill } from "../core/dom.js";
import { currentCollection, currentJobs, isActive, onChange, onItemChange } from "../core/state.js";
import { pickButton, readFiles } from "../parts/files.js";
import { jobPanel } from "../parts/jobs.js";
import { emptyCollection, loadInto, toast } from "../parts/states.js";
import { indexPanel, retrievalPanel } from "./measures.js";
import { missesPanel } from "./misses.js";
import { spacesPanel } from "./spaces.js";
import { Test, forgetFigures, ownTests, servesImages } from "./tests.js";

const ENDED_JOBS_SHOWN = 3;
const ESTIMATE = "For true figures, test a folder of new photos with one subfolder for each label.";
const OWN_QUERIES = "Every space is measured on your folder, until you forget it or load the page again.";

export function qualityView(leaving) {
  const recentJobs = () => currentJobs().filter((job, position) => isActive(job) || position < ENDED_JOBS_SHOWN);
  const jobs = jobPanel(recentJobs, leaving, el("h2", "Jobs"));
  if (!currentCollection().count) {
    const promise = "Once it has labelled images, this shows how often the search is right, and can improve it.";
    return { element: el("div.stack.loose", emptyCollection(promise), jobs) };
  }
  const [{ key }, estimate] = [currentCollection(), new Test()];
  const test = () => ownTests.get(key) ?? estimate;
  leaving.addEventListener("abort", () => estimate.stop());
  const [figures, spaces, misses] = [el("div.figures"), spacesPanel(test, leaving), missesPanel()];

  /** After a correction, the old figures stay in view until the new ones are there. */
  function measure({ quietly = false } = {}) {
    const { files } = test();
    const inUse = currentCollection().spaces.find(servesImages);
    const draw = async (signal) => {
      const reply = await test().measure(inUse);
      signal.throwIfAborted();
      misses.draw(reply.outcomes, files);
      return [retrievalPanel(reply, inUse.trained, files), reply.index && indexPanel(reply.index)];
    };
    const text = files ? "Searching with your queries…" : "Measuring. A large collection takes a while…";
    if (!quietly) misses.clear();
    loadInto(figures, quietly ? null : text, draw, leaving);
    spaces.draw(quietly);
    forget.hidden = !files;
    fill(explanation, files ? OWN_QUERIES : ESTIMATE);
  }

  function testOn(files) {
    test().stop();
    ownTests.set(key, files && new Test(files));
    measure();
  }

  async function testFolder(files) {
    const read = await readFiles(files);
    if (read.length) testOn(Object.assign(read, { leftOut: [...files.leftOut, ...read.unreadable] }));
    else toast("There are no images in that folder.");
  }

  function measureAgain() {
    forgetFigures();
    measure();
  }

  // Not the counts themselves: they change all through an ingest, and measuring is costly.
  const arrangement = () => {
    const { spaces: all, count } = currentCollection();
    return all.map((space) => [space.name, space.serves, space.count >= count]);
  };
  onChange(leaving, arrangement, measure);
  onItemChange(leaving, (id, item) => {
    misses.correct(id, item);
    measure({ quietly: true });
  });

  const explanation = el("p.muted");
  const forget = el("button", { onclick: () => testOn(null) }, "Forget the folder");
  const again = el("button", { onclick: measureAgain }, "Measure again");
  const buttons = el("div.row", pickButton("Test a folder", { folder: true }, testFolder), forget, again);
  const title = el("div.title", el("div", el("h1", "Quality"), explanation), buttons);
  measure();
  return { element: el("div.stack.loose", title, figures, spaces.element, jobs, misses.element) };
}
