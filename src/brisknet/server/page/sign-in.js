// Asking for the token.

import { html } from "./dom.js";
import { notice } from "./parts/notice.js";
import { storeToken, tokenIn } from "./server/token.js";

const { button, code, form, h1, input, label, p } = html;
const REFUSED = "That is not this server’s token.";

export function signInView(wasRefused, onToken) {
  const entry = input({ type: "password", required: true, autofocus: true, autocomplete: "off" });
  const trouble = notice();
  if (wasRefused) trouble.show(REFUSED);

  function submit(event) {
    event.preventDefault();
    const token = tokenIn(entry.value);
    if (!token) return trouble.show(REFUSED);
    storeToken(token);
    onToken();
  }

  return form(
    { class: "card stack sign-in", onsubmit: submit },
    h1("Welcome"),
    p("Please open the link that ", code("brisknet serve"), " printed, or paste it here."),
    label({ class: "field" }, "Link or token", entry),
    trouble.element,
    button({ class: "button primary" }, "Open"),
  );
}
