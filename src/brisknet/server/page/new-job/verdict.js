// What a job's preview comes to: its task and classes, or its refusal.

import { fill, html } from "../dom.js";
import { capitalised, count, number } from "../format.js";
import { notice } from "../parts/notice.js";

const { bdi, div, li, p, span, strong, ul } = html;
const MOST_CLASSES = 40;
const SAMPLES = { table: "row", images: "image", sequences: "window" };
/** Messages name the command's options. These are the controls that have other names here. */
const CONTROLS = {
  "--target": "Target",
  "--drop": "Use",
  "--categorical": "Read as",
  "--numeric": "Read as",
  "--task": "Predict … by",
  "--sample-weight": "Row weights",
  "--group": "Columns that name the series",
  "--known": "Columns known ahead",
  "--validation": "Share for early stopping",
  "--image-size": "Resize to",
  "--test-format": "How the test file is written",
};

export function verdict() {
  const [words, refusal, hint] = [p({ role: "status" }), notice(), p({ class: "quiet" })];
  const element = div({ class: "stack tight verdict" }, words, refusal.element, hint);

  /** `error` is why there is no preview. */
  function show(preview, error, holds) {
    const reason = error ?? preview.refusal ?? "";
    const named = Object.entries(CONTROLS).filter(([flag]) => reason.includes(flag));
    fill(words, !error && (reason ? strong("This job would fail.") : summaryOf(preview, holds)));
    refusal.show(reason);
    fill(hint, named.length ? `Here, ${named.map(inOtherWords).join(", ")}.` : null);
  }

  function stress() {
    element.animate({ opacity: [0.2, 1] }, 500);
  }

  fill(words, "Checking the job");
  return { element, show, stress };
}

const inOtherWords = ([flag, control]) => `${flag} is “${control}”`;

function summaryOf({ task, targets, classes, samples, columns }, holds) {
  const named = targets.length > 3 ? count(targets.length, "target") : targets.join(", ");
  const used = columns.filter((each) => each.holds !== "ignored").length;
  return [
    strong(capitalised(task)),
    targets.length > 0 && [" of ", strong(bdi(named))],
    classes.length > 0 && ` into ${number(classes.length)} classes`,
    `, from ${count(samples, SAMPLES[holds])}`,
    used > 0 && ` and ${count(used, "column")}`,
    ".",
  ];
}

/** The classes with their counts: those of each part of a folder, or else those of the job. */
export function classLists(preview, { holds, training, test }, hasOwnLabels) {
  if (hasOwnLabels || !training?.classes.length) {
    return (
      preview?.classes.length > 0 && classList(`Classes, with their ${SAMPLES[holds]}s`, preview)
    );
  }
  const size = (part) => count(part.count, holds.slice(0, -1));
  return [
    classList(`${size(training)} to learn from`, training),
    test && classList(`${size(test)} in its test part`, test),
  ];
}

function classList(title, { classes }) {
  const more = classes.length - MOST_CLASSES;
  const list = ul(
    { class: "classes", "aria-label": title },
    classes.slice(0, MOST_CLASSES).map(chip),
    more > 0 && li({ class: "quiet" }, `and ${number(more)} more`),
  );
  return div({ class: "stack tight" }, p({ class: "quiet" }, title), list);
}

const chip = ({ name, count }) =>
  li(bdi(name), " ", span({ class: "quiet" }, `(${number(count)})`));
