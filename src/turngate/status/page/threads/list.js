// The list of threads: those that need a person, those at work, and the rest.
import { action, tags } from "../dom.js";
import { dollars } from "../format.js";
import { badge, note } from "../widgets.js";
import { costs, lastTurnOf } from "./extras.js";
import {
  canShowMore, childrenOf, overview, questionsBelow, refresh, showMore, titleOf, worksBelow,
} from "./overview.js";
import { wish } from "./questions.js";
import { lastPart } from "./text.js";

const { a, button, div, h2, input, li, nav, section, span, ul } = tags;
const GROUPS = ["Needs you", "At work", "Recent"];
/** The reasons for which a turn ends early at somebody's wish. */
const MEANT = ["stopped", "forked", undefined];

export function stateOf(thread) {
  const question = overview.questions.find((each) => each.threadId === thread.id);
  if (question) return badge("warn", wish(question));
  if (thread.status.type === "active") return badge("busy", "Working");
  const turn = lastTurnOf(thread);
  if (thread.status.type === "systemError" || turn?.status === "failed") return badge("bad", "Failed");
  if (turn?.status === "inProgress") return badge("plain", "Not finished");
  return turn?.status === "interrupted" && !MEANT.includes(turn.endReason) && badge("bad", "Cut off");
}

export function costOf(thread) {
  if (!costs.has(thread.id)) return "cost unknown";
  const cost = costs.get(thread.id);
  if (!cost) return null;
  if (cost.usd !== null) return dollars(+cost.usd);
  return +cost.knownUsd ? `at least ${dollars(+cost.knownUsd)}` : "cost unknown";
}

export const facts = (...parts) => span({ class: "facts" }, parts.filter(Boolean).map((each) => span(each)));

function ago(seconds) {
  const minutes = Math.floor((Date.now() / 1000 - seconds) / 60);
  if (minutes < 60) return minutes < 1 ? "now" : `${minutes} min`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} d`;
}

const groupOf = (thread) => GROUPS[questionsBelow(thread.id).length ? 0 : worksBelow(thread) ? 1 : 2];

function row(thread) {
  const children = childrenOf(thread.id);
  const where = thread.parentThreadId ? [thread.agentRole] : new Set([thread.turngateUser, lastPart(thread.cwd)]);
  return li({ key: thread.id },
    a({ class: "row", href: `#thread/${thread.id}`, "aria-current": thread.id === overview.openId ? "page" : null },
      span({ class: "name" }, titleOf(thread)),
      stateOf(thread) || span({ class: "hint" }, ago(thread.updatedAt)),
      facts(...where, thread.model, costOf(thread))),
    children.length > 0 && ul(children.map(row)));
}

export function threadList() {
  const roots = [...overview.threads.values()]
    .filter((each) => overview.listed.has(each.id) && !overview.threads.has(each.parentThreadId));
  const groups = Object.groupBy(roots, groupOf);
  const search = action(({ target }) => {
    overview.search = target.value;
    refresh();
  });
  return nav({ id: "threads", "aria-label": "Threads" },
    div({ class: "tools" },
      input({
        type: "search", "aria-label": "Search threads", placeholder: "Search", value: overview.search, onInput: search,
      }),
      a({ id: "new", class: "button primary", href: "#new" }, "New thread")),
    GROUPS.map((name) => groups[name] && section({ key: name }, h2(name), ul(groups[name].map(row)))),
    overview.isRead && !roots.length && note(overview.search ? "No thread matches." : "There are no threads yet."),
    overview.hasMoreQuestions && note("More questions wait. They appear as you answer these."),
    canShowMore()
      ? button({ onClick: showMore }, "Show more")
      : overview.hasMore && note("Search to find older threads."));
}
