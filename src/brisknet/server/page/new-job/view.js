// A new job: its data, and then a form for that file.

import { fill, html } from "../dom.js";
import { card } from "../parts/pieces.js";
import { uploader } from "../parts/uploader.js";
import { hasUpload, overview } from "../server/overview.js";
import { earlierUploads } from "./earlier-uploads.js";
import { jobForm } from "./form.js";

const { div, h1, header, p } = html;

export function newJobView() {
  const rest = div();
  const earlier = earlierUploads(choose);
  const data = uploader({
    title: "Drop a CSV here, or choose a file",
    hint: "Also Parquet, xlsx, JSON, ARFF, NumPy, or a .zip of pictures in a folder for each class",
    onUploaded: choose,
    onBusy: (isBusy) => (rest.hidden = isBusy), // or Train would take the earlier file
  });
  const element = div(
    { class: "stack" },
    header(h1("New job"), p({ class: "quiet" }, "Give it data, and say what to predict.")),
    card({ title: "Data", kind: "numbered" }, data.element, earlier.element),
    rest,
  );
  /** Each upload keeps its form, and so its choices, for as long as it is on the server. */
  const forms = new Map();
  let chosen = null;

  function choose(file) {
    if (!forms.has(file.id)) forms.set(file.id, jobForm(file));
    if (file.id !== chosen) fill(rest, forms.get(file.id));
    earlier.update((chosen = file.id));
  }

  overview.addEventListener("change", () => {
    [...forms.keys()].filter((id) => !hasUpload(id)).forEach((id) => forms.delete(id));
    if (!forms.has(chosen)) fill(rest, (chosen = null));
    earlier.update(chosen);
  });
  return { open: () => element, take: data.take };
}
