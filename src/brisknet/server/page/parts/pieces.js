// Small things that several views are built from.

import { html } from "../dom.js";

const { div, h2, header, p, section, span, table, tbody, th, thead, tr } = html;

export function card({ title, note, kind = "" }, ...content) {
  const head = header(h2(title), note && p({ class: "quiet" }, note));
  return section({ class: `card stack ${kind}`, "aria-label": title }, head, content);
}

export const badge = (kind, text = kind) => span({ class: "badge", "data-kind": kind }, text);

/** Something odd in the data or the options, which the user should look at. */
export const remark = (text) => p({ class: "remark" }, text);

export function swatch(colour) {
  const element = span({ class: "swatch" });
  element.style.background = `var(--${colour})`;
  return element;
}

/** What may be too large for the screen scrolls by itself, also from the keyboard. */
export function scroller(name, content) {
  return div({ class: "scroller", tabindex: 0, role: "group", "aria-label": name }, content);
}

export function listing(name, headings, rows, kind = "") {
  const head = thead(tr(headings.map((each) => th({ scope: "col" }, each))));
  return scroller(name, table({ class: `listing ${kind}` }, head, tbody(rows)));
}
