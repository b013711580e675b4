// What can be done with a job.

import { html } from "../dom.js";
import { download, post, remove } from "../server/api.js";
import { refreshOverview } from "../server/overview.js";
import { isOver } from "../server/story.js";

const { button, span } = html;

export function actions({ job, outline }, trouble) {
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
    const hasC = outline?.model !== "forecaster";
    return [offer("ONNX", "model?format=onnx"), hasC && offer("C header", "model?format=h")];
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
