// The server's text, with its ids made readable.
import { tags } from "../dom.js";

const { code, span } = tags;
const ID = /([\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})/;
const DURATION = /(\b\d[\d.]* (?:ms|s|min|h)\b)/;

/** Splits at a pattern with one group, and gives the matches and the rest to a function each. */
const split = (text, pattern, onMatch, onRest) =>
  text.split(pattern).map((part, index) => (index % 2 ? onMatch : onRest)(part));

/** Only the end of an id shows, since ids of one day begin alike. A click selects all of it. */
export function shortId(id) {
  return code({ class: "id" }, span({ class: "id-start" }, id.slice(0, -8)), id.slice(-8));
}

/** Text in which a loaded thread's id comes with its folder, or with its name as a sub-agent. */
export function withThreads(text, status) {
  const named = (id) => {
    const thread = status.threads.find((each) => each.id === id);
    return [thread && span({ class: "thread" }, thread.agent ?? thread.folder), thread && " ", shortId(id)];
  };
  // A duration gets a text node of its own, so that a selection beside it outlasts its change.
  return split(text, ID, named, (rest) => rest.split(DURATION));
}

export function sentence(text, status) {
  const plain = (part) => withThreads(part, status);
  return split(text, /`([^`]*)`/, (quoted) => code(plain(quoted)), plain);
}

/** What stays the same in a sentence as time passes. */
export const timeless = (text) => split(text, DURATION, () => "", String).join("");
