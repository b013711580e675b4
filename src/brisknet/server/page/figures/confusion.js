// A confusion matrix, as a real table that can be read aloud and copied.

import { html } from "../dom.js";
import { count, number, percent } from "../format.js";
import { scroller } from "../parts/pieces.js";

const { bdi, caption, table, tbody, td, th, thead, tr } = html;
const [LONGEST_LEVEL_LABEL, MOST_LEVEL_LETTERS, MOST_ROOMY_CLASSES] = [3, 32, 12];
/** Beyond this, the rows have the whole names and a number, and the columns only that number. */
const LONGEST_COLUMN_LABEL = 14;

export function confusionMatrix({ classes, matrix }) {
  const longest = Math.max(...classes.map((name) => name.length));
  const isNumbered = longest > LONGEST_COLUMN_LABEL;
  const isCrowded = longest > LONGEST_LEVEL_LABEL && longest * classes.length > MOST_LEVEL_LETTERS;
  const kinds = [
    "confusion",
    isNumbered ? "keyed" : isCrowded && "upright",
    classes.length > MOST_ROOMY_CLASSES && "dense",
  ];
  const recall = th({ scope: "col", class: "recall" }, "recall");
  const element = table(
    { class: kinds.filter(Boolean).join(" ") },
    caption("True classes down, predicted ones across"),
    thead(
      tr(
        td(),
        classes.map((name, place) => labelFor(name, "col", isNumbered ? place + 1 : name)),
        recall,
      ),
    ),
    tbody(matrix.map((counts, actual) => rowFor(counts, actual, classes))),
  );
  element.style.setProperty("--classes", classes.length);
  return scroller("Counts", element);
}

const labelFor = (name, scope, text = name) => th({ scope, title: name }, bdi(text));

function rowFor(counts, actual, classes) {
  const total = counts.reduce((sum, each) => sum + each, 0);
  const cells = counts.map((amount, predicted) => {
    const title = `${count(amount, "row")} of ${classes[actual]} taken for ${classes[predicted]}`;
    return cellFor(amount, amount / (total || 1), predicted === actual, title);
  });
  const recall = td({ class: "recall" }, percent(counts[actual] / total, 0));
  return tr(labelFor(classes[actual], "row"), cells, recall);
}

/** Shaded by the root of its share of the row, so that rare mistakes still show. */
function cellFor(amount, share, isRight, title) {
  const shade = Math.sqrt(share);
  const kind = !amount ? "empty" : !isRight ? "wrong" : shade > 0.75 ? "right deep" : "right";
  const cell = td({ class: kind, title }, number(amount));
  cell.style.setProperty("--shade", shade);
  return cell;
}
