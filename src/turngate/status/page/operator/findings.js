// What deserves a look, worst first, with a count of what the server left out.
import { tags } from "../dom.js";
import { badge, card } from "../widgets.js";
import { sentence, timeless } from "./sentences.js";

const { li, p, span, ul } = tags;
const TONES = { stuck: "bad", problem: "warn", note: "plain" };

const listed = (status, level) => status.findings.filter((each) => each.level === level);
const unlisted = (status, level) => status.omitted[`findings.${level}`] ?? 0;
export const countOf = (status, level) => listed(status, level).length + unlisted(status, level);

function entries(status, level) {
  const entry = (key, text) => li({ key: `${level} ${key}` }, badge(TONES[level], level), text);
  const found = listed(status, level).map(({ text }) => entry(timeless(text), span(sentence(text, status))));
  const more = unlisted(status, level);
  if (more) found.push(entry("", span({ class: "soft" }, `And ${more} more, of ${countOf(status, level)} in all.`)));
  return found;
}

export function findings(status) {
  return card({ id: "findings", title: "Worth a look" },
    !countOf(status, "stuck") && p({ class: "calm" }, "Nothing is stuck."),
    ul(Object.keys(TONES).flatMap((level) => entries(status, level))));
}
