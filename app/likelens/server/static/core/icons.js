// Line icons on a grid of 24.

const SVG = "http://www.w3.org/2000/svg";
const PATHS = {
  search: "M4 10.5a6.5 6.5 0 1 0 13 0a6.5 6.5 0 1 0-13 0M15.5 15.5L20 20",
  picture: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15.5 9h.01",
  folder: "M3 6h6l2 2h10v11H3z",
  plus: "M12 6v12M6 12h12",
  minus: "M6 12h12",
  cross: "M6 6l12 12M18 6L6 18",
  tick: "M5 12.5l4.5 4.5L19 7.5",
  arrow: "M5 12h14M13 6l6 6-6 6",
  warning: "M12 4l9 16H3zM12 10v4M12 17h.01",
  outward: "M8 16L17 7M9 7h8v8",
  camera: "M4 8h4l1.5-2.5h5L16 8h4v11H4zM9 13a3 3 0 1 0 6 0a3 3 0 1 0-6 0",
  table: "M4 5h16v14H4zM4 10h16M4 14.5h16M10 5v14",
  chart: "M4 20h16M7 16v-5M12 16V5M17 16V9",
  copies: "M9 9h11v11H9zM5 15H4V4h11v1",
};

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.classList.add("icon");
  svg.ariaHidden = "true";
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return svg;
}
