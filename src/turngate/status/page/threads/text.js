// Shows text that others wrote so that it cannot pass for something else.
import { tags } from "../dom.js";

const { code, div, mark, pre, span } = tags;
// What draws nothing, moves other text, or looks like a space and is none.
const HIDDEN = /((?:(?![ \n\t])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)/u;
const COLOURS = /\x1b\[[0-?]*[ -/]*[@-~]/g;

const codeOf = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
const named = (characters) => mark({ class: "warn" }, [...characters].map(codeOf).join(" "));

export const visible = (text) => String(text).split(HIDDEN).map((part, at) => (at % 2 ? named(part) : part));

/** Every character, in the order in which a program reads them. */
export const exact = (text) => pre({ class: "exact" }, visible(text));

export const boxed = (text) => div({ class: "box" }, exact(text));

/** As `exact`, for a path or a name, in which a line break is hidden too. */
export const exactName = (text) =>
  code({ class: "exact" }, String(text).split(/([\n\t]+)/).map((part, at) => (at % 2 ? named(part) : visible(part))));

/** A command's script, apart from a system shell that runs it. In any doubt, all is the script. */
export function splitCommand(command) {
  const [, shell, quoted, bare] =
    command.match(/^((?:\/usr)?\/bin\/(?:ba|da|z)?sh -l?c) (?:'(.*)'|([\w@%+=:,./-]+))$/s) ?? [];
  const pieces = (quoted ?? bare)?.split(`'"'"'`);
  return pieces?.every((each) => !each.includes("'")) ? { shell, script: pieces.join("'") } : { script: command };
}

export const json = (value) => JSON.stringify(value, null, 2) ?? "";
export const withoutColours = (output) => output.replace(COLOURS, "").replace(/\r\n?/g, "\n");
export const lastPart = (path) => path.split("/").findLast(Boolean) ?? path;
export const linesOf = (text) => (text ? text.replace(/\n$/, "").split("\n") : []);

export const isWebAddress = (address) => /^https?:\/\//i.test(address);

export function link(address, ...content) {
  return tags.a({ href: address, title: address, target: "_blank", rel: "noopener noreferrer" }, ...content);
}

const SIGNS = { add: "+", delete: "-", update: "" };
const VERBS = { add: "Add", delete: "Delete", update: "Edit" };
const LINE_KINDS = { "+": "added", "-": "removed", "@": "hunk" };

/** One file of a patch, with its first `most` lines. */
export function fileChange({ path, kind, diff }, most = Infinity) {
  const lines = linesOf(diff).map((line) => SIGNS[kind.type] + line);
  const count = (sign) => lines.filter((line) => line[0] === sign).length;
  const runs = [];
  for (const line of lines.slice(0, most)) {
    const look = LINE_KINDS[line[0]] ?? "same";
    if (runs.at(-1)?.look === look) runs.at(-1).lines.push(line);
    else runs.push({ look, lines: [line] });
  }
  return div({ class: "box" },
    div({ class: "box-head" },
      span({ class: "soft" }, VERBS[kind.type]),
      span({ class: "grow" }, exactName(path), kind.move_path && [" and move it to ", exactName(kind.move_path)]),
      span({ class: "count good" }, `+${count("+")}`),
      span({ class: "count bad" }, `−${count("-")}`)),
    pre({ class: "exact diff" }, runs.map((run) => span({ class: run.look }, visible(`${run.lines.join("\n")}\n`)))));
}
