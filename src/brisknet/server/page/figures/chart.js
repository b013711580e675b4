// Lines and dots, drawn by uPlot in the page's colours.

import { fill, html } from "../dom.js";
import { number } from "../format.js";
import { swatch } from "../parts/pieces.js";
import { colour, theme } from "../theme.js";

const { bdi, div, li, strong, ul } = html;
const FONT = "11px Inter, system-ui, sans-serif";
const MOST_MARKED_POINTS = 12;
const WHOLE_STEPS = [...Array(12).keys()].flatMap((power) =>
  [1, 2, 5].map((each) => each * 10 ** power),
);

/**
 * `draw` takes the data as uPlot does, a list of x and then one for each series, and a design:
 * - series: each with a label and a colour, and perhaps isDots, isMarked, isFilled or isGuide, and a
 *   brief label for the tooltip. Two in turn with isEdge are the top and the bottom of a band.
 * - isNamed: even a lone series has a legend
 * - x, y: each with a title, and perhaps a format, a tickFormat, isWhole, isLogarithmic, isFromZero
 * - x.labels: the words for 0, 1, 2 and so on
 */
export function chart(signal) {
  const [surface, legend] = [div({ class: "surface", role: "img" }), ul({ class: "legend" })];
  const size = () => ({ width: surface.clientWidth, height: surface.clientHeight });
  const resizing = new ResizeObserver(() => plot?.setSize(size()));
  let [plot, designed] = [null, null];

  function draw(data, design) {
    if (designed === JSON.stringify(design)) return plot.setData(data);
    designed = JSON.stringify(design);
    plot?.destroy();
    plot = new uPlot({ ...size(), ...optionsFor(design) }, data, surface);
    surface.ariaLabel = `${design.y.title} against ${design.x.title}`;
    const named = design.series.filter((each) => !each.isGuide && !each.isEdge);
    fill(
      legend,
      (named.length > 1 || design.isNamed) &&
        named.map((each) => li(swatch(each.colour), bdi(each.label))),
    );
  }

  resizing.observe(surface);
  theme.addEventListener("change", () => plot?.redraw(true, true), { signal });
  signal.addEventListener("abort", () => {
    resizing.disconnect();
    plot?.destroy();
  });
  return { element: div({ class: "chart" }, surface, legend), draw };
}

function optionsFor(design) {
  const { x, y, series } = design;
  const edges = series.flatMap((each, place) => (each.isEdge ? [place + 1] : []));
  const band = (top) => ({ series: [top, top + 1], fill: () => colour(series[top].colour, 0.16) });
  const space = x.labels ? 24 + 7 * x.labels[0].length : x.isWhole ? 44 : 64;
  const title = { label: x.title, labelFont: FONT, labelSize: 14 };
  return {
    padding: [8, 12, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { size: 7 }, dataIdx: nearestFor(series) },
    scales: { x: { time: false, range: rangeAcross(design) }, y: scaleFor(y) },
    axes: [
      { ...axisFor(x), ...title, size: 22, space, grid: { show: false } },
      { ...axisFor(y), size: widthOfLabels, space: 28 },
    ],
    series: [{}, ...series.map(seriesFor)],
    bands: edges.filter((_, place) => place % 2 === 0).map(band),
    plugins: [tooltip(design)],
  };
}

/** Dots need room at the edges, and a lone point needs a range at all. */
function rangeAcross({ series }) {
  const margin = series.some((each) => each.isDots) ? 0.04 : 0;
  return (_, least, most) => {
    const room = least === most ? Math.min(1, Math.abs(least) || 1) : margin * (most - least);
    return [least - room, most + room];
  };
}

function scaleFor({ isLogarithmic, isFromZero, ceiling = Infinity }) {
  if (isLogarithmic) return { distr: 3, range: (_, least, most) => [least / 1.2, most * 1.2] };
  return {
    range(_, least, most) {
      const [low, high] = uPlot.rangeNum(least ?? 0, most ?? 1, 0.1, true);
      return [isFromZero ? 0 : low, Math.min(high, ceiling)];
    },
  };
}

const formatOf = ({ labels }) => (labels ? (place) => labels[place] ?? "" : number);

function axisFor(axis) {
  const { tickFormat = formatOf(axis), isWhole, isLogarithmic } = axis;
  return {
    font: FONT,
    gap: 5,
    stroke: () => colour("quiet"),
    ticks: { show: false },
    grid: { stroke: () => colour("line"), width: 1 },
    values: (_, ticks) => ticks.map((tick) => (tick === null ? "" : tickFormat(tick))),
    ...(isWhole && { incrs: WHOLE_STEPS }),
    ...(isLogarithmic && { splits: logarithmicTicks, filter: (_, ticks) => ticks }),
  };
}

/** Those of uPlot are nine to a decade, which would hatch so small a chart. */
function logarithmicTicks(plot, axis, least, most) {
  const [first, last] = [Math.floor(Math.log10(least)), Math.ceil(Math.log10(most))];
  const [stride, factors] = [Math.ceil((last - first) / 6), last - first > 3 ? [1] : [1, 3]];
  const ticks = [];
  for (let power = first; power <= last; power += stride) {
    ticks.push(...factors.map((factor) => factor * 10 ** power));
  }
  return ticks.filter((tick) => least <= tick && tick <= most);
}

const widthOfLabels = (_, labels) =>
  12 + 6.5 * Math.max(2, ...(labels ?? []).map((each) => each.length));

function seriesFor({ colour: name, isDots, isMarked, isFilled, isGuide, isEdge }) {
  const stroke = () => colour(name);
  if (isEdge) return { stroke: () => colour(name, 0.2), width: 1, points: { show: false } };
  if (isGuide) return { stroke, width: 1, dash: [4, 4], points: { show: false } };
  if (isDots) return { stroke, paths: () => null, points: dotsIn(name) };
  const show = (plot) => isMarked || plot.data[0].length <= MOST_MARKED_POINTS;
  const fill = isFilled ? () => colour(name, 0.12) : undefined;
  return { stroke, fill, width: 1.75, spanGaps: true, points: { show, size: 5, fill: stroke } };
}

function dotsIn(name) {
  const fill = (plot) => colour(name, plot.data[0].length > 100 ? 0.55 : 1);
  return { show: true, size: 7, width: 0, fill };
}

/** Curves that are compared have their points at different places. */
function nearestFor(series) {
  return (plot, place, index) => {
    if (place === 0 || series[place - 1].isDots) return index;
    const values = plot.data[place];
    if (index > values.findLastIndex(Number.isFinite)) return index;
    return Math.max(
      0,
      values.findLastIndex((value, at) => at <= index && Number.isFinite(value)),
    );
  };
}

function tooltip({ x, y, series }) {
  const element = div({ class: "tooltip", hidden: true });

  function line(plot, { label, brief = label, colour, isGuide }, place) {
    const value = plot.data[place + 1][plot.cursor.idxs[place + 1]];
    if (isGuide || !Number.isFinite(value)) return null;
    return div(swatch(colour), bdi(brief), strong((y.format ?? number)(value)));
  }

  function setCursor(plot) {
    const { idx: index, left } = plot.cursor;
    element.hidden = !Number.isInteger(index);
    if (element.hidden) return;
    const where = div({ class: "quiet" }, `${x.title} ${formatOf(x)(plot.data[0][index])}`);
    fill(
      element,
      where,
      series.map((each, place) => line(plot, each, place)),
    );
    element.classList.toggle("left", left > plot.over.clientWidth / 2);
  }

  return { hooks: { init: (plot) => plot.over.append(element), setCursor } };
}
