// The queue, the jobs that are over, and the workers.

import { MOST_COMPARED } from "./compare.js";
import { fill, html, refiller } from "./dom.js";
import { count, moment, number } from "./format.js";
import { modelPhrase } from "./job/facts.js";
import { badge } from "./parts/pieces.js";
import { MOST_JOBS, overview, showMoreJobs } from "./server/overview.js";

const { a, bdi, button, div, h2, header, input, li, p, progress, section, span, strong, ul } = html;

export const sidebar = () => [jobsPanel(), workersPanel()];

function jobsPanel() {
  const [summary, list, rows] = [span({ class: "quiet" }), ul(), new Map()];
  const none = p({ class: "quiet" }, "None yet.");
  const more = button({ class: "button", hidden: true, onclick: showMoreJobs }, "Show older jobs");
  const compare = compareButton(list);

  function update() {
    const { jobs, status } = overview;
    const total = Object.values(status.jobs).reduce((sum, each) => sum + each, 0);
    let place = status.jobs.queued; // of the newest in the queue
    for (const job of jobs) {
      if (!rows.has(job.id)) rows.set(job.id, jobRow(job));
      rows.get(job.id).update(job, job.state === "queued" ? place-- : null);
    }
    arrange(
      list,
      jobs.map((job) => rows.get(job.id).element),
    );
    fill(
      summary,
      `${number(status.jobs.running ?? 0)} running · ${number(status.jobs.queued ?? 0)} queued`,
    );
    none.hidden = total > 0;
    more.hidden = jobs.length >= Math.min(total, MOST_JOBS);
    compare.update();
  }

  overview.addEventListener("change", update);
  const body = div({ class: "job-list" }, list, none, more);
  return section(
    { class: "jobs", "aria-label": "Jobs" },
    header(h2("Jobs"), summary),
    body,
    compare.element,
  );
}

/** Rows that stay are not moved, since that would take the focus from them. */
function arrange(list, elements) {
  const wanted = new Set(elements);
  [...list.children].filter((each) => !wanted.has(each)).forEach((each) => each.remove());
  elements.forEach((each, place) => {
    if (list.children[place] !== each) list.insertBefore(each, list.children[place] ?? null);
  });
}

function jobRow({ id, name }) {
  const [link, tick] = [a({ href: `#/jobs/${id}` }), input({ type: "checkbox", value: id })];
  const refill = refiller(link);
  tick.ariaLabel = `Compare job ${id}`;

  function update(job, place) {
    link.ariaCurrent = location.hash === link.hash ? "page" : null;
    refill([job.state, job.progress, place], () => [
      strong(span({ class: "quiet" }, `#${id} `), bdi(name)),
      stateOf(job, place),
      bdi({ class: "quiet" }, modelPhrase(job)),
      job.progress && progress({ value: job.progress.completed, max: job.progress.total || 1 }),
    ]);
  }

  return { element: li({ class: "job-row" }, tick, link), update };
}

function stateOf(job, place) {
  if (job.state === "finished") return span({ class: "quiet" }, moment(job.ended));
  return badge(job.state, place > 0 ? `queued · ${place}` : job.state);
}

function compareButton(list) {
  const ticked = () => [...list.querySelectorAll(":checked")].map((each) => each.value).reverse();
  const element = button({ class: "button" });

  function update() {
    const { length } = ticked();
    element.hidden = list.children.length < 2;
    element.disabled = length < 2 || length > MOST_COMPARED;
    fill(
      element,
      element.disabled ? `Tick 2 to ${MOST_COMPARED} jobs to compare` : `Compare ${length} jobs`,
    );
  }

  element.addEventListener("click", () => (location.hash = `#/compare/${ticked()}`));
  list.addEventListener("change", update);
  update();
  return { element, update };
}

function workersPanel() {
  const [summary, list] = [span({ class: "quiet" }), ul({ class: "worker-list" })];
  const refill = refiller(list);
  const none = li({ class: "quiet" }, "None, so jobs wait until a machine is lent.");

  overview.addEventListener("change", () => {
    const { workers } = overview.status;
    const busy = workers.filter((each) => each.job).length;
    fill(summary, `${number(busy)} of ${number(workers.length)} busy`);
    refill(workers, () => (workers.length ? workers.map(workerRow) : none));
  });
  return section({ "aria-label": "Workers" }, header(h2("Workers"), summary), list);
}

function workerRow({ name, host, threads, job }) {
  return li(
    { class: job ? "worker busy" : "worker", title: `${name} on ${host}` },
    bdi(name),
    span({ class: "quiet" }, count(threads, "thread")),
    job ? a({ href: `#/jobs/${job}` }, `job ${job}`) : span({ class: "quiet" }, "idle"),
  );
}
