// Builds elements. Strings become text nodes, so nothing that users store can become markup.

/** `el("a.quiet", {href}, "text", child)`. Properties are optional; children that are null or false are left out. */
export function el(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  if (rest[0]?.constructor === Object) Object.assign(element, rest.shift());
  return fill(element, rest);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => (child ?? false) !== false));
  return element;
}

/** Like `fill`, but children that stay are not moved, which would take the focus from them. */
export function arrange(element, children) {
  const wanted = new Set(children);
  for (const child of [...element.children]) if (!wanted.has(child)) child.remove();
  let next = element.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else element.insertBefore(child, next);
  }
}

export function styled(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
  return element;
}

export function form(classes, onSubmit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return el(`form.${classes}`, { onsubmit }, children);
}

export const field = (caption, input) => el("label.field", el("span", caption), input);
export const checkbox = (caption, input) => el("label.check", Object.assign(input, { type: "checkbox" }), caption);
export const options = (captions) => Object.entries(captions).map(([value, text]) => el("option", { value }, text));
