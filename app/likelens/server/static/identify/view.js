// Identify: a photo in, the product and its confidence out.

import { addressOf } from "../core/address.js";
import { el } from "../core/dom.js";
import { callOnCollection, currentCollection } from "../core/state.js";
import { filesIn, pickButton, readFiles } from "../parts/files.js";
import { emptyCollection, loadInto, notice, toast } from "../parts/states.js";
import { previewOf } from "../parts/thumbnail.js";
import { answerCard } from "./answer.js";
import { titleWithTabs } from "./title.js";

export function identifyView(leaving) {
  if (!currentCollection().count) {
    return { element: emptyCollection("Once it has labelled images, this names the product in a photo.") };
  }
  const shown = el("div", notice("camera", "Show it one product", "You can also drop or paste a photo."));

  async function identify(files) {
    const [first] = await readFiles(files.slice(0, 1));
    if (!first) return toast("There is no image that can be read among those.");
    const ask = async (signal) => {
      const reply = await callOnCollection("POST", "identify", { body: first.file, signal });
      return reply.candidates.length ? answerCard(reply, (loading) => previewOf(first.file, loading)) : noLabels();
    };
    loadInto(shown, "Identifying. The first photo may take some seconds…", ask, leaving);
  }

  const title = titleWithTabs("identify", "Which product is this?");
  const buttons = [pickButton("Take a photo", { camera: true }, identify), pickButton("Pick a photo", {}, identify)];
  const element = el("div.stack.loose", title, el("div.row.shutter", buttons), shown);
  return { element, takeFiles: (transfer) => filesIn(transfer).then(identify) };
}

function noLabels() {
  const label = el("a.button", { href: addressOf("catalogue") }, "Label images in the catalogue");
  return notice("picture", "No image has a label yet", "A product is a label, which one or more images have.", label);
}
