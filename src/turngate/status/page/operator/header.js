// The top of the page: which server this is, and whether what is shown is still true.
import { action, tags } from "../dom.js";
import { age, clock } from "../format.js";
import { ageMs, feed, freshness } from "./feed.js";

const { button, div, h1, header, p, span } = tags;
const LOOKS = {
  live: ["good", "Live"],
  connecting: ["plain", "Connecting"],
  paused: ["warn", "Paused"],
  late: ["warn", "Waiting", "The server is slow to answer."],
  silent: ["bad", "No answer", "The server does not answer."],
  locked: ["bad", "Locked", "Open the link that the server printed. Each start has a new one."],
};

export function topBar() {
  const { status, isPaused } = feed;
  const [tone, word] = LOOKS[freshness()];
  const about = status && [status.release, " · pid ", status.pid, " · up ", age(status.nowMs - status.startedMs)];
  return header(div(
    h1("turngate"),
    span({ id: "about", class: "soft" }, about),
    span({ id: "freshness", class: `badge ${tone}` },
      span({ role: "status" }, word),
      status && freshness() !== "live" && [" · ", span({ class: "age" }, `${age(ageMs())} old`)]),
    button({ id: "pause", onClick: action(() => (feed.isPaused = !isPaused)) }, isPaused ? "Resume" : "Pause")));
}

export function banner() {
  const [tone, , advice] = LOOKS[freshness()];
  const shown = feed.status && ` What you see is from ${clock(feed.status.nowMs)}.`;
  return advice && p({ id: "banner", class: `banner ${tone}` }, advice, shown);
}
