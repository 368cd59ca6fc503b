// Four counts that say at a glance whether anything needs a person. Each includes what is not listed.
import { tags } from "../dom.js";
import { countOf } from "./findings.js";

const { dd, div, dl, dt } = tags;

function tile(title, count, tone, isPartial = false) {
  return div({ class: `card tile ${count ? `lit ${tone}` : "plain"}` },
    dt(title), dd(isPartial && "at least ", count.toLocaleString("en")));
}

export function summary(status) {
  return dl({ id: "summary", key: "summary" },
    tile("Stuck", countOf(status, "stuck"), "bad"),
    tile("Problems", countOf(status, "problem"), "warn"),
    tile("Waiting for a person", status.turns.waiting, "warn", status.unavailable.includes("waitingInStore")),
    tile("Turns running", status.turns.running, "busy"));
}
