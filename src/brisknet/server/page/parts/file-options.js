// How a table's file is written, for when the server cannot tell.

import { html } from "../dom.js";
import schemas from "../schemas.js";
import { described, fields } from "./fields.js";

const { details, span, summary } = html;
const MARKS = { ",": "Comma", ".": "Point", "'": "Apostrophe", space: "Space" };
const WORDS = { ...MARKS, dmy: "Day first", mdy: "Month first" };
const TITLES = {
  sep: "Separator",
  decimal: "Decimal mark",
  date_order: "Dates",
  skip_rows: "Lines above",
  missing: "No value",
  no_header: "The first row is data",
};
/** Commas or semicolons part several marks. A comma between digits belongs to a number. */
const BETWEEN_MARKS = /;|(?<!\d),|,(?!\d)/;
const flagOf = (name) => `--${name.replaceAll("_", "-")}`;
const FLAGS = Object.keys(schemas.ColumnOptions).map(flagOf);

// Each title has its flag, since that is how the server's messages name it.
const OPTIONS = Object.entries(schemas.ColumnOptions).map(([name, schema]) => {
  const isDetected = name === "sep" || schema["x-choices"][""];
  const empty = isDetected ? "Detect" : name === "missing" ? "-999, unknown" : "";
  const field = described(name, schema, { title: TITLES[name], choices: WORDS, empty });
  return { ...field, title: `${field.title} (${flagOf(name)})` };
});

/** What is set stands in its heading, so that nothing applies unseen while it is folded away. */
export function fileOptions(title = "How the file is written") {
  const [controls, given] = [fields(OPTIONS), span({ class: "given" })];
  const element = details({ onchange: update }, summary(title, given), controls.element);

  function values() {
    const { missing = "", ...others } = controls.values();
    const marks = missing
      .split(BETWEEN_MARKS)
      .map((each) => each.trim())
      .filter(Boolean);
    return marks.length ? { ...others, missing: marks } : others;
  }

  function update() {
    const phrases = Object.entries(values()).flatMap(([name, value]) =>
      [value].flat().map((each) => (each === true ? flagOf(name) : `${flagOf(name)} ${each}`)),
    );
    given.textContent = phrases.length ? `: ${phrases.join(" ")}` : "";
  }

  function set(name, value) {
    controls.set(name, Array.isArray(value) ? value.join("; ") : value);
    update();
  }

  function openIfNamedIn(message) {
    element.open ||= FLAGS.some((each) => message.includes(each));
  }

  return { element, values, set, openIfNamedIn };
}
