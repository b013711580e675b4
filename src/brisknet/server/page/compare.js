// Several jobs side by side.

import { html, refiller } from "./dom.js";
import { lossAxis, scoreAxis } from "./figures/axes.js";
import { chart } from "./figures/chart.js";
import { capitalised } from "./format.js";
import { modelPhrase, scoresOf, settingsOf } from "./job/facts.js";
import { notice } from "./parts/notice.js";
import { badge, card, listing, swatch } from "./parts/pieces.js";
import { Story } from "./server/story.js";

const { a, bdi, div, h1, header, label, option, p, select, td, th, tr } = html;

/** As many as there are colours that can be told apart. */
export const MOST_COMPARED = 6;
const SECONDS_BETWEEN_LOOKS = 2;
const BEST_OF = {
  accuracy: Math.max,
  r2: Math.max,
  error: Math.min,
  log_loss: Math.min,
  rmse: Math.min,
  mae: Math.min,
};
const PARTS = ["test", "validation", "training", ""];

const CURVES = [
  { name: "validation_score", title: "Validation score", axis: sharedScoreAxis },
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
  const refill = refiller(table);

  function update() {
    const known = stories.filter((each) => each.job);
    overlays.forEach((each) => each.update(known, across.value));
    caveat.textContent = areAlike(known)
      ? ""
      : "These jobs differ in their data or target, so none is marked as best.";
    refill(
      known.map(({ job }) => [job.id, job.state]),
      () => sideBySide(known),
    );
  }

  stories.forEach((story, place) =>
    troubles[place].attempt(() => story.follow(SECONDS_BETWEEN_LOOKS, signal, update)),
  );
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
    figure.draw(uPlot.join(tables), { x: axisAcross(told, across), y: axis(told), series });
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

function areAlike(stories) {
  const problems = stories.map(({ job: { data, options } }) =>
    JSON.stringify([data, options.target]),
  );
  return distinct(problems).length <= 1;
}

function sideBySide(stories) {
  const link = ({ id, colour }) => a({ href: `#/jobs/${id}` }, swatch(colour), `Job ${id}`);
  const row = (title, cell) =>
    tr(
      th({ scope: "row" }, title),
      stories.map((each) => td(cell(each))),
    );
  const rows = [
    row("Data", ({ job }) => bdi(job.name)),
    row("Model", ({ job, outline }) => bdi(modelPhrase(job, outline))),
    row("Settings", ({ job }) => settingsOf(job).join(" · ") || "the defaults"),
    row("State", ({ job }) => badge(job.state)),
    scoreRows(stories),
  ];
  return listing("Scores of each job", ["Job", ...stories.map(link)], rows, "compared");
}

function scoreRows(stories) {
  const scores = stories.map((story) => new Map(scoresOf(story).map((each) => [each.name, each])));
  const kinds = [...new Map(scores.flatMap((each) => [...each])).values()];
  kinds.sort((one, other) => PARTS.indexOf(one.part) - PARTS.indexOf(other.part));
  const sharesTest =
    distinct(stories.map(({ job }) => job.options.test).filter(Boolean)).length <= 1;
  return kinds.map(({ name, part, key }) => {
    const found = scores.map((each) => each.get(name));
    const values = found.filter(Boolean).map(({ value }) => value);
    const isFair = values.length > 1 && areAlike(stories) && (part !== "test" || sharesTest);
    const best = isFair ? BEST_OF[key]?.(...values) : null;
    const cell = (score) =>
      td({ class: score && score.value === best && "best" }, score?.text ?? "–");
    return tr(th({ scope: "row" }, capitalised(name)), found.map(cell));
  });
}
