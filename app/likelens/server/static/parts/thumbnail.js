// Pictures that load only when they come into view. They are fetched, as an <img> cannot send the key.

import { pathTo, pause, request } from "../core/api.js";
import { el, styled } from "../core/dom.js";
import { icon } from "../core/icons.js";
import { currentCollection } from "../core/state.js";
import { percent } from "../core/words.js";

const SIZE = devicePixelRatio > 1 ? 512 : 320;
const RETRY_MS = { first: 500, longest: 8000 };
const waiting = new WeakMap();

const inReadingOrder = ({ boundingClientRect: one }, { boundingClientRect: other }) =>
  Math.abs(one.top) - Math.abs(other.top) || one.left - other.left;

const observer = new IntersectionObserver(
  (entries) => {
    const latest = new Map(entries.map((entry) => [entry.target, entry]));
    // A browser fetches only six at once, and the best results stand first.
    for (const { target, isIntersecting } of [...latest.values()].sort(inReadingOrder)) {
      const picture = waiting.get(target);
      picture.loading?.abort(); // what was scrolled past must not hold up what is in view
      if (isIntersecting) load(target, picture);
    }
  },
  { rootMargin: "200px" },
);

export async function imageAt(path, options) {
  const { name: collection, model } = currentCollection();
  if (model === "none") throw new Error("A collection without a model holds no images.");
  return (await request("GET", path, { collection, ...options })).blob();
}

export const storedImage = async (id, options) => imageAt(pathTo("images", id), options);

/** A file as the server sees it. Browsers cannot show every format, and do not turn every one upright. */
export const previewOf = async (body, signal) => (await request("POST", "preview/image", { body, signal })).blob();

export async function imageOf(blob, alt = "") {
  const image = el("img", { src: URL.createObjectURL(blob), alt, draggable: false });
  try {
    await new Promise((onload, onerror) => Object.assign(image, { onload, onerror }));
  } finally {
    URL.revokeObjectURL(image.src);
  }
  return image;
}

export const noPicture = () => el("span.no-picture", icon("picture"), "No preview");

/** Edges are fractions of the parent: left, top, right, bottom. */
export function placed(element, [left, top, right, bottom]) {
  return styled(element, { inset: [top, 1 - right, 1 - bottom, left].map((edge) => percent(edge)).join(" ") });
}

/** A result's `box` is drawn on it. */
export function thumbnail(item, size = SIZE) {
  if (item.has_image === false) return el("span.thumbnail", noPicture());
  const isPart = item.box && item.box.join() !== "0,0,1,1";
  return lazyPicture((signal) => storedImage(item.id, { size, signal }), isPart ? item.box : null);
}

export function lazyPicture(read, box) {
  const frame = el("span.thumbnail");
  waiting.set(frame, { read, box });
  observer.observe(frame);
  return frame;
}

async function load(frame, picture) {
  const { signal } = (picture.loading = new AbortController());
  for (let wait = RETRY_MS.first; !signal.aborted; wait = Math.min(2 * wait, RETRY_MS.longest)) {
    try {
      const image = await imageOf(await picture.read(signal));
      frame.replaceChildren(picture.box ? withBox(image, picture.box) : image);
      return observer.unobserve(frame);
    } catch (error) {
      if (signal.aborted) return;
      frame.replaceChildren(noPicture());
      if (!error.mayPass) return observer.unobserve(frame);
      await pause(wait);
    }
  }
}

/** The whole picture is shown, since the box may lie at its edge. */
function withBox(image, box) {
  const { naturalWidth: width, naturalHeight: height } = image;
  const [across, down] = [width, height].map((side) => (1 - side / Math.max(width, height)) / 2);
  const part = placed(el("span.outline", { role: "img", ariaLabel: "The part that matched" }), box);
  return placed(el("span.whole", image, part), [across, down, 1 - across, 1 - down]);
}
