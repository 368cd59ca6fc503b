// What the server has for this user: the threads, and the questions that wait.
import { redraw } from "../dom.js";
import { call, isLive, on, oneAtATime, send, tell } from "./connection.js";

const POLL_MS = 4000;
const SETTLE_MS = 400;
const PAGE = 50;
const MOST = 1000;
const EVERY_KIND = { sourceKinds: ["cli", "vscode", "exec", "appServer", "subAgent", "unknown"] };

export const overview = {
  threads: new Map(),
  /** The ids that the list shows. `threads` also has the open thread and those above it. */
  listed: new Set(),
  questions: [],
  hasMoreQuestions: false,
  /** Questions have just moved, so a tap that was meant for something else could land on one. */
  isSettling: false,
  /** The user's last answer came after the question had gone. */
  wasTooLate: false,
  search: "",
  limit: PAGE,
  hasMore: false,
  isRead: false,
  problem: null,
  openId: null,
};

/** The questions outside any turn, which the store does not list. By their request ids. */
const unstored = new Map();
let children = new Map();
let settling = 0;

export const titleOf = (thread) => thread.name || thread.agentNickname || thread.preview || "Untitled";
export const childrenOf = (id) => children.get(id) ?? [];
export const canShowMore = () => overview.hasMore && overview.limit < MOST;

/** A thread's id and those of the threads above it, the root last. */
export function lineage(id) {
  const parent = overview.threads.get(id)?.parentThreadId;
  return parent ? [id, ...lineage(parent)] : [id];
}

export const questionsBelow = (id) => overview.questions.filter((each) => lineage(each.threadId).includes(id));
export const worksBelow = (thread) => thread.status.type === "active" || childrenOf(thread.id).some(worksBelow);

export function showMore() {
  overview.limit += PAGE;
  refresh();
}

export const refresh = oneAtATime(async () => {
  try {
    await read();
    overview.problem = null;
  } catch (error) {
    overview.problem = isLive() ? error.message : null;
  }
});

async function read() {
  const { openId, limit, search } = overview;
  const [page, waiting] = await Promise.all([
    call("thread/list", { ...EVERY_KIND, limit, sortKey: "updated_at", searchTerm: search || null }),
    call("turngate/approval/list", { limit: MOST }),
  ]);
  const threads = new Map(page.data.map((each) => [each.id, each]));
  await addWithParents(threads, [...threads.keys(), ...waiting.data.map((each) => each.threadId)]);
  const listed = new Set(threads.keys());
  if (openId) await addWithParents(threads, [openId]);
  Object.assign(overview, { threads, listed, isRead: true, hasMore: !!page.nextCursor });
  const oldestFirst = [...threads.values()].sort((one, other) => one.id.localeCompare(other.id));
  children = Map.groupBy(oldestFirst, (each) => each.parentThreadId);
  overview.hasMoreQuestions = !!waiting.nextCursor;
  setQuestions([...waiting.data, ...unstored.values()]);
  tell("listed");
}

async function addWithParents(threads, ids) {
  const missing = [...new Set(ids)].filter((id) => !threads.has(id));
  for (let at = 0; at < missing.length; at += 100) {
    const includedThreadIds = missing.slice(at, at + 100);
    const page = await call("thread/list", { ...EVERY_KIND, limit: 100, includedThreadIds });
    for (const thread of page.data) threads.set(thread.id, thread);
  }
  const parents = ids.map((id) => threads.get(id)?.parentThreadId).filter(Boolean);
  if (parents.length) await addWithParents(threads, parents);
}

/** Call it when a question's buttons come under a finger that may be on its way down. */
export function settle() {
  overview.isSettling = true;
  clearTimeout(settling);
  settling = setTimeout(() => {
    overview.isSettling = false;
    redraw();
  }, SETTLE_MS);
}

/** A question that is known keeps its object, which holds what the user has filled in. */
function setQuestions(questions) {
  const known = new Map(overview.questions.map((each) => [each.id, each]));
  overview.questions = questions.map((each) => known.get(each.id) ?? each);
  if (questions.length !== known.size || questions.some((each) => !known.has(each.id))) settle();
  document.title = questions.length ? `(${questions.length}) turngate` : "turngate";
}

export async function answer(question, result) {
  overview.wasTooLate = false;
  try {
    if (question.requestId === undefined) await call("turngate/approval/answer", { id: question.id, result });
    else send({ id: question.requestId, result });
  } catch (error) {
    if (error.reason !== "approvalNotFound") throw error;
    overview.wasTooLate = true;
  }
  unstored.delete(question.requestId);
  setQuestions(overview.questions.filter((each) => each !== question));
  refresh();
}

/** The server sends these again to whoever resumes their thread. */
export const forgetUnstored = () => unstored.clear();

on("request", (params, requestId, method) => {
  if (!params.turnId) {
    unstored.set(requestId, { id: crypto.randomUUID(), requestId, threadId: params.threadId, method, params });
  }
  refresh();
});
on("serverRequest/resolved", ({ requestId }) => {
  unstored.delete(requestId);
  refresh();
});
on("connected", forgetUnstored);
const CHANGES_TO_THE_LIST = [
  "connected", "thread/status/changed", "thread/name/updated", "thread/archived", "thread/unarchived", "thread/deleted",
];
for (const news of CHANGES_TO_THE_LIST) {
  on(news, refresh);
}
setInterval(refresh, POLL_MS); // other nodes and unloaded threads send no news
document.addEventListener("visibilitychange", refresh);
