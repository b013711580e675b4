// One job, from the queue to its results.

import { fill, html, refiller } from "../dom.js";
import { cascade } from "../figures/cascade.js";
import { curves } from "../figures/curves.js";
import { count } from "../format.js";
import { notice } from "../parts/notice.js";
import { badge, card, remark, scroller } from "../parts/pieces.js";
import { refreshOverview, whenDeleted } from "../server/overview.js";
import { isOver, Story } from "../server/story.js";
import { actions } from "./actions.js";
import { modelPhrase, settingsOf } from "./facts.js";
import { predictCard } from "./predict.js";
import { foldsCard, reviewCards, scoresCard, seriesCard } from "./results.js";
import { sweepCards } from "./sweep.js";
import { tiles } from "./tiles.js";

const { bdi, details, div, dl, h1, header, p, pre, progress, span, summary } = html;
const SECONDS_BETWEEN_LOOKS = 0.5;

export function jobView(id, signal) {
  const story = new Story(id);
  const trouble = notice();
  const growth = cascade();
  const lines = log();
  const cards = div({ class: "pair" }, growth.element);
  const upperParts = [heading(id), standing(), headline(), remarks(), curves(signal)];
  const update = () => [...upperParts, growth, lines].forEach((each) => each.update(story));

  async function follow() {
    await story.follow(SECONDS_BETWEEN_LOOKS, signal, update);
    refreshOverview();
    if (story.job.result) cards.append(...(await resultCards(story, signal)));
  }

  function showGone() {
    fill(element, header(h1(`Job ${id}`), p(`There is no job ${id}. It may have been deleted.`)));
  }

  const [top, ...rest] = upperParts.map((each) => each.element);
  const element = div({ class: "stack" }, top, trouble.element, rest, cards, lines.element);
  trouble.attempt(() =>
    follow().catch((it) => (it.status === 404 ? showGone() : Promise.reject(it))),
  );
  whenDeleted(id, signal, showGone);
  return element;
}

async function resultCards(story, signal) {
  const { job } = story;
  const [errors, ...explanation] = await reviewCards(story, signal);
  return [
    job.kind === "sweep" && sweepCards(job.result, signal),
    errors,
    foldsCard(story),
    scoresCard(story),
    seriesCard(story),
    explanation,
    job.state === "finished" && predictCard(story),
  ]
    .flat()
    .filter(Boolean);
}

function heading(id) {
  const trouble = notice();
  const [title, state, about] = [h1(`Job ${id}`), span({ role: "status" }), p({ class: "quiet" })];
  const [buttons, outcome] = [div({ class: "row" }), div({ class: "stack tight", "aria-live": "polite" })];
  const [refillTitle, refillState, refillAbout, refillButtons] = [title, state, about, buttons].map(
    refiller,
  );

  function update(story) {
    const { job, outline, workers } = story;
    const where = workers.length ? [`on ${workers.join(", ")}`] : [];
    const phrases = [`Job ${id}`, modelPhrase(job, outline), ...settingsOf(job), ...where];
    refillTitle(job.name, () => bdi(job.name));
    refillState(job.state, () => badge(job.state));
    refillAbout(phrases, () => phrases.join(" · "));
    refillButtons([isOver(job), job.state === "finished"], () => actions(story, trouble, outcome));
  }

  const top = header({ class: "job-heading" }, div({ class: "row" }, title, state), buttons, about);
  return { element: div({ class: "stack" }, top, trouble.element, outcome), update };
}

/** Its progress, or why there is none. */
function standing() {
  const [meter, words] = [progress({ "aria-label": "Progress" }), p({ class: "quiet" })];
  const [underWay, failure] = [div({ class: "stack tight" }, meter, words), notice()];
  const element = div({ hidden: true }, underWay, failure.element);

  function update({ job }) {
    const { completed, total } = job.progress ?? {};
    if (total > 1) meter.value = completed / total;
    else meter.removeAttribute("value"); // which shows that the end is not known
    words.textContent = progressInWords(job);
    failure.show(job.error);
    underWay.hidden = isOver(job);
    element.hidden = isOver(job) && !job.error;
  }

  return { element, update };
}

function progressInWords({ state, progress, setbacks }) {
  const doing = progress?.status?.replaceAll("  ", " · ") || progress?.title || "reading the data";
  const now = state === "queued" ? "waiting for a worker" : doing;
  return setbacks ? `${now} · after ${count(setbacks, "setback")}` : now;
}

function remarks() {
  const list = div({ class: "stack tight" });
  const element = card({ title: "Remarks", note: "worth a look" }, list);
  const refill = refiller(list);
  element.hidden = true;

  function update(story) {
    refill(story.remarks.size, () => [...story.remarks].map(remark));
    element.hidden = !story.remarks.size;
  }

  return { element, update };
}

function headline() {
  const element = dl({ class: "tiles" });
  const refill = refiller(element);
  const update = (story) => refill([story.job.state, story.steps.at(-1)], () => tiles(story));
  return { element, update };
}

/** It stands open where there are no curves, as while a sweep runs. */
function log() {
  const text = pre();
  const element = details({ class: "card", hidden: true }, summary("Log"), scroller("Log", text));
  let shown = 0;

  function update({ job, log: lines }) {
    if (shown === lines.length) return;
    element.open ||= !shown && job.kind === "sweep" && !isOver(job);
    element.hidden = false;
    shown = lines.length;
    fill(text, lines.join("\n"));
    if (!isOver(job)) text.parentElement.scrollTop = text.scrollHeight;
  }

  return { element, update };
}
