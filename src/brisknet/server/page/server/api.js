// Requests to the server.

import { forgetToken, storedToken } from "./token.js";

const FROM_A_PROXY_WITH_NO_SERVER = [502, 503, 504];
const [SECONDS_UNTIL_MISSED, SECONDS_UNTIL_GIVEN_UP] = [6, 60];

/** Tells when the server has "answered", is "lost", or has "refused" the token. */
export const connection = new EventTarget();
const announce = (news) => connection.dispatchEvent(new Event(news));

export class Away extends Error {
  message = "The server did not answer. Try again when it is back.";
}

/** The server answers all that is got at once, so one that is silent for long has hung. */
export async function get(route, signal) {
  const missing = setTimeout(() => announce("lost"), 1000 * SECONDS_UNTIL_MISSED);
  const asking = request("GET", route, { signal, seconds: SECONDS_UNTIL_GIVEN_UP });
  return (await asking.finally(() => clearTimeout(missing))).json();
}

/** Tells whether the server refuses a token, which need not be the stored one. */
export async function isRefused(token) {
  const asking = fetch("api/status", { headers: { Authorization: `Bearer ${token}` } });
  return (await asking.catch(() => null))?.status === 401;
}

export async function post(route, body, signal) {
  return (await request("POST", route, { body, signal })).json();
}

export const remove = (route) => request("DELETE", route);

/** A plain link cannot carry the token, so the file is fetched first. Gives its name, remarks and report. */
export async function download(route, body) {
  const response = await request(body ? "POST" : "GET", route, { body });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob());
  link.download = fileNameIn(response.headers.get("Content-Disposition"));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  const remarks = JSON.parse(response.headers.get("Brisknet-Remarks") ?? "[]");
  const report = JSON.parse(response.headers.get("Brisknet-Report") ?? "{}");
  return { name: link.download, remarks, report };
}

/** By XMLHttpRequest, since fetch does not tell what share has been sent. */
export function upload(file, onProgress, signal) {
  return new Promise((resolve, reject) => {
    const [sending, token] = [new XMLHttpRequest(), storedToken()];
    sending.open("POST", `api/files?${new URLSearchParams({ name: file.name })}`);
    sending.setRequestHeader("Authorization", `Bearer ${token}`);
    sending.responseType = "json";
    sending.upload.onprogress = ({ loaded, total }) => onProgress(loaded / (total || 1));
    sending.onload = () => {
      const { status, response } = sending;
      return status === 201 ? resolve(response) : reject(refusal(status, response, token));
    };
    sending.onerror = () => reject(new Error(`${file.name} could not be read or sent.`));
    sending.onabort = () => reject(signal.reason);
    signal.addEventListener("abort", () => sending.abort());
    sending.send(file);
  });
}

async function request(method, route, { body, signal, seconds } = {}) {
  const token = storedToken();
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const late = new AbortController();
  const timer = seconds && setTimeout(() => late.abort(), 1000 * seconds);
  const either = AbortSignal.any([late.signal, signal].filter(Boolean));
  const options = { method, headers, signal: either, body: body && JSON.stringify(body) };
  const response = await fetch(`api${route}`, options).catch(() => null);
  clearTimeout(timer);
  signal?.throwIfAborted();
  if (!response || FROM_A_PROXY_WITH_NO_SERVER.includes(response.status)) {
    announce("lost");
    throw new Away();
  }
  announce("answered");
  if (response.ok) return response;
  throw refusal(response.status, await response.json().catch(() => null), token);
}

function refusal(status, answer, token) {
  // A late answer about an earlier token must not throw out the new one.
  if (status === 401 && token && token === storedToken()) {
    forgetToken();
    announce("refused");
  }
  const reason = answer?.detail ?? `The server failed, with status ${status}.`;
  return Object.assign(new Error(reason), { status });
}

function fileNameIn(disposition) {
  const [, escaped] = disposition.match(/filename\*=utf-8''(.+)/i) ?? [];
  return escaped ? decodeURIComponent(escaped) : disposition.match(/filename="(.+)"/)[1];
}
