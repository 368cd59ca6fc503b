// The open thread: its transcript, what it asks, and the box for a message.
import { action, redraw, tags } from "../dom.js";
import { clock } from "../format.js";
import { isLate, isLive } from "./connection.js";
import { attempt, bound, problem } from "./controls.js";
import { open, sendMessage, showEarlier, stop } from "./following.js";
import { itemView, userMessage } from "./items.js";
import { costOf, facts, stateOf } from "./list.js";
import { overview, questionsBelow, titleOf, worksBelow } from "./overview.js";
import { questionCard } from "./questions.js";

const { a, button, div, form, h2, li, p, span, textarea, ul } = tags;
const NEAR_END_PX = 40;
const PLAN_MARKS = { completed: "✓", inProgress: "→", pending: "○" };
const INTERRUPTIONS = {
  stopped: "Stopped.",
  timeout: "Stopped: its time was up.",
  shutdown: "Stopped with its server.",
  crash: "Cut off: its server died.",
};

/** What is typed for each thread. It outlasts a look at another one. */
const drafts = new Map();
/** An item on the screen and its place there, which the next drawing must keep. */
let anchor = null;
let lastScrollTop = 0;
const seenQuestions = new WeakSet();

export const backLink = () => a({ id: "back", class: "button", href: "#", "aria-label": "All threads" }, "‹");

function ending(turn) {
  if (turn?.status !== "failed" && turn?.status !== "interrupted") return null;
  const words = turn.status === "failed"
    ? ["The turn failed: ", turn.error?.message]
    : turn.error?.message ?? INTERRUPTIONS[turn.endReason] ?? "Interrupted.";
  return p({ key: turn.id, class: `ending banner ${turn.status === "failed" ? "bad" : "plain"}` }, words);
}

/** An item that waits for its approval shows only as that question, since it has not begun. */
function items({ entries, turns, range: [start, end] }, questions) {
  const held = questions
    .filter(({ params }) => !params.approvalId)
    .map((each) => `${each.turnId} ${each.params.itemId}`);
  return entries.slice(start, end).flatMap((entry, at) => {
    const endsTurn = entries[start + at + 1]?.turnId !== entry.turnId;
    return [!held.includes(entry.key) && itemView(entry), endsTurn && ending(turns.get(entry.turnId))].filter(Boolean);
  });
}

function pageButton(id, name, move, keptItem) {
  const onClick = attempt(open.paging, async () => {
    const element = document.querySelector(`#items > :nth-${keptItem}(1 of .item)`);
    await move();
    anchor = element && { element, top: element.getBoundingClientRect().top };
  });
  return button({ id, key: id, class: "page", onClick }, name);
}

function present(transcript, questions) {
  const { entries, turns, newestTurnId } = transcript;
  return [
    entries.at(-1)?.turnId !== newestTurnId && ending(turns.get(newestTurnId)), // a turn can fail before any item
    open.plan && ul({ class: "plan card" }, open.plan.map(({ step, status }) =>
      li({ class: status }, span({ role: "img", "aria-label": status }, PLAN_MARKS[status]), step))),
    open.sent.map(({ text }) => div({ class: "item userMessage sent" },
      userMessage([{ type: "text", text }]), span({ class: "hint" }, "Sent. The agent has yet to read it."))),
    open.notices.map(({ text, at }) => p({ class: "banner warn as-typed" }, `At ${clock(at)}: `, text)),
    open.retrying && p({ class: "banner warn" }, open.retrying),
    questions.map((each) => questionCard(each, open.id)),
    isLive() && !isLate() && transcript.runningTurn && !questions.length
      && p({ id: "working", class: "step" }, open.isFollowed ? "Working…" : "Waiting for a server to go on…"),
  ];
}

function composer(record) {
  const { id, transcript } = open;
  if (!drafts.has(id)) drafts.set(id, { text: "" });
  const draft = drafts.get(id);
  const isRunning = !!transcript.runningTurn;
  const submit = attempt(draft, async () => {
    const { text } = draft;
    if (!text.trim()) return;
    await sendMessage(text);
    if (draft.text.startsWith(text)) draft.text = draft.text.slice(text.length);
    if (open?.id === id) open.transcript.end = null;
  });
  const onKeyDown = (event) => {
    const sends = !event.shiftKey && !event.isComposing && !matchMedia("(pointer: coarse)").matches;
    if (event.key === "Enter" && sends) submit(event);
  };
  const placeholder = isRunning ? "Steer this turn" : "Send a message";
  return form({ id: "composer", onSubmit: submit },
    problem(draft.problem ?? open.stopping.problem),
    div(
      textarea({ id: "message", rows: 1, "aria-label": "Message", placeholder, onKeyDown, ...bound(draft, "text") }),
      button({ id: "send", class: "primary", "aria-disabled": !isLive() }, "Send"),
      (isRunning || worksBelow(record))
        && button({ id: "stop", type: "button", "aria-disabled": !isLive(), onClick: attempt(open.stopping, stop) },
          "Stop")));
}

function onScroll({ target }) {
  const { transcript } = open;
  const isAtEnd = target.scrollHeight - target.scrollTop - target.clientHeight < NEAR_END_PX;
  if (isAtEnd && transcript.range[1] === transcript.entries.length) transcript.end = null;
  else if (target.scrollTop < lastScrollTop) transcript.hold();
  lastScrollTop = target.scrollTop;
  redraw();
}

/** After each drawing: follow the newest item, unless the user has scrolled away from it. */
export function keepPlace() {
  const scroller = document.getElementById("scroller");
  if (!scroller) return;
  // The event of a scroll comes a frame later.
  const isLeaving = scroller.scrollTop + 1 < Math.min(lastScrollTop, scroller.scrollHeight - scroller.clientHeight);
  if (anchor) scroller.scrollTop += anchor.element.getBoundingClientRect().top - anchor.top;
  else if (open.transcript.end !== null || isLeaving) return;
  else scrollToNews(scroller);
  anchor = null;
  lastScrollTop = scroller.scrollTop;
}

/** A question that is taller than the screen is shown from its start, not from its buttons. */
function scrollToNews(scroller) {
  scroller.scrollTop = scroller.scrollHeight;
  const fresh = [...scroller.querySelectorAll(".question")].filter((each) => !seenQuestions.has(each));
  fresh.forEach((each) => seenQuestions.add(each));
  if (fresh[0]?.offsetTop < scroller.scrollTop) {
    scroller.scrollTop = fresh[0].offsetTop - NEAR_END_PX / 4;
    open.transcript.hold();
  }
}

function heading(record) {
  const parent = overview.threads.get(record?.parentThreadId);
  return div({ class: "heading" },
    backLink(),
    div({ class: "grow" },
      h2({ id: "title", tabIndex: -1 }, record ? titleOf(record) : "Thread"),
      record && facts(parent && a({ href: `#thread/${parent.id}` }, titleOf(parent)),
        record.turngateUser, costOf(record), record.model, record.cwd)),
    record && stateOf(record));
}

export function threadView() {
  const { id, transcript } = open;
  const record = overview.threads.get(id) ?? open.record;
  const questions = questionsBelow(id);
  if (!transcript) {
    // A thread that cannot be read may still ask something.
    lastScrollTop = 0;
    return [
      heading(record),
      open.problem && div({ class: "column" }, problem(open.problem), questions.map((each) => questionCard(each, id))),
    ];
  }
  const [start, end] = transcript.range;
  const hasLater = end < transcript.entries.length;
  const toEnd = action(() => {
    transcript.end = null;
    lastScrollTop = 0;
    document.getElementById("scroller").focus();
  });
  return [
    heading(record),
    div({ id: "scroller", key: id, role: "region", "aria-label": "Transcript", tabIndex: 0, onScroll },
      div({ class: "column" },
        (start > 0 || transcript.itemsCursor) && pageButton("earlier", "Show earlier", showEarlier, "child"),
        div({ id: "items" }, items(transcript, questions)),
        hasLater
          ? pageButton("later", "Show later", () => transcript.move(1), "last-child")
          : present(transcript, questions),
        problem(open.problem ?? open.paging.problem))),
    div({ class: "dock" },
      transcript.end !== null && button({ id: "newest", onClick: toEnd }, "↓ Newest"),
      composer(record)),
  ];
}
