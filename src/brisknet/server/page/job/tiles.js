// The few figures that say how a job is doing.

import { html } from "../dom.js";
import { capitalised, count, duration, heading, measure, number } from "../format.js";
import { mcupsOf, rowsOf, scoresOf } from "./facts.js";

const { bdi, dd, div, dt } = html;
const STEP_TITLES = { epoch: "Epochs", unit: "Hidden units", network: "Networks" };

export function tiles(story) {
  const { job, steps } = story;
  if (job.kind === "sweep") return job.result ? ofSweep(story) : [];
  if (!steps.length && !job.result) return [];
  return [
    job.result ? finalScores(story) : latestScore(story),
    size(story),
    speed(story),
    time(story),
  ];
}

function tile(title, value, ...remarks) {
  const lines = remarks.filter(Boolean).map((each) => dd({ class: "quiet" }, each));
  return div({ class: "card tile" }, dt(title), dd(value), lines);
}

/** The score that matters, beside its baseline's, and then another that the first can hide. */
function finalScores(story) {
  const [scores] = scoresOf(story);
  if (!scores) return null;
  // A series' level explains nearly all of its variance, so a forecast's R² is high however poor.
  const wanted = ["mase", "smape", "accuracy", "auc", "rmse", "r2"];
  if (story.job.options.lags) wanted.pop();
  const [first, second] = wanted.filter((it) => it in scores).map((it) => scoreTile(scores, it));
  const warning = warningOn(scores);
  first?.append(dd({ class: "quiet" }, bdi(`on ${rowsOf(scores, story.job)}`)));
  if (warning) first?.append(dd({ class: "warning" }, warning));
  return [first, second];
}

function scoreTile({ part, baseline, ...scores }, name) {
  const beside = name in (baseline ?? {}) && `${baseline.name}: ${measure(name, baseline[name])}`;
  return tile(capitalised(`${part} ${heading(name)}`), measure(name, scores[name]), beside);
}

function warningOn({ part, beats_baseline: beats, naive_rmse: naive, baseline, ...scores }) {
  const { accuracy, error, rmse } = scores;
  if (part === "training") return "Nothing was held out, so this may flatter";
  if (beats === false && 2 * error < baseline.error) return "Too few rows to rule out chance";
  if (beats === false || (beats === undefined && rmse >= naive))
    return "Does not beat its baseline";
  const isPlain = !("threshold" in scores); // a threshold gives up accuracy on purpose
  return isPlain && accuracy <= baseline?.accuracy && "No higher than its baseline’s";
}

function latestScore(story) {
  const [{ score, step }, latest] = [story.outline, story.values("validation_score").at(-1)];
  if (latest === undefined)
    return tile("Loss", number(story.steps.at(-1).loss), "on training rows");
  return tile(
    capitalised(`${heading(score)} during training`),
    measure(score, latest),
    `after the latest ${step}`,
  );
}

function time({ seconds, attempts, wasResumed }) {
  const over = attempts.length > 1 ? `, in ${count(attempts.length, "attempt")}` : "";
  return tile(
    "Time",
    duration(seconds),
    `of training${wasResumed ? " since it was resumed" : ""}${over}`,
  );
}

function size({ job: { result }, outline, steps }) {
  if (!outline) return null;
  const final = { epoch: result?.epochs, unit: result?.units }[outline.step];
  const remark = result?.ending ?? `over ${count(outline.rows, "row")}`;
  return tile(STEP_TITLES[outline.step], number(final ?? steps.at(-1)?.epoch), remark);
}

function speed(story) {
  for (const samples of ["images", "windows"]) {
    const speed = story.job.result?.[`${samples}_per_second`];
    if (speed) return tile("Speed", number(speed), `${samples} a second`);
  }
  const typical = mcupsOf(story);
  return typical ? tile("MCUPS", number(typical), "million connection updates/s") : null;
}

function ofSweep(story) {
  const { measure: name, trials } = story.job.result;
  const best = trials.find((each) => each.best);
  const finished = trials.filter((each) => each.status === "finished").length;
  const ranking = `by ${heading(name)}, trained in ${duration(best?.seconds)}`;
  return [
    best && [finalScores(story), tile("Best trial", number(best.trial), ranking)],
    tile("Trials", number(trials.length), `${number(finished)} finished`),
  ];
}
