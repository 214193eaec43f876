// Where data comes from: the server, or the answers that an exported file carries with it.

const embedded = document.getElementById("recording");
const RETRY_MS = 1000;
const LONGEST_CLICK_MS = 300;
const INNER_ESCAPE = /\\\\u([\da-fA-F]{4})/g;

export const exportedRun = embedded?.dataset.run;

/** Keeps the digits of whole numbers that are too large for a double, as ids often are. */
export function parse(text) {
  if (!/[\s:,[]-?\d{16,}[\s,\]}]/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, context) => {
    const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return rounded && context ? JSON.rawJSON(context.source) : value;
  });
}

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

// An exported file holds lines in pairs: a question, and its answer as JSON.
const answers = new Map();
const lines = embedded?.textContent.split("\n") ?? [];
for (let i = 0; i + 1 < lines.length; i += 2) answers.set(JSON.parse(lines[i]), lines[i + 1]);

async function askFile(route, { run, cursor, ...parameters }) {
  if (route === "search") return searchFile(parameters.text);
  const answer = answers.get([route, ...Object.values(parameters)].join(" "));
  if (answer === undefined) throw new Error("This file does not hold that.");
  return parse(answer);
}

function searchFile(text) {
  const wanted = JSON.stringify(text).slice(1, -1).toLowerCase();
  const found = new Set();
  for (const [question, answer] of answers) {
    const [route, id] = question.split(" ");
    if (route !== "step" && route !== "value") continue;
    const { step = {}, values = { whole: parse(answer) } } = parse(answer);
    const labels = [step.name, step.phase, step.status, step.model];
    const error = [step.error?.type, step.error?.message].filter(Boolean).join(": ");
    const searched = [...labels, error, ...Object.values(values).map(({ value }) => value)];
    const text = JSON.stringify(searched.filter((part) => part != null));
    const unescaped = text.replace(INNER_ESCAPE, (_, hex) => String.fromCharCode(`0x${hex}`));
    if ((text + unescaped).toLowerCase().includes(wanted)) found.add(Number(id));
  }
  return [...found];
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
