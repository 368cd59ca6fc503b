// The loaded threads, each with its sub-agents below it. Those that need a person come first.
import { tags } from "../dom.js";
import { clock, counted, duration } from "../format.js";
import { badge, card, dataTable, note } from "../widgets.js";
import { shortId } from "./sentences.js";
import { total, unlisted } from "./tables.js";

const { p, span } = tags;
const TONES = { waiting: "warn", failed: "bad", running: "busy", idle: "plain" };

function asTree(threads) {
  const ids = new Set(threads.map((each) => each.id));
  const below = Map.groupBy(threads, (each) => (ids.has(each.parentId) ? each.parentId : null));
  const rank = (thread) =>
    Math.min(Object.keys(TONES).indexOf(thread.state), ...(below.get(thread.id) ?? []).map(rank));
  const walk = (parentId, depth) => (below.get(parentId) ?? [])
    .toSorted((a, b) => rank(a) - rank(b) || a.id.localeCompare(b.id))
    .flatMap((thread) => [{ ...thread, depth }, ...walk(thread.id, depth + 1)]);
  return walk(null, 0);
}

function title({ id, agent, folder, depth }) {
  return span({ class: depth ? "child" : "", style: { "--depth": depth } },
    span({ class: "thread" }, agent ?? folder), " ", shortId(id));
}

function mcp({ mcp }) {
  if (!mcp?.servers.length && !mcp?.dirty && !mcp?.refreshing) return null;
  const marks = [`version ${mcp.version}`, mcp.dirty && "dirty", mcp.refreshing && "refreshing"];
  return [...mcp.servers.map((each) => `${each.name} ${each.status}`), ...marks].filter(Boolean).join(", ");
}

export function threads(status) {
  const servers = status.omitted["threads.mcp.servers"];
  const stored = status.waitingInStore.length + (status.omitted.waitingInStore ?? 0);
  return card({ id: "threads", title: "Threads", aside: total(status, "threads") },
    !status.threads.length && p({ class: "soft" }, "No thread is loaded."),
    dataTable(asTree(status.threads), (each) => each.id, {
      Thread: title,
      State: (each) => badge(TONES[each.state], each.state),
      Turn: (each) => duration(each.turnMs),
      Questions: (each) => each.questions,
      Model: (each) => each.model,
      Created: (each) => clock(each.createdMs),
      Clients: (each) => String(each.subscribers),
      MCP: mcp,
    }),
    unlisted(status, "threads"),
    stored > 0 && note(`Not loaded, and waiting in the store for an answer: ${counted(stored, "thread")}.`),
    servers > 0 && note(`MCP servers that are not listed: ${servers}.`));
}
