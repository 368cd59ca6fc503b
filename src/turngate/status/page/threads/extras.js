// What the list shows of a thread beyond its record: its cost, and how its last turn ended.
// These are read apart from the list, so that a slow one delays no question.
import { call, oneAtATime, on } from "./connection.js";
import { overview, questionsBelow } from "./overview.js";

const COSTS_MS = 15_000;
const DAY_MS = 86_400_000;
const AT_ONCE = 10;

/** By thread id: its cost, or null if it has made no request. Empty while they cannot be read. */
export let costs = new Map();
let costsAt = 0;
/** By thread id: its last `turn`, and the thread's `updatedAt` when that was read. */
const lastTurns = new Map();

/** The record says that a turn has failed only until its thread is unloaded. */
export function lastTurnOf({ id, updatedAt }) {
  const known = lastTurns.get(id);
  return known?.updatedAt === updatedAt ? known.turn : undefined;
}

async function readCosts() {
  const threads = [...overview.threads.values()];
  if (Date.now() - costsAt < COSTS_MS && threads.every(({ id }) => costs.has(id))) return;
  costsAt = Date.now();
  const firstMs = Math.min(costsAt, ...threads.map((each) => each.createdAt * 1000));
  const since = new Date(firstMs - DAY_MS).toISOString().slice(0, 10);
  const report = await call("turngate/cost/read", { groupBy: "thread", since }).catch(() => null);
  costs = new Map(report && [
    ...threads.map(({ id }) => [id, null]),
    ...report.groups.map(({ key, cost }) => [key, cost]),
  ]);
}

async function readLastTurn({ id, updatedAt }) {
  const page = { threadId: id, limit: 1, sortDirection: "desc", itemsView: "notLoaded" };
  const { data: [turn = null] } = await call("thread/turns/list", page);
  lastTurns.set(id, { turn, updatedAt });
}

async function readLastTurns() {
  const mayHaveChanged = (turn) => turn === undefined || turn?.status === "inProgress";
  const due = [...overview.threads.values()]
    .filter((each) => each.status.type !== "active" && mayHaveChanged(lastTurnOf(each)))
    .filter((each) => !questionsBelow(each.id).length);
  for (let at = 0; at < due.length; at += AT_ONCE) {
    await Promise.allSettled(due.slice(at, at + AT_ONCE).map(readLastTurn));
  }
  for (const id of lastTurns.keys()) if (!overview.threads.has(id)) lastTurns.delete(id);
}

on("listed", oneAtATime(readCosts));
on("listed", oneAtATime(readLastTurns));
on("thread/status/changed", ({ threadId, status }) => {
  lastTurns.delete(threadId); // `updatedAt` counts only seconds
  if (status.type !== "active") costsAt = 0;
});
