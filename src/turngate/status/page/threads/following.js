// Keeps the open thread's transcript true, and acts on that thread. Reading one never loads it:
// the page subscribes only once the server has it loaded, or to send a message.
import { redraw } from "../dom.js";
import { call, isLive, on } from "./connection.js";
import { forgetUnstored, lineage, overview, refresh, settle } from "./overview.js";
import { PAGE, Transcript } from "./transcript.js";

const MOST_HELD = 20_000;
const MOST_NOTICES = 3;

/** The open thread, or null. */
export let open = null;
const subscribed = new Set();
let steps = Promise.resolve();

export function openThread(id) {
  overview.openId = id;
  open = id && {
    id,
    /** What is shown. After a loss it stays until `incoming` has caught up. */
    transcript: null,
    incoming: null,
    record: null,
    isFollowed: false,
    /** The thread's `updatedAt` when it was last read. */
    readAt: null,
    notices: [],
    plan: null,
    /** Why the request to the model is being tried again. */
    retrying: null,
    /** Messages that the server has, and the turn has yet to take. */
    sent: [],
    problem: null,
    /** How the last press of Stop and of a button that pages has gone. */
    stopping: {},
    paging: {},
  };
  catchUp();
  refresh();
}

/** One at a time, since a subscription must end before the next one replays its open items. */
function catchUp({ mustLoad = false } = {}) {
  const thread = open;
  const step = steps.then(() => thread === open && isLive() && read(thread, mustLoad));
  steps = step.catch((error) => thread && (thread.problem = error.message)).then(redraw);
  return step;
}

async function read(thread, mustLoad) {
  if (thread?.isFollowed) return;
  for (const threadId of subscribed) {
    subscribed.delete(threadId);
    await call("thread/unsubscribe", { threadId });
  }
  forgetUnstored();
  if (!thread) return;
  const threadId = thread.id;
  const { thread: record } = await call("thread/read", { threadId });
  const transcript = (thread.incoming = new Transcript());
  Object.assign(thread, { plan: null, retrying: null }); // only events tell of these, and some were missed
  const follows = mustLoad || isLoaded(record);
  if (follows) {
    const root = lineage(threadId).at(-1);
    if (mustLoad && root !== threadId) await resume(root); // so that its budget counts the turn
    await resume(threadId);
  }
  await readOlder(threadId, transcript, true);
  const shown = new Set(transcript.entries.map((each) => each.item.clientId));
  thread.sent = transcript.runningTurn ? thread.sent.filter((each) => !shown.has(each.id)) : [];
  if (!thread.transcript) settle();
  Object.assign(thread, { transcript, record, isFollowed: follows, readAt: record.updatedAt, problem: null });
}

const isLoaded = (record) => record.status.type !== "notLoaded";

async function resume(threadId) {
  await call("thread/resume", { threadId, excludeTurns: true });
  subscribed.add(threadId);
}

async function readOlder(threadId, transcript, isFirst) {
  const page = { threadId, limit: PAGE, sortDirection: "desc" };
  const [items, turns] = await Promise.all([
    call("thread/items/list", { ...page, cursor: transcript.itemsCursor }),
    (isFirst || transcript.turnsCursor)
      && call("thread/turns/list", { ...page, cursor: transcript.turnsCursor, itemsView: "notLoaded" }),
  ]);
  transcript.addOlder(items.data);
  turns?.data.forEach((turn) => transcript.putTurn(turn));
  transcript.newestTurnId ??= turns?.data[0]?.id;
  Object.assign(transcript, { itemsCursor: items.nextCursor, turnsCursor: turns?.nextCursor ?? null });
}

export async function showEarlier() {
  const { id, transcript } = open;
  transcript.hold();
  if (transcript.range[0] < PAGE && transcript.itemsCursor) await readOlder(id, transcript, false);
  transcript.move(-1);
}

const asInput = (text) => [{ type: "text", text }];

/** The text joins the running turn, or else starts one. */
export async function sendMessage(text) {
  const thread = open;
  const message = { id: crypto.randomUUID(), text };
  await catchUp({ mustLoad: true });
  thread.sent.push(message);
  thread.notices = [];
  try {
    await call("turn/start", { threadId: thread.id, input: asInput(text), clientUserMessageId: message.id });
  } catch (error) {
    thread.sent = thread.sent.filter((each) => each !== message);
    throw error;
  }
}

export async function stop() {
  const thread = open;
  await call("turn/interrupt", { threadId: thread.id, turnId: thread.transcript.runningTurn?.id ?? "" });
  if (!thread.isFollowed) await catchUp();
}

export async function startThread({ folder, model, text }) {
  const { thread } = await call("thread/start", { cwd: folder || null, model: model || null });
  subscribed.add(thread.id);
  await call("turn/start", { threadId: thread.id, input: asInput(text) });
  return thread.id;
}

function startOver() {
  if (open) open.isFollowed = false;
  catchUp();
}

function onOpenThread(method, take) {
  on(method, (params) => open?.incoming && params.threadId === open.id && take(params, open.incoming));
}

/** It has its time, since no event says when a warning stops being true. */
function notice(text) {
  open.notices = [...open.notices.filter((each) => each.text !== text), { text, at: Date.now() }].slice(-MOST_NOTICES);
}

onOpenThread("item/started", ({ turnId, item }, transcript) => {
  transcript.put(turnId, item, true);
  if (item.clientId) open.sent = open.sent.filter((each) => each.id !== item.clientId);
  open.retrying = null;
});
onOpenThread("item/completed", ({ turnId, item }, transcript) => {
  transcript.put(turnId, item, false);
  if (open.isFollowed && transcript.end === null && transcript.entries.length > MOST_HELD) startOver();
});
onOpenThread("item/agentMessage/delta", (news, transcript) => transcript.append(news, "text"));
onOpenThread("item/plan/delta", (news, transcript) => transcript.append(news, "text"));
onOpenThread("item/commandExecution/outputDelta", (news, transcript) => transcript.append(news, "aggregatedOutput"));
onOpenThread("item/reasoning/summaryTextDelta", (news, transcript) =>
  transcript.append(news, "summary", news.summaryIndex));
onOpenThread("item/reasoning/textDelta", (news, transcript) => transcript.append(news, "content", news.contentIndex));
onOpenThread("turn/started", ({ turn }, transcript) => {
  transcript.putTurn(turn);
  transcript.newestTurnId = turn.id;
});
onOpenThread("turn/completed", ({ turn }, transcript) => {
  transcript.putTurn(turn);
  Object.assign(open, { plan: null, retrying: null });
});
onOpenThread("turn/plan/updated", ({ plan }) => (open.plan = plan));
onOpenThread("warning", ({ message }) => notice(message));
onOpenThread("guardianWarning", ({ message }) => notice(message));
onOpenThread("error", ({ error, willRetry }) => (open.retrying = willRetry ? error.message : null));
for (const news of ["thread/closed", "thread/reverted", "thread/deleted"]) onOpenThread(news, startOver);

on("connected", () => {
  subscribed.clear();
  startOver();
});
on("listed", () => {
  const record = open && overview.threads.get(open.id);
  if (!record || open.isFollowed) return;
  const hasStoppedWaiting = open.transcript?.runningTurn
    && !overview.questions.some((each) => each.threadId === open.id);
  if (isLoaded(record) || record.updatedAt !== open.readAt || hasStoppedWaiting) catchUp();
});
