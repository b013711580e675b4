// Predictions for another file.

import { fill, html } from "../dom.js";
import { described, fields } from "../parts/fields.js";
import { fileOptions } from "../parts/file-options.js";
import { card } from "../parts/pieces.js";
import { uploader } from "../parts/uploader.js";
import schemas from "../schemas.js";
import { download } from "../server/api.js";

const { p } = html;
const PROBABILITIES = described("probabilities", schemas.PredictionOptions.probabilities, {
  title: "Add each class’s probability",
});

export function predictCard({ job, outline }) {
  const classifies = (outline?.score ?? job.result.measure) === "accuracy";
  const extras = fields(classifies ? [PROBABILITIES] : []);
  const dialect = fileOptions(job.options); // it is most likely written as the training file was
  const outcome = p({ class: "quiet", role: "status" });

  async function predict(file) {
    const options = { ...dialect.values(), ...extras.values() };
    fill(outcome, `Predicting for ${file.name}…`);
    try {
      const name = await download(`/jobs/${job.id}/predictions`, { data: file.id, options });
      fill(outcome, `The predictions for ${file.name} are in ${name}.`);
    } catch (error) {
      fill(outcome);
      dialect.openIfNamedIn(error.message);
      throw error;
    }
  }

  const { element } = uploader({
    title: "Drop new data here, or choose a file",
    hint: "You get a CSV file with a prediction for each row",
    onUploaded: predict,
  });
  return card({ title: "Predict" }, element, outcome, extras.element, dialect.element);
}
