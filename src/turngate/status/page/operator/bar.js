// One request on the timeline: its label, and below that its wait and its run.
import { tags } from "../dom.js";
import { pick, picked } from "./details.js";
import { endOf, hasFailed, hasRun, startOf } from "./work.js";

const { button, i, span } = tags;
export const LANE_PX = 32;
const LEAST_PX = 5;
const TARGET_PX = 26;
const LABEL_CHARACTERS = 60;
const WIDE_PX = 700;
const STEPS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };

/** Where a request's label and strokes go on a scale `{ x, width, characterPx }`. */
export function layOut(work, scale) {
  const failure = hasFailed(work) ? "✕ " : "";
  const origin = scale.width > WIDE_PX ? ` ${work.origin}` : "";
  const characters = Math.min(`${failure}${work.name}${origin}`.length, LABEL_CHARACTERS);
  const labelPx = Math.min(scale.width, Math.max(TARGET_PX, Math.ceil((characters + 0.5) * scale.characterPx)));
  const strokes = strokesOf(work, scale);
  const left = Math.min(strokes[0].left, scale.width - labelPx);
  const right = Math.max(left + labelPx, ...strokes.map((each) => each.left + each.width));
  return { work, label: [failure, work.name, span({ class: "soft" }, origin)], strokes, left, right };
}

function strokesOf(work, { x, width }) {
  const stroke = (kind, from, to) => {
    const left = Math.min(x(from), width - LEAST_PX);
    return { kind, left, width: Math.max(LEAST_PX, x(to) - left) };
  };
  const started = startOf(work);
  const released = started + work.heldMs;
  const waiting = stroke("waiting", work.queuedAtMs, started);
  if (work.state === "waiting") return [waiting];
  const strokes = x(started) - x(work.queuedAtMs) >= 1 ? [waiting] : [];
  if (hasFailed(work)) return [...strokes, stroke("failed", started, hasRun(work) ? endOf(work) : started)];
  strokes.push(stroke(work.queue === null ? "free" : work.shared ? "shared" : "exclusive", started, released));
  if (x(endOf(work)) - x(released) >= 1) strokes.push(stroke("free", released, endOf(work)));
  return strokes;
}

export function drawStrokes({ strokes }, offset) {
  return strokes.map(({ kind, left, width }) =>
    i({ class: `stroke ${kind}`, style: { left: `${left - offset}px`, width: `${width}px` } }));
}

/** Tab stops at one bar of a row, and the arrow keys go to the others. */
function step(event) {
  if (!(event.key in STEPS)) return;
  event.preventDefault();
  const bars = [...event.currentTarget.parentNode.querySelectorAll(".bar")];
  bars[bars.indexOf(event.currentTarget) + STEPS[event.key]]?.focus();
}

export function drawBar(bar, isTabStop) {
  const { work, left, right, lane } = bar;
  const show = () => pick(work, left);
  return button({
    key: work.id,
    class: hasFailed(work) ? "bar failed" : "bar",
    style: { left: `${left}px`, width: `${right - left}px`, top: `${lane * LANE_PX}px` },
    tabIndex: isTabStop ? 0 : -1,
    "aria-describedby": picked.isShown && picked.work.id === work.id ? "details" : null,
    onPointerMove: (event) => event.pointerType === "mouse" && show(),
    onFocus: show,
    onClick: show,
    onKeyDown: step,
  }, span({ class: "label" }, bar.label), span({ class: "unseen" }, `, ${work.state}`), drawStrokes(bar, left));
}
