// The top of the page: which server this is, and whether what is shown is still true.
import { action, tags } from "../dom.js";
import { age } from "../format.js";
import { COMMON_LOOKS, freshnessBadge, freshnessBanner } from "../freshness.js";
import { ageMs, feed, freshness } from "./feed.js";

const { button, div, h1, header, span } = tags;
const LOOKS = {
  ...COMMON_LOOKS,
  paused: ["warn", "Paused"],
  silent: ["bad", "No answer", "The server does not answer."],
  locked: ["bad", "Locked", "Open the link that the server printed. Each start has a new one."],
};

export function topBar() {
  const { status, isPaused } = feed;
  const about = status && [status.release, " · pid ", status.pid, " · up ", age(status.nowMs - status.startedMs)];
  return header(div(
    h1("turngate"),
    span({ id: "about", class: "soft" }, about),
    freshnessBadge(LOOKS[freshness()],
      status && freshness() !== "live" && [" · ", span({ class: "age" }, `${age(ageMs())} old`)]),
    button({ id: "pause", onClick: action(() => (feed.isPaused = !isPaused)) }, isPaused ? "Resume" : "Pause")));
}

export const banner = () => freshnessBanner(LOOKS[freshness()], feed.status?.nowMs);
