// What the last hour has cost, and all that the figure lacks.
import { tags } from "../dom.js";
import { clock, counted, dollars } from "../format.js";
import { badge, card, note } from "../widgets.js";
import { feed } from "./feed.js";
import { sentence } from "./sentences.js";

const { div, p, path, span, svg } = tags;
const OLD_MS = 10_000;
const SPANS_MS = [1, 2, 5, 10, 20, 30, 60].map((minutes) => minutes * 60_000);

function gapsIn(costs) {
  return [
    [costs.unpricedRequests, "with no price"],
    [costs.awaitedRequests, "that the backend has yet to price"],
    [costs.cutRequests, "cut short with no usage"],
    [costs.unsaved + costs.dropped, "not saved"],
  ].filter(([count]) => count).map(([count, why]) => `${counted(count, "request")} ${why}`);
}

function chart({ points, nowMs }) {
  const total = points.reduce((sum, [, usd]) => sum + usd, 0);
  const spanMs = SPANS_MS.find((each) => each > nowMs - points[0][0]) ?? SPANS_MS.at(-1);
  let sum = 0;
  let edge = "M0 100";
  for (const [at, usd] of points) {
    sum += usd;
    edge += `H${Math.max(0, Math.min(100, 100 - ((nowMs - at) / spanMs) * 100))}V${100 - (sum / total) * 96}`;
  }
  const label = `The sum rises to ${dollars(total)}, from ${clock(points[0][0])} on.`;
  return [
    svg({ viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
      path({ class: "area", d: `${edge}H100V100Z` }),
      path({ class: "edge", d: `${edge}H100` })),
    div({ class: "axis" }, span(clock(nowMs - spanMs)), span(clock(nowMs))),
  ];
}

function figure(spending) {
  const { costs, points } = spending;
  const gaps = costs ? gapsIn(costs) : [];
  if (!costs?.requests && !gaps.length) return p({ class: "soft" }, "No model request in the last hour.");
  const usd = Number(costs.knownUsd);
  const amount = !gaps.length ? dollars(usd) : usd ? [span("at least "), dollars(usd)] : "Unknown";
  return [
    div({ class: "amount" },
      p({ id: "spent" }, amount),
      span({ class: "soft" }, counted(costs.requests, "model request"))),
    points.length > 0 && chart(spending),
    gaps.length > 0 && note(`It lacks ${gaps.join(", and ")}.`),
    costs.pending > 0 && note(`The backend's price may still change ${counted(costs.pending, "turn")}.`),
    costs.pricesUnreadable && note("The configuration does not load, so only stored and list prices count."),
  ];
}

export function cost(status) {
  const { spending, spendingProblem } = feed;
  const behindMs = spending ? status.nowMs - spending.nowMs : 0;
  const isOld = spending && (spendingProblem || behindMs > OLD_MS);
  const isIncomplete = spending?.costs && gapsIn(spending.costs).length > 0;
  const aside = [isIncomplete && badge("warn", "incomplete"), isOld && badge("warn", `as of ${clock(spending.nowMs)}`)];
  return card({ id: "cost", title: "Cost of the last hour", aside },
    spendingProblem && p({ class: "unreadable" }, sentence(`It cannot be read: ${spendingProblem}.`, status)),
    spending ? figure(spending) : !spendingProblem && p({ class: "soft" }, "Reading the store…"));
}
