// Several jobs side by side.

import { html, refiller } from "./dom.js";
import { lossAxis, scoreAxis } from "./figures/axes.js";
import { chart } from "./figures/chart.js";
import { capitalised, heading, measure } from "./format.js";
import {
  factsOf,
  headlineOf,
  measuresIn,
  modelPhrase,
  rowsOf,
  scoresOf,
  settingsOf,
} from "./job/facts.js";
import { notice } from "./parts/notice.js";
import { badge, card, listing, swatch } from "./parts/pieces.js";
import { whenDeleted } from "./server/overview.js";
import { Story } from "./server/story.js";

const { a, bdi, div, h1, header, label, option, p, select, td, th, tr } = html;

/** As many as there are colours that can be told apart. */
export const MOST_COMPARED = 6;
const SECONDS_BETWEEN_LOOKS = 2;
const BEST_OF = {
  accuracy: Math.max,
  auc: Math.max,
  average_precision: Math.max,
  r2: Math.max,
  error: Math.min,
  log_loss: Math.min,
  rmse: Math.min,
  mae: Math.min,
  mase: Math.min,
};
const OF_TRAINING = ["accuracy", "log_loss", "rmse", "r2"];

const CURVES = [
  { name: "validation_score", title: "Score during training", axis: sharedScoreAxis },
  {
    name: "loss",
    title: "Training loss",
    axis: (stories) => lossAxis(stories.flatMap((each) => each.values("loss"))),
  },
];

export function compareView(ids, signal) {
  const stories = ids
    .slice(0, MOST_COMPARED)
    .map((id, place) => Object.assign(new Story(id), { colour: `series-${place + 1}` }));
  const overlays = CURVES.map((curve) => overlay(curve, signal));
  const across = select(
    { onchange: update },
    option({ value: "epoch" }, "steps"),
    option({ value: "seconds" }, "seconds"),
  );
  const [table, caveat, troubles] = [div(), p({ class: "quiet" }), stories.map(() => notice())];
  const [refill, deleted] = [refiller(table), new Set()];

  function update() {
    const known = stories.filter((each) => each.job && !deleted.has(each));
    overlays.forEach((each) => each.update(known, across.value));
    caveat.textContent = areAlike(known)
      ? ""
      : "These jobs were not all scored on the same rows and targets, so none is marked as best.";
    refill(
      known.map(({ job }) => [job.id, job.state]),
      () => sideBySide(known),
    );
  }

  stories.forEach((story, place) => {
    troubles[place].attempt(() => story.follow(SECONDS_BETWEEN_LOOKS, signal, update));
    whenDeleted(story.id, signal, () => {
      troubles[place].show(`There is no job ${story.id}. It may have been deleted.`);
      deleted.add(story);
      update();
    });
  });
  return div(
    { class: "stack" },
    header(
      { class: "job-heading" },
      h1("Compare jobs"),
      label({ class: "row" }, "Curves against", across),
    ),
    troubles.map((each) => each.element),
    div(
      { class: "pair" },
      overlays.map((each) => each.element),
    ),
    card({ title: "Side by side" }, table, caveat),
  );
}

function overlay({ name, title, axis }, signal) {
  const figure = chart(signal);
  const element = card({ title }, figure.element);
  figure.element.classList.add("tall");
  element.hidden = true;

  function update(stories, across) {
    const told = stories.filter((each) => each.values(name).length);
    element.hidden = !told.length;
    if (!told.length) return;
    const tables = told.map(({ steps }) =>
      [across, name].map((key) => steps.map((step) => step[key] ?? null)),
    );
    const series = told.map(({ id, job, outline, colour }) => ({
      label: `#${id} ${job.options.model ?? outline.model}`,
      colour,
    }));
    figure.draw(uPlot.join(tables), {
      x: axisAcross(told, across),
      y: axis(told),
      series,
      isNamed: true,
    });
  }

  return { element, update };
}

const distinct = (values) => [...new Set(values)];

function axisAcross(stories, across) {
  if (across === "seconds") return { title: "seconds" };
  const steps = distinct(stories.map(({ outline }) => outline.step));
  return { title: steps.join(" or "), isWhole: true };
}

function sharedScoreAxis(stories) {
  const names = distinct(stories.map(({ outline }) => outline.score));
  return names.length === 1 ? scoreAxis(names[0]) : { title: "accuracy or R²" };
}

/** Whether all that have scores were scored on the same rows, as far as their results tell. */
function areAlike(stories) {
  const rows = stories
    .filter((each) => scoresOf(each).length)
    .map(({ job }) => job.result.scored_on);
  return rows.length < 2 || (rows.every(Boolean) && distinct(rows).length === 1);
}

function sideBySide(stories) {
  const link = ({ id, colour }) => a({ href: `#/jobs/${id}` }, swatch(colour), `Job ${id}`);
  const row = (title, cell) =>
    tr(
      th({ scope: "row" }, title),
      stories.map((each) => td(cell(each))),
    );
  const facts = new Map(stories.map((each) => [each, new Map(each.job.result && factsOf(each))]));
  const names = distinct([...facts.values()].flatMap((each) => [...each.keys()]));
  const rows = [
    row("Data", ({ job }) => bdi(job.name)),
    row("Model", ({ job, outline }) => bdi(modelPhrase(job, outline))),
    row("Settings", ({ job }) => settingsOf(job).join(" · ") || "the defaults"),
    row("State", ({ job }) => badge(job.state)),
    row("Scored on", (story) =>
      headlineOf(story) ? bdi(rowsOf(headlineOf(story), story.job)) : "–",
    ),
    row("Beats its baseline", (story) => againstBaseline(headlineOf(story) ?? {})),
    ["test", "validation", "training"].map((part) => scoreRows(stories, part)),
    names.map((name) => row(name, (story) => facts.get(story).get(name) ?? "–")),
  ];
  return listing("Scores of each job", ["Job", ...stories.map(link)], rows, "compared");
}

function againstBaseline({ baseline, beats_baseline: beats }) {
  if (!baseline) return "–";
  const name = "accuracy" in baseline ? "accuracy" : "rmse";
  return `${beats ? "yes" : "no"} (${baseline.name}: ${heading(name)} ${measure(name, baseline[name])})`;
}

/** The best on the training rows is only the closest fit, and is never marked. */
function scoreRows(stories, part) {
  const blocks = stories.map((story) => scoresOf(story).find((each) => each.part === part) ?? {});
  const isShown = (name) => name !== "rows" && (part !== "training" || OF_TRAINING.includes(name));
  return distinct(blocks.flatMap(measuresIn))
    .filter(isShown)
    .map((name) => {
      const values = blocks.map((each) => each[name]);
      const known = values.filter(Number.isFinite);
      const isFair = part !== "training" && distinct(known).length > 1 && areAlike(stories);
      const best = isFair ? BEST_OF[name]?.(...known) : undefined;
      const cell = (value) =>
        td({ class: best !== undefined && value === best && "best" }, measure(name, value));
      const title = th({ scope: "row" }, capitalised(`${part} ${heading(name)}`));
      return tr({ class: part === "training" && "quiet" }, title, values.map(cell));
    });
}
