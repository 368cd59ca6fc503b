// Everything from the server enters the page as text: nothing here parses markup.
const POLL_MS = 500, SPENDING_MS = 3000, ROWS = 12, LANES = 6, LANE_PX = 23;
const $ = (id) => document.getElementById(id);
let status = null, spending = [], spendingAt = 0, paused = false;

function takeToken() {
  if (!location.hash) return;
  sessionStorage.setItem("token", location.hash.slice(1));
  history.replaceState(null, "", "/");
}

function make(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function state(word) {
  const node = make("span", "state", word);
  node.dataset.state = word;
  return node;
}

function duration(ms) {
  if (ms === null) return "";
  if (ms < 1000) return `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
  return ms < 120000 ? `${+(ms / 1000).toFixed(1)} s` : `${+(ms / 60000).toFixed(1)} min`;
}

function axis(span, steps) {
  const ago = (step) => (step === steps ? "now" : `−${duration(span * (1 - step / steps))}`);
  return make("div", "axis", ...Array.from({ length: steps + 1 }, (_, n) => make("span", "", ago(n))));
}

const endOf = (work) => work.queuedAtMs + work.waitedMs + work.ranMs;
const neverRan = (work) => work.state === "dropped" || work.state === "refused";

function bars(work, from, span, lane) {
  const started = work.queuedAtMs + work.waitedMs, released = started + work.heldMs;
  const label = `${work.name} · ${work.origin}`;
  const bar = (kind, begin, end, text) => {
    const node = make("div", `bar ${kind}`, text), left = Math.max(begin, from);
    const share = ((end - left) / span) * 100;
    node.style.left = `min(${((left - from) / span) * 100}%, 100% - 4px)`;
    node.style.top = `${lane * LANE_PX + 5}px`;
    if (kind !== "dropped") node.style.width = `${share}%`;
    if (kind !== "dropped" && share < 3) node.textContent = "";
    node.title = `${label}\n${work.state} ${work.reason ?? ""}\n` +
      `waited ${duration(work.waitedMs)}, ran ${duration(work.ranMs)}`;
    return end < from ? [] : [node];
  };
  const found = work.waitedMs > span / 1000 ? bar("waiting", work.queuedAtMs, started, label) : [];
  if (neverRan(work)) return [...found, ...bar("dropped", started, started, "×")];
  if (work.state === "waiting") return found;
  const kind = work.queue === null ? "free" : work.shared ? "shared" : "exclusive";
  found.push(...bar(kind, started, released, label));
  if (work.ranMs - work.heldMs > 1) found.push(...bar("free", released, endOf(work), label));
  return found;
}

function queueRow(name, works, from, span) {
  const track = make("div", "track"), ends = [];
  // Whole milliseconds, or rounding would reorder those that came together and still wait.
  works.sort((a, b) => a.queuedAtMs - b.queuedAtMs || Math.trunc(a.waitedMs - b.waitedMs));
  for (const work of works) {
    let lane = ends.findIndex((end) => end <= work.queuedAtMs);
    if (lane < 0) lane = Math.min(ends.length, LANES - 1);
    ends[lane] = Math.max(ends[lane] ?? 0, endOf(work));
    track.append(...bars(work, from, span, lane));
  }
  track.style.height = `${ends.length * LANE_PX + 6}px`;
  const title = make("b", "", name?.replace(/ [\da-f-]{28}([\da-f]{8})$/, " …$1") ?? "no queue");
  title.title = name ?? "";
  return make("div", "row", title, track);
}

function drawTimeline() {
  const span = Number($("span").value), from = status.nowMs - span, rows = new Map();
  const live = status.queues.flatMap((queue) => [...queue.running, ...queue.waiting]);
  // In this order, the rows that are left out are the quiet ones.
  for (const work of [...live, ...status.unqueued, ...[...status.recent].reverse()]) {
    if (endOf(work) < from) continue;
    if (!rows.has(work.queue)) rows.set(work.queue, []);
    rows.get(work.queue).push(work);
  }
  const shown = [...rows.keys()].slice(0, ROWS).sort(), more = rows.size - shown.length;
  $("timeline").replaceChildren(
    ...shown.map((name) => queueRow(name, rows.get(name), from, span)),
    rows.size ? "" : make("p", "empty", `No request in the last ${duration(span)}.`),
    make("div", "row", make("span", "empty", more ? `${more} more queues` : ""), axis(span, 4)),
  );
}

function drawCost() {
  const total = spending.reduce((sum, [, usd]) => sum + usd, 0);
  $("spent").textContent = total ? `$${total.toFixed(total < 1 ? 4 : 2)}` : "";
  if (!total) return $("cost").replaceChildren(make("p", "empty", "No priced request."));
  const span = Math.ceil(Math.max(1, status.nowMs - spending[0][0] + 1000) / 30000) * 30000;
  let sum = 0, edge = "M0 100";
  for (const [at, usd] of spending) {
    edge += `H${Math.min(100, 100 - ((status.nowMs - at) / span) * 100)}V${100 - ((sum += usd) / total) * 96}`;
  }
  const shape = (tag, attributes) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    return node;
  };
  const chart = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" });
  chart.append(
    shape("path", { class: "area", d: `${edge}H100V100Z` }),
    shape("path", { class: "edge", d: `${edge}H100` }),
  );
  $("cost").replaceChildren(chart, axis(span, 2));
}

function drawTable(id, headers, cellsOf) {
  const row = (tag, cells) => make("tr", "", ...cells.map((cell) => make(tag, "", cell ?? "")));
  const more = status.omitted[id] ? [row("td", [`and ${status.omitted[id]} more`])] : [];
  $(id).replaceChildren(row("th", headers), ...status[id].map((each) => row("td", cellsOf(each))), ...more);
}

function describeMcp(mcp) {
  if (!mcp) return "";
  const marks = [`version ${mcp.version}`, mcp.dirty && "dirty", mcp.refreshing && "refreshing"];
  return [...marks, ...mcp.servers.map((each) => `${each.name} ${each.status}`)].filter(Boolean).join(", ");
}

function draw() {
  if (!status) return;
  $("about").textContent = `${status.release} · pid ${status.pid}`;
  drawTimeline();
  drawCost();
  const findings = status.findings.map((each) => make("li", "", state(each.level), make("span", "", each.text)));
  $("findings").replaceChildren(...(findings.length ? findings : [make("p", "empty", "Nothing is stuck.")]));
  drawTable("workers", ["Name", "State", "Next run", "Last result, or why it is off"],
    (each) => [each.name, state(each.state), duration(each.nextRunMs), each.detail]);
  drawTable("connections", ["Client", "Gate", "Running", "Pending", "Unread"],
    (each) => [each.name, state(each.gate), each.running, each.pending, `${each.backlogBytes} B`]);
  drawTable("threads", ["Thread", "Sub-agent", "Turn", "Questions", "Clients", "MCP"],
    (each) => [each.id, each.agent && `${each.agent} of ${each.parentId}`, duration(each.turnMs), each.questions, each.subscribers, describeMcp(each.mcp)]);
  drawTable("tasks", ["Owner", "Task", "Awaits"], (each) => [each.owner, each.name, each.awaits]);
}

async function ask(path) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const reply = await fetch(path, { headers, signal: AbortSignal.timeout(10000) });
  if (!reply.ok) throw reply;
  return reply.json();
}

function showLink(text, live) {
  $("link").textContent = text;
  $("link").classList.toggle("live", live);
  document.querySelector("main").classList.toggle("stale", !live);
}

async function poll() {
  if (!paused && !document.hidden) {
    try {
      status = await ask("/status");
      if (status.nowMs - spendingAt > SPENDING_MS) {
        spendingAt = Infinity; // one at a time, and a slow store must not hold up the rest
        ask("/spending").then((points) => (spending = points), () => {}).finally(() => (spendingAt = status.nowMs));
      }
      showLink("Live", true);
      draw();
    } catch (error) {
      const locked = error.status === 401;
      showLink(locked ? "Open the link that the server printed" : "The server does not answer", false);
    }
  }
  setTimeout(poll, POLL_MS);
}

$("span").onchange = draw;
$("pause").onclick = () => {
  paused = !paused;
  $("pause").setAttribute("aria-pressed", paused);
  $("pause").textContent = paused ? "Resume" : "Pause";
  if (paused) $("link").textContent = "Paused";
};
addEventListener("hashchange", takeToken);
takeToken();
poll();
