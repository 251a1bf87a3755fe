// The query picture, with a box to drag over the part that matters. Edges are fractions: left, top, right, bottom.

import { el } from "../core/dom.js";
import { placed } from "../parts/thumbnail.js";

const SMALLEST = 0.04;
const KEY_STEP = 0.04;
const KEY_PAUSE_MS = 300;
const FIRST_BOX = [0.2, 0.2, 0.8, 0.8];
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const CORNERS = [[0, 1], [2, 1], [0, 3], [2, 3]]; // the edges that meet in each

const clamp = (value, low = 0, high = 1) => Math.min(Math.max(value, low), high);
const between = ([x, y], [u, v]) => [Math.min(x, u), Math.min(y, v), Math.max(x, u), Math.max(y, v)];
const isLargeEnough = ([left, top, right, bottom]) => right - left >= SMALLEST && bottom - top >= SMALLEST;

function moved([left, top, right, bottom], dx, dy) {
  const [x, y] = [clamp(dx, -left, 1 - right), clamp(dy, -top, 1 - bottom)];
  return [left + x, top + y, right + x, bottom + y];
}

function resized([left, top, right, bottom], dx, dy) {
  return [left, top, clamp(right + dx, left + SMALLEST), clamp(bottom + dy, top + SMALLEST)];
}

export function cropper(image, onCrop) {
  const handles = CORNERS.map(() => el("span.handle"));
  const box = el("div.box", handles);
  const ariaLabel = "Crop box. Arrows move it, Shift and arrows resize it, Escape removes it.";
  const element = el("div.cropper", { tabIndex: 0, role: "application", ariaLabel }, image, box);
  let edges, typing;

  function show(next) {
    edges = next;
    box.hidden = !edges;
    if (edges) placed(box, edges);
  }

  function pointOf(event) {
    const { x, y, width, height } = element.getBoundingClientRect();
    return [clamp((event.clientX - x) / width), clamp((event.clientY - y) / height)];
  }

  /** How the edges follow the pointer: a handle pulls its corner, the box moves, and elsewhere a new box starts. */
  function dragFrom(event) {
    const [before, start] = [edges, pointOf(event)];
    if (event.target === box) return ([x, y]) => moved(before, x - start[0], y - start[1]);
    const opposite = CORNERS[handles.indexOf(event.target)]?.map((edge) => before[(edge + 2) % 4]);
    return (point) => between(opposite ?? start, point);
  }

  element.onpointerdown = (down) => {
    if (down.button) return;
    const [before, follow] = [edges, dragFrom(down)];
    element.setPointerCapture(down.pointerId);
    element.onpointermove = (move) => show(follow(pointOf(move)));
    element.onpointerup = element.onpointercancel = () => {
      element.onpointermove = element.onpointerup = element.onpointercancel = null;
      if (edges && !isLargeEnough(edges)) show(undefined);
      if (edges !== before) onCrop(edges);
    };
  };

  element.onkeydown = (event) => {
    const step = ARROWS[event.key]?.map((direction) => direction * KEY_STEP);
    if (!step && event.key !== "Escape") return;
    event.preventDefault();
    if (!step) show(undefined);
    else show(edges ? (event.shiftKey ? resized : moved)(edges, ...step) : FIRST_BOX);
    clearTimeout(typing);
    typing = setTimeout(() => element.isConnected && onCrop(edges), KEY_PAUSE_MS);
  };

  return { element, show };
}
