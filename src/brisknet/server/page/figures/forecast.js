// A series' history, its forecast and the intervals, with a choice among several series.

import { html } from "../dom.js";
import { chart } from "./chart.js";

const { div, label, option, select } = html;

export function forecastPlot({ target, time, horizon, series }, signal) {
  const figure = chart(signal);
  figure.element.classList.add("tall");

  function show({ times, readings, forecast, ...ends }) {
    const ahead = (values) => [...Array(times.length - horizon).fill(null), ...values];
    const levels = Object.keys(ends).flatMap((name) => /^lo_(.*)/.exec(name)?.[1] ?? []);
    const edges = levels.flatMap((level) => [`hi_${level}`, `lo_${level}`]);
    const lines = [readings, ...[forecast, ...edges.map((name) => ends[name])].map(ahead)];
    const edge = (name) => ({
      label: name.replace("lo_", "low, ").replace("hi_", "high, ") + "%",
      colour: "series-1",
      isEdge: true,
    });
    figure.draw([times.map((_, step) => step), ...lines], {
      x: { title: time, isWhole: true, labels: times.map(String) },
      y: { title: target },
      series: [
        { label: "history", colour: "quiet" },
        {
          label: levels.length ? `forecast, with ${levels.join("% and ")}% intervals` : "forecast",
          brief: "forecast",
          colour: "series-1",
          isMarked: horizon < 3,
        },
        ...edges.map(edge),
      ],
    });
  }

  const chooser = select(
    { onchange: ({ target: { selectedIndex } }) => show(series[selectedIndex]) },
    series.map(({ name }) => option(name)),
  );
  show(series[0]);
  const choice = series.length > 1 && label({ class: "row" }, "Series", chooser);
  return div({ class: "stack tight" }, choice, figure.element);
}
