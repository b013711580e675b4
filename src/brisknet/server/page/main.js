// Starts the page, and shows the view that the address names.

import { compareView } from "./compare.js";
import { jobView } from "./job/view.js";
import { newJobView } from "./new-job/view.js";
import { deliver, dropZones } from "./parts/uploader.js";
import { connection, isRefused } from "./server/api.js";
import { refreshOverview, watchOverview } from "./server/overview.js";
import { storedToken, storeToken, tokenIn } from "./server/token.js";
import { sidebar } from "./sidebar.js";
import { signInView } from "./sign-in.js";
import { switchTheme } from "./theme.js";

const SECONDS_OF_A_HINT = 8;
const [main, aside] = document.querySelectorAll("main, aside");
// There is only ever one form, so that the next job starts from the choices of the last.
const newJob = newJobView();
let [visit, hintTimer] = [new AbortController(), null];

/** A view is given a signal that tells it when the user has gone elsewhere. */
function show(view, { isLocked = false } = {}) {
  visit.abort();
  visit = new AbortController();
  document.body.classList.toggle("locked", isLocked);
  main.replaceChildren(view(visit.signal));
  document.title = `${main.querySelector("h1").textContent} · brisknet`;
  (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
  scrollTo(0, 0);
}

function viewAt(address) {
  const [, place, numbers] = address.match(/^#\/(jobs|compare)\/(\d+(?:,\d+)*)$/) ?? [];
  if (!place) return newJob.open;
  const ids = [...new Set(numbers.split(",").map(Number))];
  return (signal) => (place === "jobs" ? jobView(ids[0], signal) : compareView(ids, signal));
}

function hint(text) {
  const element = Object.assign(document.querySelector("#hint"), {
    textContent: text,
    hidden: false,
  });
  clearTimeout(hintTimer);
  hintTimer = setTimeout(() => (element.hidden = true), 1000 * SECONDS_OF_A_HINT);
}

/** It leaves the address, so that it shows in no bookmark, copied link or screenshot. */
async function adoptTokenFromAddress() {
  const [token, earlier] = [tokenIn(location.hash), storedToken()];
  history.replaceState(null, "", "#/");
  if (earlier && token !== earlier && (!token || (await isRefused(token))))
    hint("That link does not have this server’s token, so the earlier one is kept.");
  else if (token) storeToken(token);
}

async function navigate() {
  if (location.hash.startsWith("#token=")) await adoptTokenFromAddress();
  if (!storedToken()) return askForToken({ wasRefused: false });
  show(viewAt(location.hash));
  refreshOverview();
}

function askForToken({ wasRefused }) {
  show(() => signInView(wasRefused, navigate), { isLocked: true });
}

/** Left to itself, the browser would leave the page to show the file. */
function takeDroppedFile(event) {
  const [file] = event.dataTransfer.files;
  if (!file) return;
  event.preventDefault();
  if (!storedToken()) return;
  if (!dropZones().length) {
    location.hash = "#/";
    newJob.take(file);
  } else if (!deliver(file, event))
    hint(`To say what ${file.name} is for, drop it in one of the boxes.`);
}

connection.addEventListener("refused", () => askForToken({ wasRefused: true }));
connection.addEventListener("lost", () => (document.querySelector("#away").hidden = false));
connection.addEventListener("answered", () => (document.querySelector("#away").hidden = true));
document.querySelector("#theme").addEventListener("click", switchTheme);
document.querySelector("#to-jobs").addEventListener("click", () => {
  aside.focus({ preventScroll: true });
  aside.scrollIntoView();
});
addEventListener("hashchange", navigate);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", takeDroppedFile);

aside.append(...sidebar());
navigate();
watchOverview();
