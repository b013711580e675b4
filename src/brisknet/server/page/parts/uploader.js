// Choosing or dropping a file, and sending it to the server.

import { html } from "../dom.js";
import { bytes } from "../format.js";
import { get, upload } from "../server/api.js";
import { addUpload } from "../server/overview.js";
import { notice } from "./notice.js";

const { button, div, input, label, progress, span, strong } = html;
const NEAR_IN_PIXELS = 48;
const takers = new WeakMap();

/**
 * `onUploaded` is given the server's record of the file, and whatever it throws is shown.
 * `onBusy` hears whether a file is being sent.
 */
export function uploader({ title, hint, onUploaded, onBusy }) {
  const [trouble, meter] = [notice(), progress({ "aria-label": "Upload" })];
  const chooser = input({ type: "file", class: "unseen", onchange: takeChosen });
  const zone = label(
    { class: "drop-zone" },
    chooser,
    strong(title),
    span({ class: "quiet" }, hint),
  );
  const stop = button({ type: "button", class: "button", onclick: () => sending.abort() }, "Stop");
  const underWay = div({ class: "row", hidden: true }, meter, stop);
  let [sending, latest] = [new AbortController(), null];

  function takeChosen() {
    const [file] = chooser.files;
    chooser.value = ""; // so that the same file can be chosen again
    if (file) take(file);
  }

  function take(file) {
    sending.abort();
    const { signal } = (sending = new AbortController());
    latest = trouble.attempt(async () => {
      await onUploaded(await send(file, signal));
      return true;
    });
  }

  async function send(file, signal) {
    showBusy(true);
    try {
      await requireAllowedSize(file, signal);
      return addUpload(await upload(file, (share) => (meter.value = share), signal));
    } finally {
      if (signal === sending.signal) showBusy(false);
    }
  }

  function showBusy(isBusy) {
    [meter.value, underWay.hidden] = [0, !isBusy];
    onBusy?.(isBusy);
  }

  /** Waits until no file is on its way. Gives false if one was, and did not arrive. */
  async function sent() {
    let hasArrived = true;
    while (!underWay.hidden) hasArrived = await latest;
    return Boolean(hasArrived);
  }

  takers.set(zone, take);
  zone.addEventListener("dragover", () => zone.classList.add("hovered"));
  for (const each of ["dragleave", "drop"])
    zone.addEventListener(each, () => zone.classList.remove("hovered"));
  return { element: div({ class: "stack" }, zone, underWay, trouble.element), take, sent };
}

async function requireAllowedSize(file, signal) {
  const most = (await get("/status", signal)).limits.upload_bytes;
  if (file.size <= most) return;
  throw new Error(`${file.name} has ${bytes(file.size)}, and the limit here is ${bytes(most)}.`);
}

export const dropZones = (within = document) =>
  [...within.querySelectorAll(".drop-zone")].filter((each) => each.checkVisibility());

/** Gives a dropped file to the box that it was meant for, and tells whether that was plain. */
export function deliver(file, { target, clientX: x, clientY: y }) {
  function distanceTo(zone) {
    const { left, right, top, bottom } = zone.getBoundingClientRect();
    return Math.hypot(Math.max(left - x, x - right, 0), Math.max(top - y, y - bottom, 0));
  }

  const [all, card] = [dropZones(), target.closest?.(".card")];
  const ofCard = card ? dropZones(card) : [];
  const near = all.filter((each) => all.length === 1 || distanceTo(each) <= NEAR_IN_PIXELS);
  const [nearest] = (ofCard.length ? ofCard : near).sort((a, b) => distanceTo(a) - distanceTo(b));
  const zone = target.closest?.(".drop-zone") ?? nearest;
  takers.get(zone)?.(file);
  return Boolean(zone);
}
