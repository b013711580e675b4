// The options whose values are other uploads: labels, and a test file.

import { fill, html } from "../dom.js";
import { fileOptions } from "../parts/file-options.js";
import { sideFile } from "../parts/side-file.js";

const { div } = html;
/** The rest is found for each file by itself, or the model remembers it, as of numbers and dates. */
const LIKE_THE_DATA = ["no_header", "missing"];

/** `dialect` says how the data is written. */
export function sideFiles(holds, dialect) {
  const ownDialect = fileOptions("How the test file is written");
  const test = sideFile("test", "Test file", "Optional: unseen data to score the model on");
  const labels = () => sideFile("labels", "Labels", "If the data lacks its targets");
  const testLabels = () => sideFile("test_labels", "Test labels", "If the test file lacks them");
  const all = holds === "table" ? [test] : [labels(), test, testLabels()];
  const boxes = div(
    { class: "pair" },
    all.map((each) => each.element),
  );
  const isTestATable = () => holds === "table" && Boolean(test.file());

  function follow(name) {
    if (LIKE_THE_DATA.includes(name)) ownDialect.set(name, dialect.values()[name]);
  }

  function values() {
    const chosen = all.filter((each) => each.file()).map((each) => [each.name, each.file().id]);
    const format = isTestATable() ? differences(dialect.values(), ownDialect.values()) : [];
    return { ...Object.fromEntries(chosen), test_format: format.length ? format : undefined };
  }

  /** Tells whether the message is about the test file. */
  function openIfNamedIn(message) {
    const isOfTheTest = isTestATable() && message.includes(test.file().name);
    if (isOfTheTest) ownDialect.openIfNamedIn(message);
    return isOfTheTest;
  }

  LIKE_THE_DATA.forEach(follow);
  dialect.element.addEventListener("change", ({ target }) => follow(target.name));
  test.element.addEventListener("change", () => (ownDialect.element.hidden = !isTestATable()));
  ownDialect.element.hidden = true;
  return {
    element: [boxes, ownDialect.element],
    values,
    openIfNamedIn,
    sent: async () => (await Promise.all(all.map((each) => each.sent()))).every(Boolean),
  };
}

/** As --test-format takes them, where a name with no value undoes the data's option. */
function differences(ofData, ofTest) {
  return Object.keys({ ...ofData, ...ofTest })
    .filter((name) => JSON.stringify(ofData[name]) !== JSON.stringify(ofTest[name]))
    .flatMap((name) => [ofTest[name] ?? ""].flat().map((value) => `${name}=${value}`));
}
