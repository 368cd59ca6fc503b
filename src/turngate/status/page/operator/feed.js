// Asks the server for its status, again and again, and knows how fresh the answer is.
import { redraw } from "../dom.js";

const STATUS_MS = 500;
const SPENDING_MS = 3000;
const LATE_MS = 3000;
const TIMEOUT_MS = 15_000;

export const feed = {
  status: null,
  /** When the status arrived, by this browser's clock. */
  heardAt: 0,
  /** Why the last request for the status failed: "locked" or "silent". */
  failure: null,
  spending: null,
  spendingProblem: null,
  isPaused: false,
};

export const ageMs = () => Date.now() - feed.heardAt;

/** It is worked out for each drawing, so that no event can leave "live" standing. */
export function freshness() {
  if (feed.isPaused) return "paused";
  if (feed.failure) return feed.failure;
  if (!feed.status) return "connecting";
  return ageMs() > LATE_MS ? "late" : "live";
}

export function startFeed() {
  takeToken();
  addEventListener("hashchange", takeToken);
  poll("/status", STATUS_MS, ({ value, code }) => {
    feed.failure = value ? null : code === 401 ? "locked" : "silent";
    if (value) Object.assign(feed, { status: value, heardAt: Date.now() });
  });
  poll("/spending", SPENDING_MS, ({ value, code, text }) => {
    if (value) Object.assign(feed, { spending: value, spendingProblem: null });
    else feed.spendingProblem = code === 503 ? text : "the server gave no answer";
  });
  setInterval(redraw, 1000); // ages grow while nothing arrives
  document.addEventListener("visibilitychange", redraw);
}

function takeToken() {
  if (!location.hash) return;
  sessionStorage.setItem("token", location.hash.slice(1));
  history.replaceState(null, "", "/");
}

/** Asks one request at a time. An answer that arrives during a pause is dropped. */
async function poll(path, everyMs, take) {
  let waitMs = STATUS_MS;
  if (!feed.isPaused && !document.hidden) {
    const answer = await ask(path);
    if (!feed.isPaused) take(answer);
    if (answer.value) waitMs = everyMs;
    redraw();
  }
  setTimeout(poll, waitMs, path, everyMs, take);
}

async function ask(path) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  try {
    const reply = await fetch(path, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    return reply.ok ? { value: await reply.json() } : { code: reply.status, text: await reply.text() };
  } catch {
    return {};
  }
}
