// The choice of a model and its settings. The server's schemas say which there are, and what
// values they take; this file only has words for them, and says which come first.

import { fill, html } from "../dom.js";
import { described, fields } from "../parts/fields.js";
import schemas from "../schemas.js";
import { areSeries } from "./columns.js";

const { details, div, input, label, span, strong, summary } = html;
const OPTIONS = schemas.JobOptions;

const FOR_IMAGES = ["epochs", "image_size", "learning_rate", "validation", "flip"];
const FOR_SIGNALS = ["epochs", "window", "learning_rate", "validation", "shift", "noise"];
const MODELS = {
  tabular: {
    title: "Tabular",
    about: "Averages a few networks that suit the table. Start here.",
    first: ["preset", "time_limit", "members", "epochs", "validation"],
  },
  mlp: {
    title: "MLP",
    about: "One plain network, with the layers that you give it.",
    first: ["hidden", "epochs", "learning_rate", "validation", "activation", "solver"],
  },
  cascade: {
    title: "Cascade",
    about: "Finds its own size, by adding one unit at a time.",
    first: ["max_units", "pool_size", "algorithm", "validation", "siblings"],
  },
  forecaster: {
    title: "Forecaster",
    about: "Gives the next steps of each series, with intervals.",
    first: ["horizon", "group", "time", "known", "levels"],
  },
  lenet5: { title: "LeNet-5", about: "Small and quick. Start here.", first: FOR_IMAGES },
  small_vgg: { title: "Small VGG", about: "Deeper, for photographs.", first: FOR_IMAGES },
  vgg16: { title: "VGG-16", about: "The largest, and by far the slowest.", first: FOR_IMAGES },
  resnet8: { title: "ResNet-8", about: "Deep, yet fits a microcontroller.", first: FOR_IMAGES },
  conv1d: { title: "Conv1D", about: "For whole series and sensors.", first: FOR_SIGNALS },
  dscnn: { title: "DS-CNN", about: "For sound. It fits a microcontroller.", first: FOR_SIGNALS },
};
const WORDING = {
  preset: { choices: { fast: "Fast", best: "Best, and slower" } },
  time_limit: { title: "Seconds to spend" },
  members: { title: "Networks" },
  max_size: { title: "Largest size, in kB" },
  cv: { title: "Folds of cross-validation" },
  validation: { title: "Share for early stopping" },
  hidden: { title: "Hidden layers" },
  max_units: { title: "Most units" },
  pool_size: { title: "Candidates for each" },
  algorithm: { choices: { cascade2: "Cascade 2", cascor: "Cascade-correlation" } },
  siblings: { title: "Grow a shallower cascade" },
  image_size: { title: "Resize to" },
  flip: { title: "Mirror half of the images" },
  shift: { title: "Random shifts" },
  noise: { title: "Random noise" },
  pad: { title: "Repeat the edge frames" },
  horizon: { title: "Steps to forecast", empty: "a season" },
  group: { title: "Columns that name the series", empty: "unique_id, if any" },
  time: { title: "Column of the time" },
  known: { title: "Columns known ahead", empty: "none" },
  levels: { title: "Intervals, in percent" },
  lags: { title: "Steps to look back", empty: "automatic" },
  seed: { empty: "random" },
  threads: { empty: "the worker’s" },
  workers: { empty: "all, with a plan" },
  parallel: {
    title: "Plan for several workers",
    empty: "None: one worker",
    choices: {
      auto: "Let the planner pick",
      ensemble: "Ensemble: average networks",
      trials: "Trials: keep the best",
      chips: "Chips: share out one network",
    },
  },
};
const OF_ANY_MODEL = ["parallel", "workers", "seed", "threads"];

const has = (model, name) => model in OPTIONS[name]["x-defaults"];
const sectionOf = (name) => OPTIONS[name]["x-section"];

function form(names, context) {
  const schemaOf = (name) => OPTIONS[name] ?? schemas.JobRequest[name];
  return fields(names.map((name) => described(name, schemaOf(name), WORDING[name], context)));
}

/** The first is the one to start with. */
function modelsFor(holds) {
  const all = OPTIONS.model.anyOf[0].enum;
  const fitting = all.filter((model) => has(model, holds === "images" ? "image_size" : "window"));
  if (holds === "table") return [...fitting.filter((model) => model !== "dscnn"), "forecaster"];
  return holds === "sequences" ? fitting.filter((model) => model !== "tabular") : fitting;
}

/** The settings that people most often change stand first, and the others are folded away. */
function settingsOf(model, holds) {
  const { first = [] } = MODELS[model] ?? {};
  const forecasts = model === "forecaster";
  const unsuitable = [!forecasts && sectionOf("lags"), holds === "table" && sectionOf("window")];
  const others = Object.keys(OPTIONS)
    .filter((name) => has(model, name) && !unsuitable.includes(sectionOf(name)))
    .filter((name) => !["model", ...first, ...OF_ANY_MODEL].includes(name));
  if (holds === "table" && !forecasts) others.push("cv");
  const [main, rest] = [first, others].map((names) => form(names, { model, holds }));
  return {
    element: [main.element, details(summary("More settings"), rest.element)],
    values: () => ({ ...main.values(), ...rest.values() }),
  };
}

export function modelChooser({ holds, columns = [] }) {
  const models = modelsFor(holds).map((name) => ({
    name,
    title: name,
    ...MODELS[name],
    form: settingsOf(name, holds),
  }));
  const [settings, shared] = [div({ class: "stack" }), form(OF_ANY_MODEL)];
  let chosen;

  function choose(model) {
    chosen = model;
    fill(settings, model.form.element);
  }

  function tile(model) {
    const radio = input({ type: "radio", name: "model", checked: model === chosen });
    radio.addEventListener("change", () => choose(model));
    return label(
      { class: "model" },
      radio,
      strong(model.title),
      span({ class: "quiet" }, model.about),
    );
  }

  choose(areSeries(columns.map(({ name }) => name)) ? models.at(-1) : models[0]);
  const tiles = div(
    { class: "models", role: "radiogroup", "aria-label": "Model" },
    models.map(tile),
  );
  return {
    element: [tiles, settings, details(summary("Workers and seed"), shared.element)],
    values: () => ({ model: chosen.name, ...chosen.form.values(), ...shared.values() }),
  };
}
