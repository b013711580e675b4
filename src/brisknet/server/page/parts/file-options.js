// How a table's file is written, for when the server cannot tell.

import { html } from "../dom.js";
import schemas from "../schemas.js";
import { described, fields } from "./fields.js";

const { details, summary } = html;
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
const flagOf = (name) => `--${name.replaceAll("_", "-")}`;
const FLAGS = Object.keys(schemas.ColumnOptions).map(flagOf);

// Each title has its flag, since that is how the server's messages name it.
const OPTIONS = Object.entries(schemas.ColumnOptions).map(([name, schema]) => {
  const empty = name === "sep" || schema["x-choices"][""] ? "Detect" : "";
  const field = described(name, schema, { title: TITLES[name], choices: WORDS, empty });
  return { ...field, title: `${field.title} (${flagOf(name)})` };
});

export function fileOptions(initial) {
  const { element: controls, values } = fields(OPTIONS, initial);
  const element = details(summary("How the file is written"), controls);

  function openIfNamedIn(message) {
    element.open ||= FLAGS.some((each) => message.includes(each));
  }

  return { element, values, openIfNamedIn };
}
