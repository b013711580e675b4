// The place where a refusal or a failure is explained.

import { html } from "../dom.js";
import { Away, connection } from "../server/api.js";

const BACK = "The server was away, and is back. Please try that again.";

export function notice() {
  const element = html.p({ class: "notice", role: "alert", hidden: true });

  function show(text) {
    element.textContent = text ?? "";
    element.hidden = !text;
  }

  /** Gives what the work gives, or else undefined. To be called off is no failure. */
  async function attempt(work) {
    show(null);
    try {
      return await work();
    } catch (error) {
      if (error.name !== "AbortError") show(error.message);
      const mend = () => element.textContent === error.message && show(BACK);
      if (error instanceof Away) connection.addEventListener("answered", mend, { once: true });
    }
  }

  /** For a button that takes a while. It is not disabled, since that would take its focus. */
  async function attemptOnce(button, work) {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    await attempt(work);
    button.ariaBusy = null;
  }

  return { element, show, attempt, attemptOnce };
}
