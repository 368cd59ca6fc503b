// The fields of a model's questions and of an MCP server's form. `values` is keyed by position.
import { action, tags } from "../dom.js";
import { bound, field } from "./controls.js";
import { visible } from "./text.js";

const { fieldset, input, label, legend, option, select, span } = tags;
const INPUT_TYPES = { email: "email", uri: "url", date: "date" };

function tick(props, name, hint) {
  return label({ class: "tick" }, input(props), span(visible(name), hint && span({ class: "hint" }, visible(hint))));
}

export function userFields(questions, values) {
  return questions.map(({ question, options, isOther }, at) => {
    const typed = `${at} typed`;
    const pick = (name) => action(() => Object.assign(values, { [at]: name, [typed]: "" }));
    const isPicked = (name) => values[at] === name && !values[typed];
    return fieldset(
      legend(visible(question)),
      options?.map((each) =>
        tick({ type: "radio", name: `q${at}`, checked: isPicked(each.label), onChange: pick(each.label) },
          each.label, each.description)),
      (isOther || !options?.length) && field(options?.length ? "Or in your own words" : "Your answer",
        input({ type: "text", required: values[at] === undefined, ...bound(values, typed) })));
  });
}

export function userAnswers(questions, values) {
  const answer = ({ id }, at) => [id, { answers: [values[`${at} typed`] || values[at]].filter(Boolean) }];
  return Object.fromEntries(questions.map(answer));
}

/** The value and the name of each choice, in any of the forms that MCP has for them. */
function choicesOf(schema) {
  return (schema.oneOf ?? schema.anyOf)?.map((each) => [each.const, each.title ?? each.const])
    ?? schema.enum?.map((value, at) => [value, schema.enumNames?.[at] ?? value]);
}

const isNumber = ({ type }) => type === "number" || type === "integer";

export function elicitationFields({ properties = {}, required }, values) {
  return Object.entries(properties).map(([key, schema], at) => {
    const name = schema.title ?? key;
    const set = (read) => action(({ target }) => (values[at] = read(target)));
    values[at] ??= schema.default ?? { boolean: false, array: [] }[schema.type] ?? "";
    if (schema.type === "boolean") {
      return tick({ type: "checkbox", checked: values[at], onChange: set((box) => box.checked) },
        name, schema.description);
    }
    if (schema.type === "array") {
      const toggle = (value) =>
        set((box) => (box.checked ? [...values[at], value] : values[at].filter((each) => each !== value)));
      return fieldset(legend(visible(name)), choicesOf(schema.items ?? {})?.map(([value, title]) =>
        tick({ type: "checkbox", checked: values[at].includes(value), onChange: toggle(value) }, title)));
    }
    const props = { required: !!required?.includes(key), ...bound(values, at) };
    const choices = choicesOf(schema);
    const limits = isNumber(schema)
      ? { type: "number", min: schema.minimum, max: schema.maximum, step: schema.type === "integer" ? 1 : "any" }
      : { type: INPUT_TYPES[schema.format] ?? "text", minlength: schema.minLength, maxlength: schema.maxLength };
    const control = choices
      ? select(props, option({ value: "" }, "Choose…"), choices.map(([value, title]) => option({ value }, title)))
      : input({ ...props, ...limits });
    return field(visible(name), control, schema.description && visible(schema.description));
  });
}

export function elicitedContent({ properties = {} }, values) {
  const given = Object.entries(properties).flatMap(([key, schema], at) =>
    (values[at] === "" ? [] : [[key, isNumber(schema) ? Number(values[at]) : values[at]]]));
  return Object.fromEntries(given);
}
