// Places a queue's bars in lanes, so that none lies on another and few move between drawings.
import { hasFailed, isOpen } from "./work.js";

const GAP_PX = 6;

/**
 * Gives a `lane` to each bar `{ work, left, right }` that fits in `limit` lanes, and returns how
 * many lanes are in use. What is open or pinned always gets one. `before` has the last lanes by id.
 */
export function assignLanes(bars, { limit, before, pinnedId }) {
  const lanes = [];
  const isFree = (lane, bar) =>
    (lanes[lane] ?? []).every((other) => other.right + GAP_PX <= bar.left || bar.right + GAP_PX <= other.left);
  const urgency = ({ work }) => (work.id === pinnedId ? 3 : isOpen(work) ? 2 : hasFailed(work) ? 1 : 0);
  const mayUse = (lane, bar) => lane < limit || urgency(bar) >= 2;
  const place = (lane, bar) => {
    (lanes[lane] ??= []).push(bar);
    bar.lane = lane;
  };

  // The urgent choose first. Among equals, those that had a lane get it back before others look.
  for (const level of [3, 2, 1, 0]) {
    const equals = bars.filter((bar) => urgency(bar) === level);
    for (const bar of equals) {
      const lane = before.get(bar.work.id);
      if (lane !== undefined && mayUse(lane, bar) && isFree(lane, bar)) place(lane, bar);
    }
    for (const bar of equals.filter((each) => each.lane === undefined)) {
      let lane = 0;
      while (!isFree(lane, bar)) lane += 1;
      if (mayUse(lane, bar)) place(lane, bar);
    }
  }
  // Close up lanes that have emptied.
  const used = lanes.filter(Boolean);
  used.forEach((lane, index) => lane.forEach((bar) => (bar.lane = index)));
  return used.length;
}
