// What a finished job has to show.

import { html } from "../dom.js";
import { confusionMatrix } from "../figures/confusion.js";
import { forecastPlot } from "../figures/forecast.js";
import { residualPlot } from "../figures/residuals.js";
import { capitalised, count, heading, measure, number } from "../format.js";
import { card, listing } from "../parts/pieces.js";
import { get } from "../server/api.js";
import { patiently } from "../server/patience.js";
import { explanationCards } from "./explanation.js";
import { factsOf, measuresIn, rowsOf, scoresOf } from "./facts.js";

const { bdi, dd, dl, dt, p, td, th, tr } = html;

/** Where the model goes wrong, and what it makes of a table's columns. */
export async function reviewCards(story, signal) {
  const [{ job }, [scores]] = [story, scoresOf(story)];
  const matrix = scores?.confusion && matrixCard(scores.confusion, rowsOf(scores, job));
  if (job.kind === "sweep") return [matrix];
  const review = await patiently(() => get(`/jobs/${job.id}/review`, signal));
  if (review.forecasts) return [forecastCard(review.forecasts, signal)];
  const errors = matrix ?? errorsCard(review, job, signal);
  return [errors, ...(review.explanation ? explanationCards(review.explanation, signal) : [])];
}

function forecastCard(forecasts, signal) {
  const { held_out: isHeldOut, count: all, series } = forecasts;
  const notes = [
    isHeldOut && "of held-out steps, since the future’s inputs are not in the file",
    series.length < all && `the largest ${series.length} of ${number(all)} series`,
  ];
  const note = notes.filter(Boolean).join("; ");
  return card({ title: "Forecast", note, kind: "wide" }, forecastPlot(forecasts, signal));
}

/** There is no such picture for several labels at once. */
function errorsCard(review, job, signal) {
  const rows = rowsOf({ part: review.of, rows: review.rows }, job);
  if (review.matrix) return matrixCard(review, rows); // as the first release stored it
  // That release also stored a forecast's changes in place of its values.
  if (!review.actual?.length || (job.options.lags && !("headline" in job.result))) return null;
  const note = `true minus predicted, on ${rows}`;
  return card({ title: "Residuals", note }, residualPlot(review, signal));
}

const matrixCard = (counts, note) =>
  card({ title: "Confusion matrix", note }, confusionMatrix(counts));

export function scoresCard(story) {
  const blocks = scoresOf(story);
  if (!blocks.length) return null;
  const [{ positive, baseline }] = blocks;
  const facts = story.job.kind === "sweep" ? [] : factsOf(story);
  return card(
    { title: "Scores", note: story.job.kind === "sweep" && "of the best trial" },
    scoresTable(blocks),
    p(
      { class: "quiet" },
      baseline && `The baseline ${guessOf(baseline)}. `,
      positive !== undefined && ["Precision and recall are of finding ", bdi(`“${positive}”`), "."],
    ),
    dl(
      { class: "facts" },
      facts.map(([name, text]) => [dt(name), dd(text)]),
    ),
  );
}

function guessOf({ name, season }) {
  if (!season) return `always predicts the ${name}`;
  return season > 1
    ? `repeats the value of ${count(season, "step")} before`
    : "repeats the latest value";
}

/** The headline, then its baseline, and last and least the scores on the training rows. */
function scoresTable([first, ...others]) {
  const baseline = first.baseline && { ...first.baseline, part: "baseline" };
  const columns = [first, baseline, ...others].filter(Boolean);
  const cell = (scores, name) =>
    td({ class: scores.part === "training" && "quiet" }, measure(name, scores[name]));
  const row = (name) =>
    tr(
      th({ scope: "row" }, capitalised(heading(name))),
      columns.map((each) => cell(each, name)),
    );
  const names = new Set([first, ...others].flatMap(measuresIn));
  const headings = ["Measure", ...columns.map(({ part }) => capitalised(part))];
  return listing("Scores by rows", headings, [...names].map(row), "figures");
}

/** Each score of a cross-validation, with its spread over the folds. */
export function foldsCard({ job: { result } }) {
  if (!result.cv) return null;
  const { folds, order, rows, scores } = result.cv;
  const row = ([name, { mean, std, baseline }]) =>
    tr(
      th({ scope: "row" }, capitalised(heading(name))),
      [mean, std, baseline].map((each) => td(measure(name, each))),
    );
  const headings = ["Measure", "Mean", "Deviation", "Baseline"];
  return card(
    { title: "Cross-validation", note: `${folds} folds ${order}, on ${count(rows, "row")}` },
    listing("Scores over the folds", headings, Object.entries(scores).map(row), "figures"),
  );
}

/** A large series would hide the errors of a small one. */
export function seriesCard(story) {
  const [{ by_series: listed, series } = {}] = scoresOf(story);
  if (!listed?.length) return null;
  const [score, naive] = "mase" in listed[0] ? ["mase", "naive_mase"] : ["rmse", "baseline_rmse"];
  const row = ({ series: name, [score]: ours, [naive]: theirs }) =>
    tr(
      th({ scope: "row" }, bdi(String(name))),
      td({ class: ours >= theirs && "warning" }, number(ours)),
      td(number(theirs)),
    );
  const note =
    listed.length < series ? `the worst ${listed.length} of ${number(series)}` : "the worst first";
  const table = listing(
    "Errors by series",
    ["Series", heading(score), "Baseline"],
    listed.map(row),
    "figures",
  );
  return card({ title: "By series", note }, table);
}
