// Markdown as elements. Only the library's tokens are used, so HTML stays text and no image loads.
import { tags } from "../dom.js";
import { lexer } from "../vendor/marked.js";
import { boxed, isWebAddress, link, visible } from "./text.js";

const { blockquote, br, code, del, div, em, hr, li, ol, p, span, strong, table, tbody, td, th, thead, tr, ul } = tags;
const MOST_CHARACTERS = 50_000;
const MOST_CELLS = 20_000; // a table fills its short rows up
const MOST_MARKS = 4000; // the time to match these grows with the square of their number
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', "#39": "'", nbsp: "\u00a0" };

const decoded = (text) => text.replace(/&(amp|lt|gt|quot|#39|nbsp);/g, (_, name) => ENTITIES[name]);
const inside = (token) => draw(token.tokens);
const cells = (row, cell) => tr(row.map((each) => cell({ class: each.align ?? "" }, inside(each))));

const DRAWINGS = {
  space: () => null,
  def: () => null,
  br: () => br(),
  hr: () => hr(),
  text: (token) => (token.tokens ? inside(token) : decoded(token.text)),
  escape: (token) => token.text,
  paragraph: (token) => p(inside(token)),
  heading: (token) => tags.h3({ class: `depth-${token.depth}` }, inside(token)),
  blockquote: (token) => blockquote(inside(token)),
  strong: (token) => strong(inside(token)),
  em: (token) => em(inside(token)),
  del: (token) => del(inside(token)),
  codespan: (token) => code(visible(token.text)),
  code: (token) => boxed(token.text),
  checkbox: (token) => (token.checked ? "☑ " : "☐ "),
  list: (token) =>
    (token.ordered ? ol : ul)({ start: token.start || null }, token.items.map((each) => li(inside(each)))),
  link: (token) =>
    isWebAddress(token.href) ? link(token.href, inside(token)) : span({ title: token.href }, inside(token)),
  image: (token) => (isWebAddress(token.href) ? link(token.href, `Image: ${token.text}`) : `Image: ${token.text}`),
  table: (token) => div({ class: "wide", tabIndex: 0 },
    table(thead(cells(token.header, th)), tbody(token.rows.map((row) => cells(row, td))))),
};

const draw = (tokens) => tokens.map((token) => (DRAWINGS[token.type] ?? (() => token.raw))(token));

function isQuickToDraw(text) {
  if (text.length > MOST_CHARACTERS || text.split(/[*_[>~]/).length > MOST_MARKS) return false;
  const lines = text.split(/[\r\n]/);
  return lines.every((line) => (line.split("|").length - 1) * lines.length <= MOST_CELLS);
}

export function markdown(text) {
  try {
    if (isQuickToDraw(text)) return div({ class: "markdown" }, draw(lexer(text)));
  } catch {
    // It is nested too deeply.
  }
  return p({ class: "as-typed" }, text);
}
