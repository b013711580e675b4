// The files that the server already has.

import { html, refiller } from "../dom.js";
import { bytes, moment } from "../format.js";
import { notice } from "../parts/notice.js";
import { remove } from "../server/api.js";
import { overview, refreshOverview } from "../server/overview.js";

const { bdi, button, div, li, p, span, ul } = html;

export function earlierUploads(onChosen) {
  const [list, trouble] = [ul({ class: "chips" }), notice()];
  const title = p({ class: "quiet" }, "Or use an earlier upload");
  const element = div({ class: "stack tight", hidden: true }, title, list, trouble.element);
  const refill = refiller(list);

  /** `chosen` is an upload's id. */
  function update(chosen) {
    const hadFocus = list.contains(document.activeElement);
    const files = overview.files.toReversed();
    refill([files, chosen], () => files.map((file) => chip(file, file.id === chosen)));
    element.hidden = !files.length;
    if (hadFocus && !list.contains(document.activeElement))
      list.querySelector("[aria-pressed=true]")?.focus();
  }

  function chip(file, isChosen) {
    const facts = span({ class: "quiet" }, `${bytes(file.bytes)}, ${moment(file.created)}`);
    const use = { "aria-pressed": String(isChosen), onclick: () => onChosen(file) };
    const drop = { "aria-label": `Delete ${file.name}`, onclick: () => discard(file) };
    return li({ class: "chip" }, button(use, bdi(file.name), facts), button(drop, "×"));
  }

  function discard(file) {
    if (!confirm(`Delete ${file.name} from the server? Models trained on it stay.`)) return;
    trouble.attempt(() => remove(`/files/${file.id}`).finally(refreshOverview));
  }

  return { element, update };
}
