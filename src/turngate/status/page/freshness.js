// How a page says whether what it shows is still true.
import { tags } from "./dom.js";
import { clock } from "./format.js";
import { banner } from "./widgets.js";

const { span } = tags;

/** Each state's tone, word and advice. A page adds its own states. */
export const COMMON_LOOKS = {
  live: ["good", "Live"],
  connecting: ["plain", "Connecting"],
  late: ["warn", "Waiting", "The server is slow to answer."],
};

export function freshnessBadge([tone, word], ...more) {
  return span({ id: "freshness", class: `badge ${tone}` }, span({ role: "status" }, word), ...more);
}

/** The state's advice, if it has any. `shownAtMs` is the time of what the page shows, if it shows anything. */
export function freshnessBanner([tone, , advice], shownAtMs) {
  return advice && banner("banner", tone, advice, shownAtMs > 0 && ` What you see is from ${clock(shownAtMs)}.`);
}
