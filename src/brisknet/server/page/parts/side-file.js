// An upload that is the value of an option.

import { fill, html } from "../dom.js";
import { hasUpload, overview } from "../server/overview.js";
import { uploader } from "./uploader.js";

const { bdi, button, div, span, strong } = html;

/** Like any control of the form, it tells of a "change". */
export function sideFile(name, title, hint) {
  const { element: chooser, sent } = uploader({ title, hint, onUploaded: show });
  const clear = button({ type: "button", class: "button", onclick: () => show(null) }, "Remove");
  const shown = div({ class: "row" });
  const element = div({ class: "slim stack tight" }, chooser, shown);
  let chosen = null;

  function show(file) {
    chosen = file;
    fill(shown, file && [span(strong(title), ": ", bdi(file.name)), clear]);
    element.dispatchEvent(new Event("change", { bubbles: true }));
  }

  overview.addEventListener("change", () => chosen && !hasUpload(chosen.id) && show(null));
  return { name, element, sent, file: () => chosen };
}
