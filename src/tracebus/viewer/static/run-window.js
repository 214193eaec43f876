// The part of the list of runs that the page has asked the server for, kept up to date.

import { follow } from "./source.js";

const LIVE_POLL_MS = 500;
const POLL_MS = 1000;
// The server sends 100 runs at a time.
const MARGIN = 25;

export class RunWindow {
  /** As long as the whole list. A run that has not been fetched is null. */
  runs = [];
  /** The latest answer that had runs, and the server's time. */
  answer;
  now;
  #frame;
  #onchange;
  #following;
  #query = "";
  #from = 0;
  #arrival = Promise.resolve();

  /** `onchange` gets the runs as they were, or nothing if only the time has passed. */
  constructor(frame, onchange) {
    this.#frame = frame;
    this.#onchange = onchange;
  }

  /** Resolves once the runs are those that were last asked for. */
  async settled() {
    for (let awaited; awaited !== this.#arrival;) await (awaited = this.#arrival);
  }

  ask(query, around = 0) {
    this.#following?.abort();
    this.#following = new AbortController();
    const signal = AbortSignal.any([this.#frame.signal, this.#following.signal]);
    const { promise, resolve } = Promise.withResolvers();
    signal.addEventListener("abort", resolve);
    [this.#query, this.#from, this.#arrival] = [query, Math.max(0, around - MARGIN), promise];
    const parameters = { ...Object.fromEntries(new URLSearchParams(query)), from: this.#from };
    const onAnswer = (answer) => {
      this.#take(answer);
      resolve();
      return this.answer.statuses.active ? LIVE_POLL_MS : POLL_MS;
    };
    follow("runs", parameters, signal, onAnswer, this.#frame.setTrouble);
  }

  /** Fetch the runs from `first` up to `end`, unless they have been asked for. */
  cover(first, end) {
    const isAsked =
      first >= this.#from && Math.min(end, this.runs.length) <= this.#from + 4 * MARGIN;
    if (!isAsked && this.answer) this.ask(this.#query, Math.max(first, end - 3 * MARGIN));
  }

  #take(answer) {
    this.now = answer.now;
    if (!answer.runs) return this.#onchange();
    const before = this.runs;
    this.answer = answer;
    this.runs = Array(answer.count).fill(null);
    answer.runs.forEach((run, index) => (this.runs[answer.from + index] = run));
    this.#onchange(before);
  }
}
