// A finished sweep's trials.

import { html } from "../dom.js";
import { scoreAxis } from "../figures/axes.js";
import { chart } from "../figures/chart.js";
import { capitalised, duration, heading, measure, number } from "../format.js";
import { badge, card, listing } from "../parts/pieces.js";

const { code, p, span, td, tr } = html;

export const sweepCards = (result, signal) => [
  trialsCard(result),
  result.best && scoresAgainstTime(result, signal),
];

function trialsCard({ trials, measure: name, command }) {
  const varied = [...new Set(trials.flatMap((each) => Object.keys(each.options)))];
  const names = [...new Set([name, "accuracy", "rmse"])].filter((each) => each in trials[0]);
  const headings = ["trial", ...varied, ...names, "time", "note"].map(heading).map(capitalised);
  const row = (trial) =>
    tr(
      { class: trial.best && "chosen" },
      td(trial.trial),
      varied.map((option) => td(valueText(trial.options[option] ?? "–"))),
      names.map((each) => td(measure(each, trial[each]))),
      td(duration(trial.seconds)),
      td(noteOn(trial)),
    );
  const reasons = trials
    .filter((each) => each.status !== "finished")
    .map(({ trial, status, reason }) =>
      p({ class: "quiet" }, `Trial ${trial} ${status}: ${reason}`),
    );
  const again =
    command &&
    p(
      { class: "quiet" },
      "To train the best: ",
      code(
        { class: "command" },
        command.split(" ").map((word) => [span(word), " "]),
      ),
    );
  return card(
    { title: "Trials" },
    listing("All trials", headings, trials.map(row)),
    reasons,
    again,
  );
}

const valueText = (value) =>
  Number.isSafeInteger(value) || typeof value !== "number" ? String(value) : number(value);

function noteOn({ best, frontier, status }) {
  if (status !== "finished") return badge(status);
  return best ? badge("finished", "best") : frontier && badge("frontier");
}

function scoresAgainstTime({ trials, measure: name }, signal) {
  const scored = trials.filter((each) => Number.isFinite(each[name]));
  scored.sort((one, other) => one.seconds - other.seconds);
  const scores = (isBest) => scored.map((each) => (each.best === isBest ? each[name] : null));
  const figure = chart(signal);
  figure.element.classList.add("tall");
  figure.draw([scored.map((each) => each.seconds), scores(false), scores(true)], {
    x: { title: "seconds" },
    y: scoreAxis(name),
    series: [
      { label: "a trial", colour: "series-1", isDots: true },
      { label: "the best", colour: "series-2", isDots: true },
    ],
  });
  return card({ title: `${capitalised(heading(name))} against time` }, figure.element);
}
