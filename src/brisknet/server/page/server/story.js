// All that a job has told so far.

import { get } from "./api.js";
import { patiently, pause } from "./patience.js";

export const isOver = (job) => job.state !== "queued" && job.state !== "running";

export class Story {
  job = null;
  outline = null;
  workers = [];
  /** What is odd in the data or the options. A job that is resumed says it all again. */
  remarks = new Set();
  /** How the data was understood, and what has been done. */
  log = [];
  /** The points of its curves, each an event of the kind "epoch". */
  steps = [];
  /** A cascade that has learnt little starts again, more boldly. */
  hasRegrown = false;
  /** The seconds of training in each attempt, as far as its steps tell. */
  attempts = [];
  /** It went on from the checkpoint of another job, whose time it does not know. */
  wasResumed = false;
  #latest = 0;
  #resumes = false;
  #earlierSeconds = 0;

  constructor(id) {
    this.id = id;
  }

  /** Calls back after each look, until all is told. It throws if the job is deleted. */
  async follow(secondsApart, signal, onNews) {
    for (;;) {
      const look = () => get(`/jobs/${this.id}/events?after=${this.#latest}`, signal);
      const { job, events } = await patiently(look);
      this.job = job;
      events.forEach((event) => this.#hear(event));
      if (isOver(job) && events.length) continue;
      onNews(this);
      if (isOver(job)) return;
      await pause(job.state === "queued" ? 2 * secondsApart : secondsApart);
    }
  }

  /** The seconds of training in all its attempts. Its result counts only the last. */
  get seconds() {
    const earlier = this.attempts.slice(0, -1).reduce((sum, each) => sum + each, 0);
    return earlier + (this.job.result?.seconds ?? this.attempts.at(-1));
  }

  /** The values of one curve, without its gaps. */
  values(name) {
    return this.steps.map((step) => step[name]).filter(Number.isFinite);
  }

  #hear(event) {
    this.#latest = event.number;
    if (event.kind === "started") this.#start(event);
    if (event.kind === "remark" && event.odd) this.remarks.add(event.text);
    if (event.kind === "remark" && !event.odd) this.log.push(event.text);
    if (event.kind === "outline") this.outline = event;
    if (event.kind === "epoch") this.#step(event);
  }

  #start({ workers, resumed }) {
    [this.workers, this.#resumes] = [workers, true];
    if (!this.attempts.length) this.wasResumed = resumed;
    this.attempts.push(0);
    this.log.push(`${resumed ? "Resumed" : "Started"} on ${workers.join(", ")}.`);
  }

  /** After a setback, the steps since the checkpoint come again, on a clock that starts at 0. */
  #step(step) {
    this.hasRegrown ||= !this.#resumes && step.epoch === 0 && this.steps.length > 1;
    while (this.steps.at(-1)?.epoch >= step.epoch) this.steps.pop();
    if (this.#resumes) this.#earlierSeconds = this.steps.at(-1)?.seconds ?? 0;
    this.#resumes = false;
    this.attempts.splice(-1, 1, step.seconds);
    // A forecast's score is here of scaled changes, which says little of its values.
    if (this.job.options?.lags) step.validation_score = null;
    this.steps.push({ ...step, seconds: this.#earlierSeconds + step.seconds });
  }
}
