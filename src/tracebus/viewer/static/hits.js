// The text that is being searched for, so that whatever draws a value can mark and unfold it.

import { h } from "./dom.js";

let pattern = null;
let verdicts = new WeakMap();

export function setSought(text) {
  pattern = text ? new RegExp(`(${text.replace(/[^\w\s]/g, "\\$&")})`, "i") : null;
  verdicts = new WeakMap();
}

export const isSearching = () => pattern !== null;

/** Where the first hit in `text` starts, or -1. */
export const firstHit = (text) => (pattern ? text.search(pattern) : -1);

export function holdsHit(value) {
  if (!pattern) return false;
  if (typeof value !== "object" || value === null) return pattern.test(String(value));
  if (!verdicts.has(value)) {
    verdicts.set(
      value,
      Object.entries(value).some(([key, each]) => holdsMember(value, key, each)),
    );
  }
  return verdicts.get(value);
}

export function holdsMember(container, key, value = container[key]) {
  return (!Array.isArray(container) && holdsHit(key)) || holdsHit(value);
}

export function marked(text) {
  if (!pattern) return text;
  return text.split(pattern).map((piece, index) => (index % 2 ? h("mark.hit", piece) : piece));
}

export function revealHit(element) {
  element.querySelector("mark.hit")?.scrollIntoView({ block: "center" });
}
