// What a model makes of each column, and the curves of its errors.

import { html } from "../dom.js";
import { chart } from "../figures/chart.js";
import { count, number, percent } from "../format.js";
import { badge, card, listing, remark } from "../parts/pieces.js";

const { bdi, div, label, option, select, span, td, th, tr } = html;
const MOST_COLUMNS = 15;
const SHARE = { format: (value) => percent(value, 1), isFromZero: true, ceiling: 1 };

export function explanationCards(explanation, signal) {
  const { roc, precision_recall: found, calibration } = explanation;
  const of = (name) => calibration.map((each) => each[name]);
  const curve = (title, ...rest) => card({ title }, line(...rest, signal));
  return [
    importanceCard(explanation),
    effectCard(explanation, signal),
    roc && [
      curve("ROC curve", ["false positive rate", roc.false_positive_rate], ["recall", roc.recall]),
      curve("Precision and recall", ["recall", found.recall], ["precision", found.precision]),
      curve("Calibration", ["predicted", of("predicted")], ["observed", of("observed")]),
    ],
  ].flat();
}

function importanceCard({ columns, rows, remarks }) {
  const shown = columns.slice(0, MOST_COLUMNS);
  shown.push(...columns.slice(MOST_COLUMNS).filter((each) => each.may_leak));
  const row = ({ name, importance, may_leak: mayLeak }) =>
    tr(
      th({ scope: "row" }, bdi(name), mayLeak && [" ", badge("failed", "possible leak")]),
      td(bar(importance, columns[0].importance)),
      td(percent(importance, 1)),
    );
  const some = shown.length < columns.length ? `${shown.length} of ${columns.length} columns, ` : "";
  return card(
    { title: "Importance", note: `${some}on ${count(rows, "row")}` },
    listing("Importance by column", ["Column", "Size", "Share"], shown.map(row), "figures"),
    remarks.map(remark),
  );
}

function effectCard({ columns, explains, base }, signal) {
  const choice = select(columns.map(({ name }, place) => option({ value: place }, name)));
  const [figure, named] = [chart(signal), div()];

  function show() {
    const { name, holds, effect: points } = columns[choice.value];
    const numbers = points.filter(({ value }) => typeof value === "number");
    const others = points.filter((each) => !numbers.includes(each));
    const longest = Math.max(...points.map(({ effect }) => Math.abs(effect)));
    const row = ({ value, rows, effect }) =>
      tr(
        th({ scope: "row" }, bdi(value)),
        td(bar(effect, longest)),
        td(number(effect)),
        td(number(rows)),
      );
    const headings = ["Value", "Size", "Effect", "Rows"];
    named.replaceChildren(
      ...(others.length ? [listing("Effect by value", headings, others.map(row), "figures")] : []),
    );
    figure.element.hidden = !numbers.length;
    if (!numbers.length) return;
    const day = (seconds) => new Date(1000 * seconds).toISOString().slice(0, 10);
    figure.draw([numbers.map(({ value }) => value), numbers.map(({ effect }) => effect)], {
      x: { title: name, ...(holds === "date" && { tickFormat: day }) },
      y: { title: "effect" },
      series: [{ label: "effect", colour: "series-1" }],
    });
  }

  figure.element.classList.add("tall");
  choice.addEventListener("change", show);
  show();
  const note = bdi(`on ${explains}, from a base of ${number(base)}`);
  const chooser = label({ class: "field" }, "Column", choice);
  return card({ title: "Effect", note }, chooser, figure.element, named);
}

function bar(length, longest) {
  const element = span({ class: length < 0 ? "bar negative" : "bar" });
  element.style.width = percent(Math.abs(length) / (longest || 1));
  return element;
}

/** All but the precision have the diagonal as a guide. */
function line([across, x], [up, y], signal) {
  const figure = chart(signal);
  const guides = up === "precision" ? [] : [{ label: "diagonal", colour: "quiet", isGuide: true }];
  figure.element.classList.add("tall");
  figure.draw([x, y, ...guides.map(() => x)], {
    x: { title: across },
    y: { title: up, ...SHARE },
    series: [{ label: up, colour: "series-1" }, ...guides],
  });
  return figure.element;
}
