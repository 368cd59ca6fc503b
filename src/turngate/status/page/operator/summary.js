// Four counts that say at a glance whether anything needs a person. Each includes what is not listed.
import { tags } from "../dom.js";
import { countOf } from "./findings.js";

const { dd, div, dl, dt } = tags;

function tile(title, count, tone) {
  return div({ class: `card tile ${count ? `lit ${tone}` : "plain"}` }, dt(title), dd(count.toLocaleString("en")));
}

export function summary(status) {
  return dl({ id: "summary", key: "summary" },
    tile("Stuck", countOf(status, "stuck"), "bad"),
    tile("Problems", countOf(status, "problem"), "warn"),
    tile("Waiting for a person", status.turns.waiting, "warn"),
    tile("Turns running", status.turns.running, "busy"));
}
