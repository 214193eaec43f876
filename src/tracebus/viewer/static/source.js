// Where data comes from: the server, or the answers that an exported file carries with it.

import { askFile, embedded } from "./exported.js";
import { parse } from "./parse.js";
import { storedToken } from "./token.js";

const RETRY_MS = 1000;
const LONGEST_CLICK_MS = 300;
const PATIENCE_MS = 4000;
const SILENT =
  "The viewer does not answer. It may be busy or hung, so this page may be out of date.";

export const exportedRun = embedded?.dataset.run;

/** The server cannot be reached, which may pass. */
export class Unreachable extends Error {}

async function request(path, options) {
  const token = storedToken();
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  let response, text;
  try {
    response = await fetch(`api/${path}`, { ...options, headers });
    text = await response.text();
  } catch {
    throw new Unreachable("The viewer cannot be reached. Is `tracebus view` still running?");
  }
  if (response.ok) return text;
  if (response.status === 401) dispatchEvent(new Event("token-needed"));
  const isJson = response.headers.get("Content-Type") === "application/json";
  throw new Error(isJson ? JSON.parse(text).error : text);
}

async function askServer(route, parameters, signal) {
  const text = await request(`${route}?${new URLSearchParams(parameters)}`, { signal });
  // These hold no recorded values, and their pages do arithmetic on the numbers.
  return ["runs", "stats"].includes(route) ? JSON.parse(text) : parse(text);
}

export const ask = embedded ? askFile : askServer;

export function tell(route, content) {
  const headers = { "Content-Type": "application/json" };
  return request(route, { method: "POST", headers, body: JSON.stringify(content) });
}

export const sleep = (ms) => new Promise((resume) => setTimeout(resume, ms));

// A button that is redrawn between its press and its release is never clicked.
let click;
addEventListener("pointerdown", () => (click = sleep(LONGEST_CLICK_MS)));

/**
 * Ask again and again for what has changed, until `signal` aborts. `onAnswer` returns how many
 * milliseconds to wait. `onTrouble` gets each error, and null once the trouble is over. While an
 * answer is late, it gets an error that `isLate`.
 */
export async function follow(route, parameters, signal, onAnswer, onTrouble) {
  let cursor = "";
  while (!signal.aborted) {
    const late = Object.assign(new Error(SILENT), { isLate: true });
    const alarm = setTimeout(() => signal.aborted || onTrouble(late), PATIENCE_MS);
    const outcome = await ask(route, { ...parameters, cursor }, signal).catch((error) => error);
    clearTimeout(alarm);
    await click;
    if (signal.aborted) return;
    const failed = outcome instanceof Error;
    onTrouble(failed ? outcome : null);
    if (!failed) cursor = outcome.cursor;
    const pause = failed ? RETRY_MS : onAnswer(outcome);
    if (embedded) return;
    await sleep(pause);
    if (document.hidden) {
      await new Promise((resume) => addEventListener("visibilitychange", resume, { once: true }));
    }
  }
}
