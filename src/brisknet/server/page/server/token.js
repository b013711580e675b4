// The token, which opens the server.

import { recall, remember } from "../storage.js";

export const storedToken = () => recall("token");
export const storeToken = (token) => remember("token", token);
export const forgetToken = () => storeToken("");

/** From the token itself, or a link that has it. Null if no header could carry it. */
export function tokenIn(text) {
  const token = text.split("#token=").at(-1).split("&fingerprint=")[0].trim();
  return /^[!-~]+$/.test(token) ? token : null;
}
