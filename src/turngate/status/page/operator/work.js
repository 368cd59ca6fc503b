// Facts about one request or job of the status.

export const startOf = (work) => work.queuedAtMs + work.waitedMs;
export const endOf = (work) => startOf(work) + work.ranMs;
export const isOpen = (work) => work.state === "waiting" || work.state === "running";
export const hasRun = (work) => !["waiting", "dropped", "refused"].includes(work.state);
export const hasFailed = (work) => Boolean(work.reason) || ["failed", "dropped", "refused"].includes(work.state);

export function toneOf(work) {
  if (hasFailed(work)) return "bad";
  return { waiting: "warn", unheard: "warn", running: "busy", answered: "good" }[work.state] ?? "plain";
}
