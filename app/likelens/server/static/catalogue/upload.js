// Sends files to be indexed. There is one panel for the whole page, so an upload goes on while other views are shown.

import { call, pathTo } from "../core/api.js";
import { el } from "../core/dom.js";
import { announceItems, catchUp } from "../core/state.js";
import { counted } from "../core/words.js";
import { folderOf, multipart, readFiles } from "../parts/files.js";
import { showFailure, toast } from "../parts/states.js";
import { restoreFailurePanels, UploadPanel } from "./progress.js";

const BATCH = { files: 16, bytes: 24 * 2 ** 20 };

export const uploads = el("div.stack", restoreFailurePanels());
let queue = Promise.resolve();

/** `undelete` holds those of the files that are to be added even though their items were deleted. */
export function upload(files, collection, labelFromFolder, undelete) {
  if (!files.length) return toast(`There are no images among the ${counted(files.leftOut.length, "file")} there.`);
  const panel = new UploadPanel((undelete ?? files).length, undelete ? [] : files.leftOut, collection);
  uploads.append(panel.element);
  const warnOnLeaving = (event) => event.preventDefault();
  addEventListener("beforeunload", warnOnLeaving);
  queue = queue
    .then(async () => {
      const { key } = await call("PUT", pathTo("collections", collection));
      const target = { collection, collection_key: key }; // so that a collection that is deleted meanwhile stays so
      const sources = await claimSources(files, target);
      // No id is sent: the server then takes the hash of the content, so files of one name cannot overwrite each other.
      const fieldsOf = (each) => {
        if (!folderOf(each)) return {};
        return {
          label: labelFromFolder ? folderOf(each) : undefined,
          metadata: { path: each.path },
          source: sources.get(topFolderOf(each)),
          origin: each.path,
          undelete: Boolean(undelete),
        };
      };
      await send(undelete ?? files, target, fieldsOf, panel);
    })
    .catch((error) => {
      panel.stopped = error.message;
      showFailure(error);
    })
    .then(async () => {
      removeEventListener("beforeunload", warnOnLeaving);
      await catchUp();
      announceItems();
      panel.finish((paths) => upload(files, collection, labelFromFolder, files.filter(({ path }) => paths.has(path))));
    });
}

const topFolderOf = ({ path }) => path.split("/")[0];

/** Each dropped folder is a source. From its paths, the server tells a file that has moved from a second copy. */
async function claimSources(files, target) {
  const sources = new Map();
  for (const [name, own] of Map.groupBy(files.filter(folderOf), topFolderOf)) {
    const json = { location: `page:${name}`, name: `page:${name}`, origins: own.map(({ path }) => path) };
    sources.set(name, (await call("POST", "sources", { ...target, json })).name);
  }
  return sources;
}

async function send(files, target, fieldsOf, panel) {
  const waiting = batches(files);

  // A loop that ends early closes the generator, and so ends the other one too.
  async function sendSome() {
    for (const batch of waiting) {
      if (panel.stopped) return;
      const read = await readFiles(batch);
      panel.count(read, read.length ? await index(read) : { outcomes: [], failed: [] });
      catchUp(); // for the counts
    }
  }

  const index = (batch) =>
    call("POST", "index", { ...target, body: multipart(batch, fieldsOf) }).catch((error) => {
      if (error.code !== "body_too_large") throw error; // after any other error, the next batch would fail too
      return { outcomes: [], failed: batch.map((_, position) => ({ position, error })) };
    });

  // Two at once, so that the encoder has work while the next batch is on its way.
  const failed = (await Promise.allSettled([sendSome(), sendSome()])).find(({ status }) => status === "rejected");
  if (failed) throw failed.reason;
}

function* batches(files) {
  let [batch, bytes] = [[], 0];
  for (const each of files) {
    if (batch.length === BATCH.files || (batch.length && bytes + each.file.size > BATCH.bytes)) {
      yield batch;
      [batch, bytes] = [[], 0];
    }
    batch.push(each);
    bytes += each.file.size;
  }
  yield batch;
}
