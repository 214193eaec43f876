// Where data comes from: the server, or the answers that an exported file carries with it.

import { askFile, embedded } from "./exported.js";
import { parse } from "./parse.js";

const RETRY_MS = 1000;
const LONGEST_CLICK_MS = 300;

export const exportedRun = embedded?.dataset.run;

export function rememberToken(token) {
  sessionStorage.setItem("token", token);
}

async function askServer(route, parameters, signal) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const url = `api/${route}?${new URLSearchParams(parameters)}`;
  const response = await fetch(url, { headers, signal }).catch(() => {
    throw new Error("The viewer cannot be reached. Is `tracebus view` still running?");
  });
  const text = await response.text();
  // The list holds no recorded values, and does arithmetic on its numbers.
  if (response.ok) return route === "runs" ? JSON.parse(text) : parse(text);
  if (response.status === 401) dispatchEvent(new Event("token-needed"));
  const isJson = response.headers.get("Content-Type") === "application/json";
  throw new Error(isJson ? JSON.parse(text).error : text);
}

export const ask = embedded ? askFile : askServer;

export const sleep = (ms) => new Promise((resume) => setTimeout(resume, ms));

// A button that is redrawn between its press and its release is never clicked.
let click;
addEventListener("pointerdown", () => (click = sleep(LONGEST_CLICK_MS)));

/**
 * Ask again and again for what has changed, until `signal` aborts. `onAnswer` returns how many
 * milliseconds to wait. `onTrouble` gets each error, and null once the trouble is over.
 */
export async function follow(route, parameters, signal, onAnswer, onTrouble) {
  let cursor = "";
  while (!signal.aborted) {
    const outcome = await ask(route, { ...parameters, cursor }, signal).catch((error) => error);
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
