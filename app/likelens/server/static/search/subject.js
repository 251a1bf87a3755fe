// What is being searched for: the picture with its boxes, and the examples of more and less.

import { el, fill } from "../core/dom.js";
import { icon } from "../core/icons.js";
import { events } from "../core/state.js";
import { imageOf, noPicture, placed, previewOf, storedImage, thumbnail } from "../parts/thumbnail.js";
import { cropper } from "./crop.js";
import { addressFor, addressWith, cropOf, cropText, pictureOf } from "./query.js";

export function subjectPanel(change, leaving) {
  const picture = el("div.query-picture");
  const boxes = el("div.things");
  const tools = el("div.stack.tight.small");
  const examples = el("div.examples");
  const pictured = el("div.pictured", el("h2", "Similar to"), picture, tools);
  const element = el("section.subject.panel", { ariaLabel: "Query" }, pictured, examples);
  let query, source, crop;

  async function loadPicture(wanted) {
    crop = null;
    fill(picture, el("span.thumbnail"));
    const reading = wanted instanceof Blob ? previewOf(wanted, leaving) : storedImage(wanted, { signal: leaving });
    const image = await reading.then((blob) => imageOf(blob, "The query")).catch(() => null);
    if (wanted !== source) return;
    crop = image && cropper(image, (edges) => change({ crop: cropText(edges) }));
    fill(picture, crop ? [crop.element, boxes] : el("span.thumbnail", noPicture()));
    drawTools();
  }

  function drawTools() {
    const link = (text, href) => el("a", { href }, text);
    const { id, picture: token } = query;
    crop?.show(cropOf(query));
    fill(
      tools,
      crop && (cropOf(query) || query.objects)
        ? link("Use the whole picture", addressWith(query, { crop: null, objects: false }))
        : crop && el("span.muted", "Drag a box to search for one part."),
      crop && !query.objects && link("Find each thing in it", addressFor(query, { id, picture: token, objects: true })),
      link("Remove the picture", addressWith(query, { id: null, picture: null, crop: null })),
    );
  }

  function showBoxes(found) {
    const outline = (box, position) => {
      const link = { href: addressWith(query, { crop: cropText(box) }), ariaLabel: `Search for thing ${position + 1}` };
      return placed(el("span.outline", el("a.numeral", link, String(position + 1))), box);
    };
    fill(boxes, found.map(outline));
  }

  function exampleList(kind, title) {
    const example = (id) => {
      const href = addressWith(query, { [kind]: query[kind].filter((other) => other !== id) });
      return el("a.example", { href, ariaLabel: `Remove ${id}`, title: "Remove" }, thumbnail({ id }), icon("cross"));
    };
    const list = el("div.row", { role: "group", ariaLabel: title }, query[kind].map(example));
    return query[kind].length > 0 && el("div.stack.tight", el("h2", title), list);
  }

  function follow(next) {
    query = next;
    const wanted = pictureOf(query) ?? query.id;
    // One that could not be shown is tried again.
    if (wanted !== source || picture.querySelector(".no-picture")) {
      source = wanted;
      if (source) loadPicture(source);
    }
    drawTools();
    showBoxes([]);
    fill(examples, exampleList("more", "More like"), exampleList("less", "Less like"));
    pictured.hidden = !source;
    examples.hidden = !examples.childElementCount;
    element.hidden = pictured.hidden && examples.hidden;
  }

  events.addEventListener("back", () => source && !crop && loadPicture(source), { signal: leaving });
  return { element, follow, showBoxes };
}
