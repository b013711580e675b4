// The token, which opens the server.

import { recall, remember } from "../storage.js";

export const storedToken = () => recall("token");
export const forgetToken = () => remember("token", "");

/** From the token itself, or a link that has it. False if no header could carry it. */
export function storeToken(text) {
  const token = text.split("#token=").at(-1).split("&fingerprint=")[0].trim();
  const isPossible = /^[!-~]+$/.test(token);
  if (isPossible) remember("token", token);
  return isPossible;
}

/** It leaves the address, so that it shows in no bookmark, copied link or screenshot. */
export function adoptTokenFromAddress() {
  if (!location.hash.startsWith("#token=")) return;
  storeToken(location.hash);
  history.replaceState(null, "", "#/");
}
