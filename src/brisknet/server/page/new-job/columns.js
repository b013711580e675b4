// A table's columns as the server understands them, and what the user makes of each.

import { fill, html } from "../dom.js";
import { count, number } from "../format.js";
import { described, fields } from "../parts/fields.js";
import { badge, listing, remark } from "../parts/pieces.js";
import schemas from "../schemas.js";

const { bdi, div, input, label, option, p, select, span, strong, td, th, tr } = html;
const HEADINGS = [
  "Target",
  "Use",
  "Column",
  "Understood as",
  "Missing",
  "Distinct",
  "Examples",
  "Read as",
];
const CLASS_WEIGHT = described("class_weight", schemas.JobOptions.class_weight, {
  title: "Class weights",
  empty: "balanced, or yes=5",
});
const READINGS = { "": "understood", numeric: "numbers", categorical: "categories" };

/** `earlier` has the choices from another reading of the same file. */
export function columnChooser(preview, earlier) {
  const remarks = preview.remarks.map(remark);
  if (preview.holds !== "table") {
    const none = p(`This file holds ${preview.holds}, so there are no columns to choose.`);
    const weights = fields([CLASS_WEIGHT]);
    return { element: [none, remarks, weights.element], values: weights.values };
  }
  const choices = firstChoices(preview, earlier);
  const [goal, task] = [span(), taskChooser()];
  const rows = preview.columns.map((column) => rowFor(column, choices, update));
  const weights = weightChooser(preview, choices, update);

  function update() {
    const targets = preview.columns.filter(({ name }) => choices.targets.includes(name));
    fill(goal, "Predict ", strong(bdi(choices.targets.join(", "))), " by");
    task.options[0].text = `${targets[0]?.task ?? "what suits it"} (detected)`;
    weights.update((task.value || targets[0]?.task) !== "regression");
    rows.forEach((row) => row.update());
  }

  task.addEventListener("change", update);
  update();
  const table = listing(
    "Columns",
    HEADINGS,
    rows.map((row) => row.element),
    "columns",
  );
  return {
    element: [remarks, table, label({ class: "row" }, goal, task), weights.element],
    values: () => ({ ...optionsFrom(choices, preview, task.value), ...weights.values() }),
    choices,
  };
}

/** Unless the file marks its own targets, the last column is the likeliest. */
function firstChoices({ columns, targets }, earlier) {
  const exists = (name) => columns.some((each) => each.name === name);
  const likeliest = targets.length ? targets : columns.slice(-1).map((each) => each.name);
  return {
    targets: earlier?.targets.every(exists) ? earlier.targets : likeliest,
    weights: earlier?.weights,
    dropped: new Set([...(earlier?.dropped ?? [])].filter(exists)),
    readings: new Map([...(earlier?.readings ?? [])].filter(([name]) => exists(name))),
  };
}

/** How much each class and each row counts. The column of row weights is then no input. */
function weightChooser({ columns }, choices, onChange) {
  const numeric = columns.filter(({ holds }) => holds === "numeric");
  const ofRows = {
    ...described("sample_weight", schemas.JobOptions.sample_weight, {
      title: "Row weights",
      empty: "equal",
    }),
    choices: numeric.map(({ name }) => [name, name]),
  };
  const { element, values } = fields([ofRows, CLASS_WEIGHT], choices.weights);
  const [column, ofClasses] = element.querySelectorAll("select, input");

  function update(hasClasses) {
    for (const each of [...column.options].slice(1)) {
      each.disabled = choices.targets.includes(each.value);
    }
    if (column.selectedOptions[0].disabled) column.value = "";
    if (!hasClasses) ofClasses.value = "";
    ofClasses.disabled = !hasClasses;
    choices.weights = { ...values(), sample_weight: column.value || undefined };
  }

  element.addEventListener("change", onChange);
  return { element, update, values: () => choices.weights };
}

function optionsFrom({ targets, weights, dropped, readings }, preview, task) {
  const others = [...targets, weights.sample_weight];
  const inputs = preview.columns.map(({ name }) => name).filter((name) => !others.includes(name));
  const those = (test) => (inputs.some(test) ? inputs.filter(test) : undefined);
  const readAs = (kind) => those((name) => !dropped.has(name) && readings.get(name) === kind);
  const areTheFilesOwn = JSON.stringify(targets) === JSON.stringify(preview.targets);
  return {
    target: areTheFilesOwn ? undefined : targets,
    drop: those((name) => dropped.has(name)),
    numeric: readAs("numeric"),
    categorical: readAs("categorical"),
    task: task || undefined,
  };
}

function taskChooser() {
  const tasks = schemas.JobOptions.task.anyOf[0].enum.map((each) => (each === "auto" ? "" : each));
  const options = tasks.map((value) => option({ value }, value));
  return select({ name: "task" }, options);
}

function rowFor(column, choices, onChange) {
  const { name } = column;
  const target = input({ type: "radio", name: "target", "aria-label": `Predict ${name}` });
  const use = input({ type: "checkbox", "aria-label": `Use ${name}` });
  const reading = readingChooser(name, choices.readings);
  const element = tr(
    td(target),
    td(use),
    th({ scope: "row" }, bdi(name)),
    factsOf(column),
    td(reading),
  );

  function update() {
    const isTarget = choices.targets.includes(name);
    target.checked = isTarget && choices.targets.length === 1;
    reading.disabled = isTarget || name === choices.weights.sample_weight;
    use.disabled = reading.disabled || (column.holds === "ignored" && !reading.value);
    use.checked = !use.disabled && !choices.dropped.has(name);
    element.className = isTarget ? "chosen" : use.checked ? "" : "unused";
  }

  target.addEventListener("change", () => (choices.targets = [name]));
  use.addEventListener("change", () => choices.dropped[use.checked ? "delete" : "add"](name));
  element.addEventListener("change", onChange);
  return { element, update };
}

function readingChooser(name, readings) {
  const options = Object.entries(READINGS).map(([value, words]) =>
    option({ value, selected: value === readings.get(name) }, words),
  );
  const onchange = ({ target }) => readings.set(name, target.value);
  return select({ "aria-label": `Read ${name} as`, onchange }, options);
}

function factsOf({ holds, note, missing, distinct, examples }) {
  const saysMore = Boolean(note) && note !== count(distinct, "value");
  return [
    td(badge(holds), saysMore && div({ class: "quiet note" }, note)),
    td({ class: missing ? "" : "quiet" }, number(missing)),
    td(number(distinct)),
    td(
      div(
        { class: "examples" },
        examples.map((each) => bdi(each)),
      ),
    ),
  ];
}
