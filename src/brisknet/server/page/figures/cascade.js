// A cascade, as Fahlman and Lebiere drew it: each unit sums an upright line and sends its value
// along a level one, and where two lines cross there is a weight.

import { html, refiller, svg } from "../dom.js";
import { count } from "../format.js";
import { card, swatch } from "../parts/pieces.js";

const { div, li, span, ul } = html;
const { circle, g, path, text } = svg;

const [WIDTH, HEIGHT, MARGIN, TOP] = [440, 300, 14, 28];
const [MOST_LINES, LINE_GAP] = [6, 12];
const [FEWEST_PLACES, MOST_UNITS] = [5, 120];

export function cascade() {
  const [note, drawing] = [span(), div()];
  const legend = ul(
    { class: "legend" },
    li(swatch("series-1"), "frozen once the unit is added"),
    li(swatch("series-2"), "trained again after each unit"),
  );
  const element = card({ title: "Cascade", note }, drawing, legend);
  const refill = refiller(drawing);

  function update({ job, outline, steps }) {
    element.hidden = outline?.step !== "unit" || job.kind === "sweep";
    if (element.hidden) return;
    const grown = steps.at(-1)?.epoch ?? 0;
    const units = job.result?.units ?? grown;
    const shape = { ...outline, units, isGrowing: job.state === "running" };
    note.textContent = noteFor(job, units, grown);
    refill([units, shape.isGrowing], () => draw(shape));
  }

  element.hidden = true;
  return { element, update };
}

function noteFor({ options, result }, units, grown) {
  return [
    count(units, "hidden unit") + (grown > units ? ` kept, of ${grown} tried` : ""),
    units > MOST_UNITS && `the first ${MOST_UNITS} are drawn`,
    options.siblings && result && `${result.depth} deep`,
    options.siblings && "siblings lack some of these weights",
  ]
    .filter(Boolean)
    .join(" · ");
}

function draw(shape) {
  const plan = layOut(shape);
  const units = plan.units.map((_, place) => hiddenUnit(plan, place, shape.isGrowing));
  const label = `A cascade of ${count(shape.units, "hidden unit")}`;
  return svg.svg(
    { class: "cascade", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label },
    inputLines(plan, shape.inputs),
    units,
    outputLines(plan, shape.outputs, shape.isGrowing),
  );
}

/** The units climb from the inputs, at the lower left, to the outputs, at the upper right. */
function layOut({ inputs, outputs, units, isGrowing }) {
  const lines = (total, at) => Array.from({ length: Math.min(total, MOST_LINES) }, (_, n) => at(n));
  const inputLevels = lines(inputs, (n) => HEIGHT - 24 - n * LINE_GAP);
  const outputPlaces = lines(outputs, (n) => WIDTH - MARGIN - n * LINE_GAP);
  const length = Math.min(units, MOST_UNITS) + Number(isGrowing); // the last is then the candidates
  const places = Math.max(length, FEWEST_PLACES) + 1;
  const across = (outputPlaces.at(-1) - 2 * MARGIN) / places;
  const up = (inputLevels.at(-1) - TOP - 6) / places;
  const at = (n) => ({ x: 2 * MARGIN + n * across, y: inputLevels.at(-1) - n * up });
  return {
    inputLevels,
    outputPlaces,
    units: Array.from({ length }, (_, n) => at(n + 1)),
    radius: Math.max(1.5, Math.min(8, 0.62 * up)),
    dot: Math.max(1, Math.min(4.5, 0.5 * up)),
  };
}

function inputLines({ inputLevels }, inputs) {
  return g(
    inputLevels.map((y) => wire(`M${MARGIN} ${y}H${WIDTH - MARGIN}`)),
    inputLevels.map((y) => circle({ class: "input", cx: MARGIN, cy: y, r: 4 })),
    text({ x: MARGIN - 4, y: HEIGHT - 3 }, count(inputs, "input")),
  );
}

function hiddenUnit({ units, inputLevels, radius, dot }, place, isGrowing) {
  const { x, y } = units[place];
  const sources = [...inputLevels, ...units.slice(0, place).map((each) => each.y)];
  const isCandidate = isGrowing && place === units.length - 1;
  const isNewest = isGrowing && place === units.length - 2;
  return g(
    { class: isCandidate ? "candidate" : isNewest ? "unit newest" : "unit" },
    wire(`M${x} ${inputLevels[0]}V${y}${isCandidate ? "" : `H${WIDTH - MARGIN}`}`),
    weights(
      sources.map((level) => [x, level]),
      dot,
    ),
    circle({ cx: x, cy: y, r: radius }),
  );
}

function outputLines({ units, inputLevels, outputPlaces, dot }, outputs, isGrowing) {
  const sources = [...inputLevels, ...(isGrowing ? units.slice(0, -1) : units).map(({ y }) => y)];
  return g(
    { class: "outputs" },
    outputPlaces.map((x) => wire(`M${x} ${inputLevels[0]}V${TOP}`)),
    weights(
      outputPlaces.flatMap((x) => sources.map((y) => [x, y])),
      dot,
    ),
    outputPlaces.map((x) => circle({ cx: x, cy: TOP, r: 4.5 })),
    text({ x: WIDTH - MARGIN + 4, y: TOP - 13 }, count(outputs, "output")),
  );
}

const wire = (d) => path({ class: "wire", d });

/** One path of strokes with no length, since an element for each would make thousands. */
function weights(points, size) {
  const d = points.map(([x, y]) => `M${x} ${y}h0`).join("");
  return path({ class: "weights", d, "stroke-width": size });
}
