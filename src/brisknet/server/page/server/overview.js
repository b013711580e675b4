// The server as a whole: its status, its latest jobs and its uploads, kept fresh.

import { get } from "./api.js";
import { pause } from "./patience.js";
import { storedToken } from "./token.js";

const SECONDS_WHEN_BUSY = 2;
const SECONDS_WHEN_IDLE = 5;
const JOBS_AT_A_TIME = 50;
export const MOST_JOBS = 1000;

/** Tells of each "change" to its `status`, `jobs` and `files`. */
export const overview = Object.assign(new EventTarget(), { status: null, jobs: [], files: [] });
let jobsWanted = JOBS_AT_A_TIME;
let latestRound = 0;

export async function refreshOverview() {
  if (!storedToken()) return;
  const round = ++latestRound;
  const asking = Promise.all([get("/status"), get(`/jobs?limit=${jobsWanted}`), get("/files")]);
  // The connection tells the user of a failure, and the next round tries again.
  const answers = await asking.catch(() => null);
  if (!answers || round !== latestRound) return;
  [overview.status, overview.jobs, overview.files] = answers;
  overview.dispatchEvent(new Event("change"));
}

export const hasUpload = (id) => overview.files.some((each) => each.id === id);

/** Notes an upload at once, lest an answer from before it should seem to say that it is gone. */
export function addUpload(file) {
  if (!hasUpload(file.id)) overview.files.push(file);
  refreshOverview();
  return file;
}

/** Calls back if a job is deleted. Only one that is not among the latest is asked for. */
export function whenDeleted(id, signal, onDeleted) {
  function look() {
    if (overview.jobs.some((each) => each.id === id)) return;
    get(`/jobs/${id}`, signal).catch((error) => error.status === 404 && onDeleted());
  }

  overview.addEventListener("change", look, { signal });
}

export function showMoreJobs() {
  jobsWanted = Math.min(MOST_JOBS, jobsWanted + JOBS_AT_A_TIME);
  return refreshOverview();
}

export async function watchOverview() {
  for (;;) {
    const { queued, running } = overview.status?.jobs ?? {};
    await pause(queued || running ? SECONDS_WHEN_BUSY : SECONDS_WHEN_IDLE);
    await refreshOverview();
  }
}
