// What can be said of a job in a few words.

import { capitalised, count, duration, heading, measure } from "../format.js";
import schemas from "../schemas.js";
import { isOver } from "../server/story.js";

const isFile = (name) => Boolean(schemas.JobOptions[name]?.anyOf[0].pattern);
const SAID_ELSEWHERE = ["model", "target"];
const PARTS = ["test", "validation", "cross-validation", "training"];
const NO_FACTS = ["headline", "scored_on", "validation_score"];
const RECENT_STEPS = 9;

export function modelPhrase({ kind, options }, outline) {
  const model = options.model ?? outline?.model;
  const what = kind === "sweep" ? `${model ?? ""} sweep`.trim() : (model ?? "default model");
  return options.target ? `${what} for ${options.target.join(", ")}` : what;
}

/** The options that it was given, each as a phrase. A file's id would tell nobody anything. */
export function settingsOf({ options, test_name: testName }) {
  const given = Object.entries(options).filter(([name]) => !SAID_ELSEWHERE.includes(name));
  return given.map(([name, value]) => {
    if (name === "test" && testName) return `tested on ${testName}`;
    if (isFile(name)) return `${heading(name)} file`;
    return value === true ? heading(name) : `${heading(name)} ${[value].flat().join(", ")}`;
  });
}

/** The job's blocks of scores, each with its `part`. The most telling comes first. */
export function scoresOf({ job, outline }) {
  if (!job.result) return [];
  const blocks = "headline" in job.result ? job.result : withoutAHeadline(job, outline);
  const all = { ...blocks, "cross-validation": blocks.cv && meansOf(blocks.cv) };
  return PARTS.filter((part) => all[part]).map((part) => ({ ...all[part], part }));
}

function meansOf({ rows, scores }) {
  return { rows, ...Object.fromEntries(Object.entries(scores).map(([it, own]) => [it, own.mean])) };
}

/** The scores on rows that the model did not learn from, if there are any. */
export const headlineOf = (story) => scoresOf(story).find(({ part }) => part !== "training");

/** A job that the first release stored has only one figure for its held-out rows. */
function withoutAHeadline({ options, result }, outline) {
  const { trials, rows, measure: name, validation_score: score } = result;
  const best = trials?.find((each) => each.best);
  if (best) return { [options.test ? "test" : "validation"]: { rows, [name]: best[name] } };
  if (!outline || !Number.isFinite(score)) return result;
  return { ...result, validation: { [outline.score]: score } };
}

/** Says which rows a block of scores is of. */
export function rowsOf({ part, rows }, { options, test_name: testName }) {
  const some = (kind) => (rows ? count(rows, kind) : `${kind}s`);
  if (part === "training") return some("training row");
  if (part.endsWith("validation")) return some("held-out row");
  return `${some("row")} of ${testName ?? (options.test ? "the test file" : "its test part")}`;
}

/** The names of a block's numbers. */
export const measuresIn = (scores) =>
  Object.keys(scores).filter((it) => Number.isFinite(scores[it]) || scores[it] === null);

/** What the result says besides its scores, as pairs of a name and a text. */
export function factsOf(story) {
  const { result } = story.job;
  const own = result.trials
    ? { trials: result.trials.length }
    : { ...result, mcups: mcupsOf(story), seconds: null, time: duration(story.seconds) };
  const isFact = ([key, value]) =>
    ["number", "string"].includes(typeof value) && !NO_FACTS.includes(key);
  return Object.entries(own)
    .filter(isFact)
    .map(([key, value]) => [capitalised(heading(key)), measure(key, value)]);
}

/** Unless the result has it, a median: the first step compiles, and short ones are timed roughly. */
export function mcupsOf(story) {
  const speeds = story.values("mcups").slice(isOver(story.job) ? 0 : -RECENT_STEPS);
  return story.job.result?.mcups ?? speeds.sort((one, other) => one - other)[speeds.length >> 1];
}

/** The options that say how the job's own file is written. */
export const formatOf = ({ options }) =>
  Object.fromEntries(Object.entries(options).filter(([name]) => name in schemas.ColumnOptions));
