// The plain lists of the status: workers, connections, nodes and tasks.
import { tags } from "../dom.js";
import { bytes, duration } from "../format.js";
import { badge, card, dataTable, foldedCard, note } from "../widgets.js";
import { sentence, withThreads } from "./sentences.js";

const { code, p, span } = tags;
const WORKER_TONES = { working: "busy", sleeping: "good", idle: "good", failed: "bad", off: "plain" };

const byName = (entries) => entries.toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));

export const total = (status, field) => span({ class: "soft" }, status[field].length + (status.omitted[field] ?? 0));

export const unlisted = (status, field) =>
  status.omitted[field] > 0 && note(`And ${status.omitted[field]} more, which the server does not list.`);

export function workers(status) {
  return card({ id: "workers", title: "Workers", aside: total(status, "workers") },
    dataTable(status.workers, (each) => each.name, {
      Worker: (each) => each.name,
      State: (each) => badge(WORKER_TONES[each.state], each.state),
      "Next run": (each) => duration(each.nextRunMs),
      Result: (each) => each.detail && sentence(each.detail, status),
    }),
    unlisted(status, "workers"));
}

export function connections(status) {
  const gate = (each) =>
    each.gate === "open" ? badge("good", "open") : badge("bad", each.connected ? "closed" : "left");
  return card({ id: "connections", title: "Connections", aside: total(status, "connections") },
    !status.connections.length && p({ class: "soft" }, "No client is connected."),
    dataTable(byName(status.connections), (each) => each.name, {
      Client: (each) => each.name,
      Gate: gate,
      Running: (each) => String(each.running),
      Pending: (each) => String(each.pending),
      Unread: (each) => bytes(each.backlogBytes),
    }),
    unlisted(status, "connections"));
}

export function cluster(status) {
  if (!status.cluster) return null;
  return card({ id: "nodes", title: "Nodes" },
    dataTable(status.cluster.nodes, (each) => each.id, {
      Node: (each) => [each.address ?? each.id, each.id === status.cluster.node && " (this one)"],
      Lease: (each) => (each.leaseMs > 0 ? badge("good", `${duration(each.leaseMs)} left`) : badge("bad", "expired")),
      Threads: (each) => String(each.leases),
    }),
    unlisted(status, "cluster.nodes"));
}

export function tasks(status) {
  return foldedCard({ id: "tasks", title: "Tasks", aside: total(status, "tasks") },
    dataTable(status.tasks, (each) => `${each.owner} ${each.name}`, {
      Task: (each) => withThreads(each.name, status),
      Owner: (each) => withThreads(each.owner, status),
      Awaits: (each) => each.awaits && code(each.awaits),
    }),
    unlisted(status, "tasks"));
}
