// A row for each queue, with the requests that waited and ran on it.
import { action, redraw, tags } from "../dom.js";
import { clock, counted, duration } from "../format.js";
import { badge, card, note } from "../widgets.js";
import { drawBar, drawStrokes, LANE_PX, layOut } from "./bar.js";
import { details, picked } from "./details.js";
import { freshness } from "./feed.js";
import { assignLanes } from "./lanes.js";
import { withThreads } from "./sentences.js";
import { endOf, hasFailed } from "./work.js";

const { button, div, h3, i, li, option, p, select, span, ul } = tags;
const ROWS = 12;
const LANES = 6;
const SPANS = { "10 seconds": 10_000, "20 seconds": 20_000, "1 minute": 60_000, "5 minutes": 300_000 };
const LEGEND = {
  waiting: "waiting",
  shared: "shared",
  exclusive: "exclusive",
  free: "holds no queue",
  failed: "failed",
};

const view = { spanMs: 20_000, showsAllRows: false, unfolded: new Set(), width: 300, characterPx: 7, lanes: new Map() };

// The axis is as wide as each row's track, and has the font of the labels.
const resizes = new ResizeObserver(([{ target, contentRect }]) => {
  if (!contentRect.width) return;
  const context = document.createElement("canvas").getContext("2d");
  const { fontSize, fontFamily } = getComputedStyle(target);
  context.font = `${fontSize} ${fontFamily}`;
  Object.assign(view, { width: contentRect.width, characterPx: context.measureText("0").width });
  view.lanes.clear();
  requestAnimationFrame(redraw);
});
const measure = (axis) => void (axis ? resizes.observe(axis) : resizes.disconnect());

const byName = (a, b) => (a === null) - (b === null) || a.localeCompare(b, "en", { numeric: true });

/** The requests by queue. The queues come in the order in which they deserve a row. */
function worksByQueue(status, fromMs) {
  const open = [...status.queues.flatMap((queue) => [...queue.running, ...queue.waiting]), ...status.unqueued];
  const recent = status.recent.toReversed();
  const current = [...open, ...recent].find((work) => work.id === picked.work?.id);
  if (current) Object.assign(picked, { work: current, seenMs: status.nowMs });
  const inSpan = recent.filter((work) => endOf(work) >= fromMs);
  const works = [...open, ...inSpan.filter(hasFailed), ...inSpan, picked.work].filter(Boolean);
  return Map.groupBy(new Map(works.map((work) => [work.id, work])).values(), (work) => work.queue);
}

function counts(queue) {
  if (!queue) return null;
  const unlisted = queue.runningCount + queue.waitingCount - queue.running.length - queue.waiting.length;
  return [
    queue.runningCount > 0 && badge("busy", `${queue.runningCount} running`),
    queue.waitingCount > 0 && badge("warn", `${queue.waitingCount} waiting`),
    unlisted > 0 && span({ class: "soft" }, `${unlisted} not drawn`),
  ];
}

function row(name, works, { status, scale, lanesBefore }) {
  const isUnfolded = view.unfolded.has(name);
  const bars = works.toSorted((a, b) => a.id.localeCompare(b.id, "en")).map((work) => layOut(work, scale));
  const limit = isUnfolded ? Infinity : LANES;
  const lanes = assignLanes(bars, { limit, before: lanesBefore, pinnedId: picked.work?.id });
  const placed = bars.filter((bar) => bar.lane !== undefined);
  const folded = bars.filter((bar) => bar.lane === undefined);
  for (const bar of placed) view.lanes.set(bar.work.id, bar.lane);
  const pickedBar = placed.find((bar) => bar.work.id === picked.work?.id);
  const toggle = action(() => view.unfolded.delete(name) || view.unfolded.add(name));
  return div({ key: `queue ${name}`, class: "row" },
    div({ class: "queue" },
      h3(name === null ? "no queue" : withThreads(name, status)),
      counts(status.queues.find((queue) => queue.name === name)),
      (isUnfolded || folded.length > 0) &&
        button({ class: "link", onClick: toggle }, isUnfolded ? "Show fewer" : `Show ${folded.length} more`)),
    div({ class: "track" },
      scale.unknownPx > 0 && div({ class: "unknown", style: { width: `${scale.unknownPx}px` } }),
      div({ class: "lanes", style: { height: `${lanes * LANE_PX}px` } },
        placed.map((bar) => drawBar(bar, bar === (pickedBar ?? placed[0]))),
        pickedBar && picked.isShown && details(status, (pickedBar.lane + 1) * LANE_PX)),
      folded.length > 0 && div({ class: "folded" }, folded.map((bar) => drawStrokes(bar, 0)))));
}

function axis(status) {
  const end = freshness() === "live" ? "now" : clock(status.nowMs);
  return div({ class: "row" }, div({ class: "axis", ref: measure },
    span(`−${duration(view.spanMs)}`), span(`−${duration(view.spanMs / 2)}`), span(end)));
}

function endOfHistory({ recentSinceMs, startedMs }) {
  const text = recentSinceMs > startedMs
    ? `The history ends at ${clock(recentSinceMs)}. Before that, most requests are no longer kept.`
    : `The history ends at ${clock(startedMs)}, when the server started.`;
  return note(i({ class: "unknown" }), text);
}

function controls() {
  const choose = action((event) => {
    view.spanMs = Number(event.target.value);
    view.lanes.clear();
  });
  return [
    ul({ class: "legend" }, Object.entries(LEGEND).map(([kind, text]) => li(i({ class: `stroke ${kind}` }), text))),
    select({ id: "span", "aria-label": "Time shown", onChange: choose },
      Object.entries(SPANS).map(([text, ms]) => option({ value: ms, defaultSelected: ms === 20_000 }, text))),
  ];
}

export function timeline(status) {
  const { spanMs, width, characterPx, lanes: lanesBefore, showsAllRows } = view;
  const fromMs = status.nowMs - spanMs;
  const x = (ms) => Math.max(0, Math.min(1, (ms - fromMs) / spanMs)) * width;
  const scale = { x, width, characterPx, unknownPx: x(status.recentSinceMs) };
  const works = worksByQueue(status, fromMs);
  const names = [...works.keys()].filter((name, rank) => showsAllRows || rank < ROWS || name === picked.work?.queue);
  const folded = works.size - names.length;
  const unlisted = status.omitted.queues ?? 0;
  const toggle = action(() => (view.showsAllRows = !showsAllRows));
  view.lanes = new Map();
  return card({ id: "timeline", title: "Queues", aside: controls() },
    div(names.sort(byName).map((name) => row(name, works.get(name), { status, scale, lanesBefore }))),
    !names.length && p({ class: "soft" }, `No request in the last ${duration(spanMs)}.`),
    axis(status),
    (showsAllRows || folded > 0) && button({ id: "all-queues", class: "link", onClick: toggle },
      showsAllRows ? "Show fewer queues" : `Show ${counted(folded, "more queue")}`),
    unlisted > 0 && note(`${status.queues.length + unlisted} queues are in use. ` +
      `The server lists the ${status.queues.length} with the longest waits.`),
    status.omitted.unqueued > 0 && note(`${status.omitted.unqueued} more requests run with no queue.`),
    scale.unknownPx > 0 && endOfHistory(status));
}
