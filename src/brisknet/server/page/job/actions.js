// What can be done with a job.

import { fill, html } from "../dom.js";
import { bytes, count, percent } from "../format.js";
import { remark } from "../parts/pieces.js";
import { download, post, remove } from "../server/api.js";
import { hasUpload, refreshOverview } from "../server/overview.js";
import { isOver } from "../server/story.js";
import { formatOf } from "./facts.js";

const { button, p, span } = html;
const ELSEWHERE = "Download the model, and use brisknet export --int8.";

/** What an export has to say goes into `outcome`. */
export function actions({ job, outline }, trouble, outcome) {
  const route = `/jobs/${job.id}`;

  function action(title, work, kind = "") {
    const element = button({ class: `button ${kind}` }, title);
    element.addEventListener("click", () => trouble.attemptOnce(element, work));
    return element;
  }

  const offer = (title, file, kind) => action(title, () => download(`${route}/${file}`), kind);
  const cancel = () => post(`${route}/cancel`).then(refreshOverview);

  async function discard() {
    if (!confirm(`Delete job ${job.id} and its model, for everyone?`)) return;
    await remove(route).catch((error) => error.status === 404 || Promise.reject(error));
    location.hash = "#/";
  }

  function exports() {
    if (outline?.free_text ?? job.result.inputs?.text)
      return span({ class: "quiet" }, "No exports, as it reads free text");
    const onnx = action("ONNX", () => exported("onnx"));
    if (outline?.model === "forecaster") return onnx;
    return [onnx, action("C header", () => exported("h")), action("C in int8", inInt8)];
  }

  function inInt8() {
    const options = { ...formatOf(job), int8: job.data, labels: job.options.labels };
    return exported("h", options).catch((error) => {
      if (error.status !== 404 || hasUpload(job.data)) throw error;
      throw new Error(`int8 is calibrated on ${job.name}, which has been deleted. ${ELSEWHERE}`);
    });
  }

  async function exported(format, options) {
    fill(outcome);
    const made = await download(`${route}/export`, { format, options });
    const told = made.report.flash && p({ class: "quiet" }, footprintOf(made, job, outline));
    fill(outcome, told, made.remarks.map(remark));
  }

  if (!isOver(job)) return action("Cancel", cancel, "danger");
  return [
    job.state === "finished" && [
      offer("Download model", "model", "primary"),
      exports(),
      job.kind === "sweep" && offer("Trials as CSV", "table"),
    ],
    action("Delete", discard, "danger"),
  ];
}

function footprintOf({ name, report: { flash, ram, multiply_adds: work, int8 } }, job, outline) {
  const memory = `${bytes(flash)} of flash and ${bytes(ram)} of RAM`;
  const sizes = `${name} takes ${memory}, and ${count(work, "multiply-add")} for each run.`;
  if (!int8) return sizes;
  const cost =
    (outline?.score ?? job.result.measure) === "accuracy"
      ? `agrees with float for ${percent(1 - int8.difference)}`
      : `differs from float by ${percent(int8.difference)} of the predictions’ spread`;
  const held = int8.fine_tuned ? " that took no part in its fine-tuning" : "";
  return `${sizes} On ${count(int8.rows, "case")} of ${job.name}${held}, int8 ${cost}.`;
}
