// What can be said of a job in a few words.

import { heading, measure } from "../format.js";
import schemas from "../schemas.js";
import { isOver } from "../server/story.js";

const isFile = (name) => Boolean(schemas.JobOptions[name]?.anyOf[0].pattern);
const SAID_ELSEWHERE = ["model", "target"];
const RECENT_STEPS = 9;

export function modelPhrase({ kind, options }, outline) {
  const model = options.model ?? outline?.model;
  const what = kind === "sweep" ? `${model ?? ""} sweep`.trim() : (model ?? "default model");
  return options.target ? `${what} for ${options.target.join(", ")}` : what;
}

/** The options that it was given, each as a phrase. A file's id would tell nobody anything. */
export function settingsOf({ options }) {
  const given = Object.entries(options).filter(([name]) => !SAID_ELSEWHERE.includes(name));
  return given.map(([name, value]) => {
    if (isFile(name)) return `${heading(name)} file`;
    return value === true ? heading(name) : `${heading(name)} ${[value].flat().join(", ")}`;
  });
}

/** The result as a flat list, with names such as "test accuracy". */
export function scoresOf(story) {
  const { job, outline } = story;
  const { inputs, trials, command, remarks, ...result } = job.result ?? {};
  if (trials) return scoresOfSweep(job.result);
  if (job.result) result.mcups = mcupsOf(story);
  result.validation_score ??= scoreAtKeptSize(story);
  if (outline && Number.isFinite(result.validation_score)) {
    result.validation = { [outline.score]: result.validation_score, ...result.validation };
  }
  const { test, validation, training, validation_score, ...rest } = result;
  return flattened({ test, validation, training, ...rest }, "");
}

/** Unless the result has it, a median: the first step compiles, and short ones are timed roughly. */
export function mcupsOf(story) {
  const speeds = story.values("mcups").slice(isOver(story.job) ? 0 : -RECENT_STEPS);
  return story.job.result?.mcups ?? speeds.sort((one, other) => one - other)[speeds.length >> 1];
}

/** A cascade's result lacks it. The curve may mislead after a second try, or for a forecast. */
function scoreAtKeptSize({ job, steps, hasRegrown }) {
  if (hasRegrown || job.options.lags) return null;
  return steps.find((step) => step.epoch === job.result?.units)?.validation_score;
}

function scoresOfSweep({ measure, trials, rows }) {
  const best = trials.find((each) => each.best);
  return flattened({ validation: { rows, [measure]: best?.[measure] }, trials: trials.length }, "");
}

function flattened(result, part) {
  return Object.entries(result).flatMap(([key, value]) => {
    const name = `${part} ${heading(key)}`.trim();
    if (value?.constructor === Object) return flattened(value, name);
    if (value === null || value === undefined || typeof value === "boolean") return [];
    return [{ name, part, key, value, text: measure(key, value) }];
  });
}
