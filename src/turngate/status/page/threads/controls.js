// Buttons and fields that wait for the server, and say why it refused.
import { action, redraw, tags } from "../dom.js";

const { label, p, span } = tags;

/** An event handler that does `work`, one at a time. `state` gets `isBusy` and the `problem`. */
export const attempt = (state, work) => async (event) => {
  event.preventDefault();
  if (state.isBusy) return;
  Object.assign(state, { isBusy: true, problem: null });
  redraw();
  try {
    await work(event);
  } catch (error) {
    state.problem = error.message;
  }
  state.isBusy = false;
  redraw();
};

export const problem = (text) => text && p({ class: "banner bad", role: "alert" }, text);

/** The props that tie a text field to `state[name]`. */
export const bound = (state, name) => ({
  value: state[name] ?? "",
  onInput: action(({ target }) => (state[name] = target.value)),
});

export const field = (name, control, hint) =>
  label({ class: "field" }, span(name), control, hint && span({ class: "hint" }, hint));
