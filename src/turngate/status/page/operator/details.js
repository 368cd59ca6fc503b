// The details of the bar that was last pointed at, tapped or focused.
import { redraw, tags } from "../dom.js";
import { clock, duration } from "../format.js";
import { badge } from "../widgets.js";
import { hasRun, isOpen, toneOf } from "./work.js";

const { code, dd, div, dl, dt, strong } = tags;
const MEANINGS = {
  dropped: "Its gate had closed, so it never ran.",
  refused: "It got an error before it was queued.",
  unheard: "It ran, but its client had left.",
};

/** The timeline keeps drawing `work` while it is picked or has the focus, however old it gets. */
export const picked = { work: null, isShown: false, left: 0, seenMs: 0 };

export function pick(work, left) {
  if (picked.isShown && picked.work.id === work.id) return;
  Object.assign(picked, { work, left, isShown: true });
  redraw();
}

function dismiss() {
  if (!picked.work) return;
  picked.isShown = false;
  if (!document.activeElement.matches(".bar")) picked.work = null;
  redraw();
}

const isInside = (element) => element.closest?.(".bar, #details");
let pointedAt = null;

// Bars slide away under a resting pointer, so only a real move of it counts as leaving one.
addEventListener("pointermove", (event) => {
  if (event.pointerType !== "mouse") return;
  if (event.target.closest?.(".bar")) pointedAt = event;
  else if (pointedAt && !isInside(event.target) && Math.hypot(event.x - pointedAt.x, event.y - pointedAt.y) > 8) {
    pointedAt = null;
    dismiss();
  }
});
addEventListener("click", (event) => isInside(event.target) || dismiss());
addEventListener("focusin", (event) => isInside(event.target) || dismiss());
addEventListener("keydown", (event) => event.key === "Escape" && dismiss());

export function details(status, top) {
  const { work, left, seenMs } = picked;
  const fact = (name, value) => value && [dt(name), dd(value)];
  const place = work.queue === null ? "none" : work.shared ? "shared" : "exclusive";
  return div({ id: "details", role: "tooltip", style: { "--left": `${left}px`, top: `${top}px` } },
    div(strong(work.name), badge(toneOf(work), work.state)),
    MEANINGS[work.state],
    isOpen(work) && seenMs < status.nowMs && `That was at ${clock(seenMs)}. The server no longer lists it.`,
    dl(
      fact("Reason", work.reason && code(work.reason)),
      fact("From", work.origin),
      fact("Arrived", clock(work.queuedAtMs)),
      fact("Waited", duration(work.waitedMs)),
      fact("Ran", hasRun(work) && duration(work.ranMs)),
      fact("Place", work.ranMs - work.heldMs > 1 ? `${place}, for ${duration(work.heldMs)}` : place)));
}
