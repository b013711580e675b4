// Predictions for another file.

import { fill, html } from "../dom.js";
import { described, fields } from "../parts/fields.js";
import { fileOptions } from "../parts/file-options.js";
import { notice } from "../parts/notice.js";
import { card, remark } from "../parts/pieces.js";
import { sideFile } from "../parts/side-file.js";
import { uploader } from "../parts/uploader.js";
import schemas from "../schemas.js";
import { download } from "../server/api.js";
import { formatOf } from "./facts.js";

const { button, div, p } = html;
const TITLES = {
  probabilities: "Add each class’s probability",
  interval: "Add an interval, in percent",
  contributions: "Add what each column contributes",
  keep: "Columns to keep",
};
const FORECASTS = "the next steps of each series";
const extra = (name) => described(name, schemas.PredictionOptions[name], { title: TITLES[name] });

export function predictCard({ job, outline }) {
  const classifies = (outline?.score ?? job.result.measure) === "accuracy";
  const isTabular = outline?.model === "tabular" && !job.options.lags && !job.options.window;
  const isForecaster = outline?.model === "forecaster";
  const future =
    job.result.inputs?.known &&
    sideFile("future", "Future", "What is known of the next steps, unless the data has it");
  const offered = [
    classifies && "probabilities",
    isTabular && ["keep", "contributions", !classifies && "interval"],
  ];
  const extras = fields(offered.flat().filter(Boolean).map(extra));
  const [dialect, trouble] = [fileOptions(), notice()];
  const [outcome, remarks] = [p({ class: "quiet", role: "status" }), div({ class: "stack tight" })];
  const again = button({ class: "button", hidden: true }, "Predict again");
  let latest = null;

  async function predict(file) {
    await future?.sent();
    const options = { ...(file.format ?? dialect.values()), ...extras.values(), future: future?.file()?.id };
    [latest, again.hidden] = [file, false];
    fill(outcome, `Predicting for ${file.name}…`);
    fill(remarks);
    try {
      const made = await download(`/jobs/${job.id}/predictions`, { data: file.id, options });
      fill(outcome, `The predictions for ${file.name} are in ${made.name}.`);
      fill(remarks, made.remarks.map(remark));
      dialect.openIfNamedIn(made.remarks.join());
    } catch (error) {
      fill(outcome);
      dialect.openIfNamedIn(error.message);
      throw error;
    }
  }

  const { element } = uploader({
    title: "Drop new data here, or choose a file",
    hint: `You get a CSV file with ${isForecaster ? FORECASTS : "a prediction for each row"}`,
    onUploaded: (file) => trouble.attempt(() => predict(file)),
  });
  // A model that was trained with no header knows its columns only by their places.
  dialect.set("no_header", job.options.no_header);
  again.addEventListener("click", () => trouble.attemptOnce(again, () => predict(latest)));
  const told = [trouble.element, outcome, remarks];
  const training = { id: job.data, name: job.name, format: formatOf(job) };
  const same = button({ class: "button" }, `Forecast the series in ${job.name}`);
  same.addEventListener("click", () => trouble.attemptOnce(same, () => predict(training)));
  const ways = [future?.element, isForecaster && same, element];
  return card({ title: "Predict" }, ways, told, extras.element, dialect.element, again);
}
