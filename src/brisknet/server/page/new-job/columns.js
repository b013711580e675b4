// A table's columns: what each holds, what the job takes it for, and what the user makes of it.

import { fill, html, refiller } from "../dom.js";
import { count, number } from "../format.js";
import { described, fields } from "../parts/fields.js";
import { badge, listing } from "../parts/pieces.js";
import schemas from "../schemas.js";

const { bdi, div, input, label, option, p, select, span, strong, td, th, tr } = html;
const HEADINGS = [
  "Target",
  "Use",
  "Column",
  "Understood as",
  "Read as",
  "Missing",
  "Distinct",
  "Examples",
];
const field = (name, title, empty) => described(name, schemas.JobOptions[name], { title, empty });
const CLASS_WEIGHT = field("class_weight", "Class weights", "balanced or yes=5");
const OF_SEQUENCES = [
  field("target", "Target", "a column of the labels"),
  field("group", "Hold out together", "a column of the labels"),
  field("task", "Task"),
];

/** Tells whether a table's columns have the usual names of a long table of series. */
export const areSeries = (names) => ["unique_id", "ds", "y"].every((it) => names.includes(it));

const READINGS = { "": "understood", numeric: "numbers", categorical: "categories" };

/** For images and sequences, which have no columns. It is used like a `columnChooser`. */
export function labelChooser(holds) {
  const { element, values } = fields([
    ...(holds === "sequences" ? OF_SEQUENCES : []),
    CLASS_WEIGHT,
  ]);
  const log = div({ class: "stack tight" });
  const show = () => fill(log);
  const explain = (preview) =>
    fill(
      log,
      preview?.log.map((line) => p(line)),
    );
  return { element: div({ class: "stack" }, log, element), show, explain, values };
}

/** Choices go by the columns' names, so they outlast any reading of the file. */
export function columnChooser() {
  const choices = { target: null, dropped: new Set(), readings: new Map() };
  const [table, counted, goal, task] = [div(), p({ class: "quiet" }), span(), taskChooser()];
  const weights = weightChooser();
  const parts = [table, counted, label({ class: "row" }, goal, task), weights.element];
  const element = div({ class: "stack", onchange: update }, parts);
  let [names, marked, rows] = [[], [], []];

  /** Unless the file marks its own targets, the last column is the likeliest. */
  function targets() {
    if (names.includes(choices.target)) return [choices.target];
    if (areSeries(names)) return ["y"];
    return marked.length ? marked : names.slice(-1);
  }

  function show({ columns, targets: own, rows: all, rows_counted: some }) {
    [names, marked] = [columns.map(({ name }) => name), own];
    rows = columns.map((column) => rowFor(column, choices));
    fill(
      table,
      listing(
        "Columns",
        HEADINGS,
        rows.map((row) => row.element),
        "columns",
      ),
    );
    fill(counted, some < all && `Missing and Distinct count the first ${count(some, "row")}.`);
    update();
  }

  function update() {
    const chosen = targets();
    fill(goal, "Predict ", strong(bdi(chosen.join(", "))), " by");
    rows.forEach((row) => row.update(chosen, rowWeights()));
  }

  function rowWeights() {
    const name = weights.values().sample_weight;
    return names.includes(name) && !targets().includes(name) ? name : undefined;
  }

  /** Shows a job's preview, if there is one. `asked` has that job's options. */
  function explain(preview, asked) {
    const meanings = new Map(preview?.columns.map((each) => [each.name, each]));
    const dropped = new Set(asked.drop);
    rows.forEach((row) => row.explain(meanings.get(row.name), dropped.has(row.name)));
    const detected = !asked.task && preview?.task;
    task.options[0].text = detected ? `${detected} (detected)` : "what suits it";
    if (preview?.task) weights.explain(preview, rowWeights());
    update();
  }

  function values() {
    const { dropped, readings } = choices;
    const others = [...targets(), rowWeights()];
    const inputs = names.filter((name) => !others.includes(name));
    const those = (test) => (inputs.some(test) ? inputs.filter(test) : undefined);
    const readAs = (kind) => those((name) => !dropped.has(name) && readings.get(name) === kind);
    return {
      target: JSON.stringify(targets()) === JSON.stringify(marked) ? undefined : targets(),
      drop: those((name) => dropped.has(name)),
      numeric: readAs("numeric"),
      categorical: readAs("categorical"),
      task: task.value || undefined,
      ...weights.values(),
      sample_weight: rowWeights(),
    };
  }

  return { element, show, explain, values };
}

/** How much each class and each row counts. The column of row weights is then no input. */
function weightChooser() {
  const ofRows = { ...field("sample_weight", "Row weights", "equal"), choices: [] };
  const { element, values } = fields([ofRows, CLASS_WEIGHT]);
  const [column, ofClasses] = element.querySelectorAll("select, input");
  const [equal, refill] = [column.firstChild, refiller(column)];

  function explain({ task, columns }, chosen) {
    const isOffered = ({ name, holds }) =>
      holds === "numeric" || [chosen, column.value].includes(name);
    const [names, value] = [columns.filter(isOffered).map(({ name }) => name), column.value];
    refill(names, () => [equal, names.map((name) => option({ value: name }, name))]);
    column.value = names.includes(value) ? value : "";
    ofClasses.disabled = task === "regression" && !ofClasses.value;
  }

  return { element, explain, values };
}

function taskChooser() {
  const tasks = schemas.JobOptions.task.anyOf[0].enum.filter((each) => each !== "auto");
  const options = tasks.map((value) => option({ value }, value));
  return select({ name: "task" }, option({ value: "" }, "what suits it"), options);
}

function rowFor(column, choices) {
  const { name } = column;
  const target = input({ type: "radio", name: "predicted", "aria-label": `Predict ${name}` });
  const use = input({ type: "checkbox", "aria-label": `Use ${name}` });
  const [reading, understood] = [readingChooser(name, choices.readings), td()];
  const refill = refiller(understood);
  const element = tr(
    td(target),
    td(use),
    th({ scope: "row" }, bdi(name)),
    understood,
    td(reading),
    factsOf(column),
  );
  let [meaning, isIgnored] = [undefined, false];

  function explain(found, wasDropped) {
    [meaning, isIgnored] = [found, found?.holds === "ignored" && !wasDropped];
  }

  function update(targets, rowWeights) {
    const isTarget = targets.includes(name);
    const role = isTarget ? "target" : name === rowWeights ? "row weights" : null;
    target.checked = isTarget && targets.length === 1;
    reading.disabled = Boolean(role);
    use.disabled = reading.disabled || (isIgnored && !choices.dropped.has(name));
    use.checked = !use.disabled && !choices.dropped.has(name);
    element.className = isTarget ? "chosen" : use.checked ? "" : "unused";
    refill([role, meaning], () => (role ? badge(role) : meaningOf(meaning, column)));
  }

  target.addEventListener("change", () => (choices.target = name));
  use.addEventListener("change", () => choices.dropped[use.checked ? "delete" : "add"](name));
  return { name, element, explain, update };
}

function readingChooser(name, readings) {
  const options = Object.entries(READINGS).map(([value, words]) =>
    option({ value, selected: value === readings.get(name) }, words),
  );
  const onchange = ({ target }) => readings.set(name, target.value);
  return select({ "aria-label": `Read ${name} as`, onchange }, options);
}

function meaningOf(meaning, { distinct, missing }) {
  if (!meaning) return span({ class: "quiet" }, "–");
  const repeats = ["", count(distinct, "value"), `${number(missing)} missing`];
  const note = !repeats.includes(meaning.note) && div({ class: "quiet note" }, meaning.note);
  return [badge(meaning.holds), note];
}

function factsOf({ missing, distinct, examples }) {
  return [
    td({ class: missing ? "" : "quiet", "data-unit": "missing" }, number(missing)),
    td({ "data-unit": "distinct" }, number(distinct)),
    td(
      div(
        { class: "examples" },
        examples.map((each) => bdi({ title: each }, each)),
      ),
    ),
  ];
}
