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
  "--validation": "Share held out",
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

function summaryOf({ task, classes, samples, columns }, holds) {
  const used = columns.filter((each) => each.holds !== "ignored").length;
  return [
    strong(capitalised(task)),
    classes.length > 0 && ` into ${number(classes.length)} classes`,
    `, from ${count(samples, SAMPLES[holds])}`,
    used > 0 && ` and ${count(used, "column")}`,
    ".",
  ];
}

export function classList() {
  const [title, list] = [p({ class: "quiet" }), ul({ class: "classes", "aria-label": "Classes" })];
  const element = div({ class: "stack tight", hidden: true }, title, list);

  function show(preview, holds) {
    const classes = preview?.classes ?? [];
    const more = classes.length - MOST_CLASSES;
    element.hidden = !classes.length;
    fill(title, `Classes, and their ${SAMPLES[holds]}s`);
    fill(
      list,
      classes.slice(0, MOST_CLASSES).map(chip),
      more > 0 && li({ class: "quiet" }, `and ${number(more)} more`),
    );
  }

  return { element, show };
}

const chip = ({ name, count }) => li(bdi(name), " ", span({ class: "quiet" }, number(count)));
