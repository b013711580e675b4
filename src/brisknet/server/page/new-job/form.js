// From an upload to a queued job. After every choice the server previews the very job that Train
// would send, so the form shows what that job will do, or why it must fail.

import { fill, html } from "../dom.js";
import { bytes, count } from "../format.js";
import { fileOptions } from "../parts/file-options.js";
import { notice } from "../parts/notice.js";
import { card, remark } from "../parts/pieces.js";
import { post } from "../server/api.js";
import { patiently } from "../server/patience.js";
import { columnChooser, labelChooser } from "./columns.js";
import { modelChooser } from "./models.js";
import { sideFiles } from "./side-files.js";
import { classLists, verdict } from "./verdict.js";

const { bdi, button, div, form, p } = html;

export function jobForm(file) {
  const [dialect, unreadable, trouble] = [fileOptions(), notice(), notice()];
  const [summary, classes, outcome] = [bdi(), div({ class: "stack" }), verdict()];
  const [remarks, chooser] = [div({ class: "stack tight" }), div()];
  const model = form({ id: "model", onsubmit: submit });
  const waiting = p({ class: "quiet", "aria-busy": "true" }, "Reading the file");
  const again = button({ class: "button", onclick: readAgain }, "Read it again");
  const train = button({ class: "button primary large", form: "model" }, "Train");
  const found = div({ class: "stack", hidden: true }, remarks, chooser, classes);
  const launch = div(
    { class: "card launch", hidden: true },
    train,
    div(outcome.element, trouble.element),
  );
  const first = card({ title: "Columns", note: summary, kind: "numbered" }, [
    waiting,
    unreadable.element,
    again,
    found,
    dialect.element,
  ]);
  const element = div({ class: "stack", onchange: settle }, first, model, launch);
  let [steps, reading, checking, settling] = [null, {}, {}, null];

  /** Asks one thing at a time, until what is shown is of the present choices. */
  function settle() {
    settling ??= catchUp().finally(() => {
      settling = null;
      element.classList.remove("stale");
    });
    return settling;
  }

  async function catchUp() {
    element.classList.add("stale");
    for (;;) {
      await steps?.files.sent();
      if (!isSame(reading.asked, dialect.values())) await read();
      else if (reading.answer && !isSame(checking.asked, job())) await check();
      else return;
    }
  }

  async function read() {
    again.hidden = true;
    reading = await answerTo(`/files/${file.id}/columns`, dialect.values());
    checking = {};
    const { answer: contents, error } = reading;
    fill(summary, [file.name, bytes(file.bytes), ...sizeOf(contents)].join(" · "));
    unreadable.show(error);
    dialect.openIfNamedIn(error ?? "");
    [waiting.hidden, again.hidden] = [true, !error];
    [found, model, launch].forEach((each) => (each.hidden = Boolean(error)));
    if (contents) show(contents);
  }

  function readAgain() {
    reading = {};
    settle();
  }

  function show(contents) {
    const { holds } = contents;
    if (!steps) {
      const columns = holds === "table" ? columnChooser() : labelChooser(holds);
      steps = { columns, models: modelChooser(contents), files: sideFiles(holds, dialect) };
      fill(chooser, columns.element);
      if (holds !== "table") first.ariaLabel = first.querySelector("h2").textContent = "Contents";
      fill(
        model,
        card({ title: "Model", kind: "numbered" }, steps.models.element, steps.files.element),
      );
      requestAnimationFrame(() => first.scrollIntoView({ block: "nearest" }));
    }
    steps.columns.show(contents);
    fill(classes, classLists(null, contents, false));
    fill(remarks, contents.remarks.map(remark));
  }

  async function check() {
    checking = await answerTo("/jobs/preview", job());
    const { asked, answer: preview, error } = checking;
    // A job that is refused has not come far enough to say all that is odd.
    const { remarks: listed, problems } = reading.answer;
    const isWhole = preview && !preview.refusal;
    const said = new Set(
      isWhole ? preview.remarks : [...problems, ...listed, ...(preview?.remarks ?? [])],
    );
    said.delete(preview?.refusal);
    fill(remarks, [...said].map(remark));
    steps.columns.explain(preview, asked.options);
    fill(classes, classLists(preview, reading.answer, Boolean(asked.options.labels)));
    outcome.show(preview, error, reading.answer.holds);
    trouble.show(null);
    const refusal = preview?.refusal ?? "";
    if (!steps.files.openIfNamedIn(refusal)) dialect.openIfNamedIn([refusal, ...said].join());
  }

  function job() {
    const { workers, ...settings } = steps.models.values();
    const given = [dialect, steps.columns, steps.files].map((each) => each.values());
    return { data: file.id, options: Object.assign(settings, ...given), workers };
  }

  /** A preview that broke down, as for want of memory, is no refusal: a worker may have more. */
  async function queue() {
    if (!(await steps.files.sent())) return;
    await settle();
    if (reading.error) return unreadable.element.scrollIntoView({ block: "center" });
    if (checking.answer?.refusal) return outcome.stress();
    try {
      const { id } = await post("/jobs", checking.asked);
      if (element.isConnected) location.hash = `#/jobs/${id}`;
    } catch (error) {
      if (error.message !== checking.error) throw error;
      outcome.stress(); // the same reason stands there already
    }
  }

  function submit(event) {
    event.preventDefault();
    trouble.attemptOnce(train, queue);
  }

  // The browser cannot point at a mistake that is folded away.
  const unfold = ({ target }) => target.closest("details")?.setAttribute("open", "");
  model.addEventListener("invalid", unfold, { capture: true });
  again.hidden = true;
  settle();
  return element;
}

const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);

async function answerTo(route, asked) {
  try {
    return { asked, answer: await patiently(() => post(route, asked)) };
  } catch (error) {
    return { asked, error: error.message };
  }
}

function sizeOf(contents) {
  if (contents?.holds !== "table") return contents ? [contents.holds] : [];
  return [count(contents.rows, "row"), count(contents.columns.length, "column")];
}
