// The few figures that say how a job is doing.

import { html } from "../dom.js";
import { capitalised, count, duration, heading, measure, number } from "../format.js";
import { mcupsOf, scoresOf } from "./facts.js";

const { dd, div, dt } = html;
const STEP_TITLES = { epoch: "Epochs", unit: "Hidden units", network: "Networks" };

export function tiles(story) {
  const { job, steps } = story;
  if (job.kind === "sweep") return job.result ? ofSweep(job.result) : [];
  if (!steps.length && !job.result) return [];
  const time = tile("Time", duration(job.result?.seconds ?? steps.at(-1).seconds), "of training");
  return [job.result ? finalScore(story) : latestScore(story), size(story), speed(story), time];
}

function tile(title, value, remark) {
  return div({ class: "card tile" }, dt(title), dd(value), dd({ class: "quiet" }, remark));
}

/** The most honest that there is: on test rows, or else held-out ones, or else training rows. */
function finalScore(story) {
  const scores = scoresOf(story);
  const score = scores.find(({ key }) => key === story.outline?.score);
  if (!score) return null;
  const rows = scores.find(({ part, key }) => part === score.part && key === "rows");
  const remark = rows ? `on ${count(rows.value, "row")}` : "on rows held out";
  return tile(capitalised(score.name), score.text, remark);
}

function latestScore(story) {
  const [{ score }, latest] = [story.outline, story.values("validation_score").at(-1)];
  if (latest === undefined)
    return tile("Loss", number(story.steps.at(-1).loss), "on training rows");
  return tile(`Validation ${heading(score)}`, measure(score, latest), "on rows held out");
}

function size({ job: { result }, outline, steps }) {
  if (!outline) return null;
  const final = { epoch: result?.epochs, unit: result?.units }[outline.step];
  const remark = result?.ending ?? `over ${count(outline.rows, "row")}`;
  return tile(STEP_TITLES[outline.step], number(final ?? steps.at(-1)?.epoch), remark);
}

function speed(story) {
  const [images, typical] = [story.job.result?.images_per_second, mcupsOf(story)];
  if (images) return tile("Speed", number(images), "images a second");
  return typical ? tile("MCUPS", number(typical), "million connection updates/s") : null;
}

function ofSweep({ measure: name, trials, rows }) {
  const best = trials.find((each) => each.best);
  const finished = trials.filter((each) => each.status === "finished").length;
  return [
    tile(`Best ${heading(name)}`, measure(name, best?.[name]), `on ${count(rows, "row")} held out`),
    tile("Best trial", number(best?.trial), `trained in ${duration(best?.seconds)}`),
    tile("Trials", number(trials.length), `${number(finished)} finished`),
  ];
}
