// How each kind of item looks. An entry is drawn again only when it has changed.
import { action, tags } from "../dom.js";
import { counted, duration } from "../format.js";
import { badge } from "../widgets.js";
import { open } from "./following.js";
import { markdown } from "./markdown.js";
import { overview, titleOf } from "./overview.js";
import { boxed, exact, exactName, fileChange, json, linesOf, splitCommand, withoutColours } from "./text.js";

const { a, button, details, div, p, pre, span, summary } = tags;
const OUTPUT_LINES = 6;
const OUTPUT_CHARACTERS = 1000;
const DIFF_LINES = 24;
const FILES = 8;
const AGENT_VERBS = {
  spawnAgent: "Start", wait: "Wait for", sendInput: "Write to", closeAgent: "Close", resumeAgent: "Resume",
};

function outcome({ status, exitCode }) {
  if (status === "inProgress") return badge("busy", "In progress");
  if (status === "declined") return badge("warn", "Declined");
  return status === "failed" && badge("bad", exitCode ? `Exit ${exitCode}` : "Failed");
}

function unfold(entry, isUnfolded) {
  Object.assign(entry, { isUnfolded, view: null });
}

/** Its content is made only while it is open. */
function folded(entry, heading, content) {
  const onToggle = action(({ target }) => unfold(entry, target.open));
  return details({ class: "step", open: !!entry.isUnfolded, onToggle },
    summary(heading), entry.isUnfolded && content());
}

function showAll(entry, what) {
  const onClick = action(() => unfold(entry, !entry.isUnfolded));
  return button({ class: "link all", "aria-expanded": !!entry.isUnfolded, onClick },
    entry.isUnfolded ? "Show less" : `Show ${what}`);
}

export function userMessage(content) {
  const part = (each) => (each.type === "text" ? each.text : `[${each.type}: ${each.name ?? each.path ?? "attached"}]`);
  return div({ class: "bubble" },
    span({ class: "unseen" }, "User: "),
    content.map((each) => p({ class: "as-typed" }, part(each))));
}

function command(item, entry) {
  const lines = linesOf(withoutColours(item.aggregatedOutput ?? ""));
  const all = lines.join("\n");
  const end = lines.slice(-OUTPUT_LINES).join("\n").slice(-OUTPUT_CHARACTERS);
  return div({ class: "box" },
    div({ class: "box-head" },
      span({ class: "soft", "aria-hidden": true }, "$"),
      div({ class: "grow" }, exact(splitCommand(item.command).script)),
      outcome(item) || span({ class: "count plain" }, duration(item.durationMs ?? null))),
    end.length < all.length && showAll(entry, `${entry.isCut ? "the last" : "all"} ${counted(lines.length, "line")}`),
    all && pre({ class: "output" }, entry.isUnfolded ? all : end));
}

function patch(item, entry) {
  const isLong = item.changes.length > FILES || item.changes.some((each) => linesOf(each.diff).length > DIFF_LINES);
  const folder = `${open.record.cwd}/`;
  const changes = item.changes.map((each) =>
    each.path.startsWith(folder) ? { ...each, path: each.path.slice(folder.length) } : each);
  const files = entry.isUnfolded
    ? changes.map((each) => fileChange(each))
    : changes.slice(0, FILES).map((each) => fileChange(each, DIFF_LINES));
  return [outcome(item), files, isLong && showAll(entry, "the whole patch")];
}

function toolCall(entry, name, ...parts) {
  const text = (part) => (Array.isArray(part) ? part.map((each) => each.text ?? `[${each.type}]`).join("\n") : part);
  return folded(entry, ["Tool ", exactName(name), " ", outcome(entry.item)],
    () => parts.filter(Boolean).map((part) => boxed(text(part))));
}

function agentCall(item, entry) {
  const name = (id) => (overview.threads.has(id) ? titleOf(overview.threads.get(id)) : "Open the sub-agent");
  const answer = (id) => item.agentsStates[id]?.message;
  const agents = item.receiverThreadIds;
  const heading = `${AGENT_VERBS[item.tool]} ${agents.length > 1 ? `${agents.length} sub-agents` : "a sub-agent"} `;
  return folded(entry, [heading, outcome(item)], () => [
    item.prompt && p({ class: "as-typed" }, item.prompt),
    agents.map((id) => [p(a({ href: `#thread/${id}` }, name(id))), answer(id) && markdown(answer(id))]),
  ]);
}

const step = (...text) => p({ class: "step" }, ...text);

const DRAWINGS = {
  userMessage: (item) => userMessage(item.content),
  agentMessage: (item) => markdown(item.text),
  plan: (item) => div({ class: "card" }, badge("busy", "Proposed plan"), markdown(item.text)),
  reasoning: (item, entry) => folded(entry, entry.isOpen ? "Thinking…" : "Reasoning",
    () => markdown([...item.summary, ...item.content].join("\n\n") || "The model shows none of it.")),
  commandExecution: command,
  fileChange: patch,
  mcpToolCall: (item, entry) =>
    toolCall(entry, `${item.server}.${item.tool}`, json(item.arguments), item.result?.content, item.error?.message),
  dynamicToolCall: (item, entry) => toolCall(entry, item.tool, json(item.arguments), item.contentItems),
  functionCallOutput: (item, entry) => toolCall(entry, item.name, item.output),
  collabAgentToolCall: agentCall,
  webSearch: (item) => step("Web search: ", item.query),
  imageView: (item) => step("Looked at ", exactName(item.path)),
  enteredReviewMode: (item) => step("Review: ", item.review),
  exitedReviewMode: (item) => markdown(item.review),
  contextCompaction: () => step("The model's history was replaced by a summary."),
};

const unknown = (item, entry) => folded(entry, item.type, () => exact(json(item)));

export function itemView(entry) {
  const { item, key } = entry;
  entry.view ??= div({ key, class: `item ${item.type}` }, (DRAWINGS[item.type] ?? unknown)(item, entry));
  return entry.view;
}
