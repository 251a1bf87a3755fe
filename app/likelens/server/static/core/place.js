// How far each entry of the history was scrolled and loaded, so that Back returns there.

const places = new Map();
let current = { top: 0, loaded: 0 };
let wanted = 0; // where to scroll, once the view has grown that long

history.scrollRestoration = "manual"; // the browser would scroll before anything is loaded

/** A list notes in `loaded` how many items it has, and loads that many when it is shown again. */
export const place = () => current;

/** For each new address, while the view of the old one is still shown. */
export function enterPlace() {
  current.top = wanted || scrollY;
  if (!history.state) history.replaceState(Math.random(), "");
  current = places.get(history.state) ?? { top: 0, loaded: 0 };
  places.set(history.state, current);
  wanted = current.top;
  scrollTo(0, 0);
}

new ResizeObserver(() => {
  if (!wanted) return;
  scrollTo(0, wanted);
  if (scrollY >= wanted - 1) wanted = 0;
}).observe(document.body);

for (const type of ["wheel", "pointerdown", "keydown"]) addEventListener(type, () => (wanted = 0), { passive: true });
