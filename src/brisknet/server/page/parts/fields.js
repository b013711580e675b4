// Forms made from the schemas of the server's options. What is left empty keeps its default.

import { html } from "../dom.js";
import { capitalised, heading } from "../format.js";

const { datalist, div, input, label, option, p, select } = html;
const INPUT_TYPES = { integer: "number", number: "number", boolean: "checkbox" };
let lists = 0;

/**
 * Describes an option's control by its schema: its type, range, choices, default and help.
 * `wording` may give its `title`, words for its `choices`, and what to show while it is `empty`.
 */
export function described(name, schema, wording = {}, { model = "", holds } = {}) {
  const { type, minimum, maximum, enum: allowed } = schema.anyOf[0];
  const own = (key) => schema[key]?.[model] ?? schema[key]?.[""];
  const usual = (holds === "sequences" ? own("x-window-defaults") : null) ?? own("x-defaults");
  const choices = own("x-choices")?.filter((each) => allowed?.includes(each) ?? true);
  const words = (value) => wording.choices?.[value] ?? (value === "auto" ? "automatic" : value);
  const isKnown = String(usual ?? "") !== "";
  const empty = isKnown ? words(String(usual)) : (wording.empty ?? schema["x-shown-default"]);
  return {
    name,
    title: wording.title ?? capitalised(heading(name)),
    help: schema.description,
    takesOthers: type === "array",
    choices: choices?.filter((each) => !isKnown || each !== usual).map((it) => [it, words(it)]),
    attributes: {
      type: INPUT_TYPES[type] ?? "text",
      placeholder: empty,
      min: minimum,
      max: maximum,
      step: type === "number" && "any",
    },
  };
}

/** Lays out the controls. The help of the one that was last in focus stands beneath them. */
export function fields(given) {
  const isSwitch = (each) => each.attributes.type === "checkbox";
  const descriptions = given.toSorted((one, other) => isSwitch(one) - isSwitch(other));
  const help = p({ class: "quiet help", hidden: true });
  const controls = descriptions.map(controlFor);
  const labels = descriptions.map((each, place) => {
    const onfocusin = () => Object.assign(help, { textContent: each.help, hidden: false });
    const kind = isSwitch(each) ? "check" : "field";
    return label({ class: kind, onfocusin }, each.title, controls[place]);
  });
  const entries = () => controls.map(([each]) => [each.name, valueOf(each)]);

  function set(name, value) {
    const [control] = controls.find(([each]) => each.name === name);
    if (control.type === "checkbox") control.checked = Boolean(value);
    else control.value = value ?? "";
  }

  return {
    element: div({ class: "fields" }, labels, help),
    set,
    values: () => Object.fromEntries(entries().filter(([, value]) => value !== "")),
  };
}

/** Gives the control, and then any list of suggestions for it. */
function controlFor({ name, help, takesOthers, choices, attributes }) {
  const common = { name, "aria-description": help };
  const options = choices?.map(([value, words]) => option({ value }, words));
  if (options && !takesOthers) {
    return [select(common, option({ value: "" }, attributes.placeholder ?? "default"), options)];
  }
  const list = options && datalist({ id: `list-${++lists}` }, options);
  return [input({ ...common, ...attributes, list: list?.id }), list];
}

function valueOf(control) {
  if (control.type === "checkbox") return control.checked || "";
  if (control.type === "number" && control.value) return control.valueAsNumber;
  return control.value.trim();
}
