// A job's live curves: its loss, its validation score and its speed.

import { html } from "../dom.js";
import { capitalised, heading } from "../format.js";
import { card } from "../parts/pieces.js";
import { lossAxis, scoreAxis, stepAxis } from "./axes.js";
import { chart } from "./chart.js";

const { div, p } = html;
const OF_VALIDATION = "Validation here is on the rows for early stopping.";

const LOSS = {
  title: () => "Loss",
  axis: (story) => lossAxis([...story.values("loss"), ...story.values("validation_loss")]),
  series: [
    { name: "loss", label: "training", colour: "series-1" },
    { name: "validation_loss", label: "validation", colour: "series-2" },
  ],
};
const SCORE = {
  title: (story) => capitalised(`${heading(story.outline.score)} during training`),
  axis: (story) => scoreAxis(story.outline.score),
  series: [{ name: "validation_score", label: "validation", colour: "series-2" }],
};
const SPEED = {
  title: () => "Speed in MCUPS",
  axis: () => ({ title: "MCUPS", isFromZero: true }),
  series: [{ name: "mcups", label: "MCUPS", colour: "series-3", isFilled: true }],
};

export function curves(signal) {
  const panels = [LOSS, SCORE, SPEED].map((kind) => panel(kind, signal));
  const caption = p({ class: "quiet" });
  const row = div(
    { class: "curves" },
    panels.map((each) => each.element),
  );
  const element = div({ class: "stack tight", hidden: true }, row, caption);
  let drawn;

  function update(story) {
    if (drawn === story.steps.at(-1)) return;
    drawn = story.steps.at(-1);
    element.hidden = false;
    panels.forEach((each) => each.update(story));
    const isWatched =
      story.values("validation_loss").length || story.values("validation_score").length;
    caption.textContent = [captionFor(story), isWatched && OF_VALIDATION].filter(Boolean).join(" ");
  }

  return { element, update };
}

/** It only appears once there is something to draw. */
function panel({ title, axis, series }, signal) {
  const [element, figure] = [div({ hidden: true }), chart(signal)];

  function update(story) {
    const told = series.filter(({ name }) => story.values(name).length);
    element.hidden = !told.length;
    if (!told.length) return;
    if (!element.firstChild) element.append(card({ title: title(story) }, figure.element));
    const names = ["epoch", ...told.map(({ name }) => name)];
    const data = names.map((name) => story.steps.map((step) => step[name] ?? null));
    figure.draw(data, { x: stepAxis(story.outline.step), y: axis(story), series: told });
  }

  return { element, update };
}

function captionFor({ outline, hasRegrown }) {
  if (hasRegrown)
    return "It learnt little at first. These curves are of its second try; the better is kept.";
  if (outline.step === "network") return "Each point is a whole network.";
  if (outline.model !== "tabular" || outline.step !== "epoch") return "";
  return "A tabular model trains its networks in turn, so the curves start afresh with each.";
}
