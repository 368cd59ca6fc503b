// The one way to change the page. A view is a function of plain state that returns elements, and
// `redraw` changes only what differs, so focus, selection and scroll position stay. Give each entry
// of a list a `key`. A string is always text: the content policy forbids parsing markup.
import { h, isValidElement, render } from "./vendor/preact.js";

const isProps = (value) => value?.constructor === Object && !isValidElement(value);

/** A function for each HTML or SVG element: `tags.p({ class: "soft" }, "text")`. Props are optional. */
export const tags = new Proxy({}, {
  get: (_, name) => (...parts) => (isProps(parts[0]) ? h(name, ...parts) : h(name, null, ...parts)),
});

let draw = () => {};
let isDue = false;
let frame = 0;

/** `afterwards` runs after each drawing, for what a view cannot say, such as where to scroll. */
export function mount(view, root, afterwards = () => {}) {
  draw = () => {
    render(view(), root);
    afterwards();
  };
  draw();
}

/** Call it after any change of state. Several calls in a row draw once. */
export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    draw();
  });
}

/** For changes that come in floods: it draws once for each frame of the screen. */
export function redrawSoon() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    redraw();
  });
}

/** An event handler that changes state, and then redraws. */
export const action = (change) => (event) => {
  change(event);
  redraw();
};
