// The last step of a new job, which puts it in the queue.

import { html } from "../dom.js";
import { notice } from "../parts/notice.js";
import { card } from "../parts/pieces.js";
import { post } from "../server/api.js";
import { modelChooser } from "./models.js";
import { sideFile } from "./side-file.js";

const { button, div, form } = html;

export function modelStep(file, holds, dataOptions) {
  const [model, trouble, sideFiles] = [modelChooser(holds), notice(), sideFilesFor(holds)];
  const train = button({ class: "button primary large" }, "Train");

  async function queue() {
    const { workers, ...settings } = model.values();
    const options = Object.assign(
      dataOptions(),
      settings,
      ...sideFiles.map((each) => each.values()),
    );
    const job = await post("/jobs", { data: file.id, options, workers });
    location.hash = `#/jobs/${job.id}`;
  }

  function submit(event) {
    event.preventDefault();
    trouble.attemptOnce(train, queue);
  }

  const extras = div(
    { class: "pair" },
    sideFiles.map((each) => each.element),
  );
  const step = card(
    { title: "Model", kind: "numbered" },
    model.element,
    extras,
    trouble.element,
    train,
  );
  const element = form({ onsubmit: submit }, step);
  // The browser cannot point at a mistake that is folded away.
  const unfold = ({ target }) => target.closest("details")?.setAttribute("open", "");
  element.addEventListener("invalid", unfold, { capture: true });
  return element;
}

function sideFilesFor(holds) {
  const test = sideFile("test", "Test file", "Optional: unseen data to score the model on");
  if (holds === "table") return [test];
  const labels = sideFile("labels", "Labels", "If the data lacks its targets");
  return [labels, test, sideFile("test_labels", "Test labels", "If the test file lacks them")];
}
