// Building elements. Text only ever enters the page as text nodes; nothing here parses markup.

import { count } from "./format.js";
import { runsLink } from "./links.js";

const ICONS = {
  alert: "M8 2 1.5 13.5h13zM8 6.5v3M8 11.5v.01",
  bulb: "M6 14h4M6 11.5c0-2-2.2-2.5-2.2-5.3a4.2 4.2 0 0 1 8.4 0c0 2.8-2.2 3.3-2.2 5.3z",
  check: "M3 8.5 6.5 12 13 4.5",
  chevron: "M6 4l4 4-4 4",
  close: "M4 4l8 8M12 4l-8 8",
  columns: "M2 3h12v10H2zM8 3v10",
  copy: "M5.5 5.5h8v8h-8zM10.5 3v-.5h-8v8H3",
  fold: "M5 2.5l3 3 3-3M5 13.5l3-3 3 3M3 8h10",
  keyboard: "M1.5 4h13v8h-13zM4 6.5v.01M6.7 6.5v.01M9.3 6.5v.01M12 6.5v.01M5 9.5h6",
  link: "M6.5 9.5l3-3M7 4.5l1-1a3.1 3.1 0 0 1 4.5 4.5l-1 1M9 11.5l-1 1A3.1 3.1 0 0 1 3.5 8l1-1",
  logo: "M2.5 3.5h11M5 8h5M8 12.5h5.5",
  retry: "M13 8a5 5 0 1 1-1.6-3.7L13 6M13 2.5V6H9.5",
  search: "M7 12A5 5 0 1 0 7 2a5 5 0 0 0 0 10zM10.7 10.7 14 14",
  stop: "M4 4h8v8H4z",
  swap: "M3 5.5h10L10.5 3M13 10.5H3L5.5 13",
  theme: "M13.5 9.5A5.8 5.8 0 0 1 6.5 2.5a5.8 5.8 0 1 0 7 7z",
  zoom: "M2 3v10M14 3v10M4.5 8h7M6.5 6l-2 2 2 2M9.5 6l2 2-2 2",
};

/** `h("a.link", {href, onclick, "--width": 3}, "text", child)`. False and null are left out. */
export function h(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return fill(element, ...rest);
}

export function fill(element, ...children) {
  const present = (child) => child != null && child !== false && child !== "";
  element.replaceChildren(...children.flat(Infinity).filter(present).map(inReadingOrder));
  return element;
}

/** A mark that overrides the direction of text could make one name read as another. */
function inReadingOrder(child) {
  if (typeof child !== "string") return child;
  return child.replace(/[\u202a-\u202e]/g, (mark) => `\\u${mark.charCodeAt(0).toString(16)}`);
}

const drawnFrom = new WeakMap();

/** Redraw only if `state` has changed, so that selected text survives a live update. */
export function redraw(element, state, draw) {
  const text = JSON.stringify(state);
  if (drawnFrom.get(element) === text) return;
  drawnFrom.set(element, text);
  const controls = () => [...element.querySelectorAll("a, button, input")];
  const focused = element.matches(":focus-within")
    ? controls().indexOf(document.activeElement)
    : -1;
  fill(element, draw());
  if (focused >= 0) controls()[focused]?.focus();
}

export function icon(name) {
  const create = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const svg = create("svg");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(create("path")).setAttribute("d", ICONS[name]);
  return svg;
}

export function iconButton(name, label, onclick) {
  return h("button.quiet", { title: label, "aria-label": label, onclick }, icon(name));
}

export function copyButton(label, text, iconName = "copy") {
  const button = iconButton(iconName, label, async () => {
    try {
      await navigator.clipboard.writeText(text());
    } catch {
      // Browsers keep the clipboard from pages that come over plain HTTP from another machine.
      prompt("Copy this:", text());
      return;
    }
    fill(button, icon("check"));
    setTimeout(() => fill(button, icon(iconName)), 1200);
  });
  return button;
}

/** How long a search waits for more typing. */
export const TYPING_PAUSE_MS = 150;

export function searchBox(label, value, oninput) {
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, value });
  input.addEventListener("input", () => oninput(input.value.trim()));
  return [h("label.search", icon("search"), input, h("kbd", "/")), input];
}

export function statusBadge(status) {
  return h("span.status", { "data-status": status }, status === "active" ? "running" : status);
}

export function phaseChip(phase) {
  return h("span.phase", { "data-phase": phase }, phase);
}

/** A filter, with the `number` of things that it would leave. */
export function chip(label, number, pressed, onclick, title) {
  const attributes = { "aria-pressed": `${pressed}`, title, onclick };
  return h("button.chip", attributes, label, h("b", count(number)));
}

/** Labelled figures, from `[label, value, tooltip]`. Those without a value are left out. */
export function facts(...entries) {
  const fact = ([label, value, title]) => h("div", { title }, h("dt", label), h("dd", value));
  return h("dl.facts", entries.filter(([, value]) => value).map(fact));
}

export function section(title, body, ...tools) {
  return h("section", { "aria-label": title }, h("header", h("h3", title), tools), body);
}

export function notice(tone, text) {
  const content = text instanceof Element ? text : h("span", text);
  return h(".notice", { "data-tone": tone }, icon(tone === "info" ? "bulb" : "alert"), content);
}

export function emptyState(title, advice, ...content) {
  return h(".empty", h("h2", title), h("p", advice), content);
}

/** What stands in for a page that cannot be shown. */
export function deadEnd(title, reason) {
  return emptyState(title, reason, h("a.button", { href: runsLink() }, "See all runs"));
}

/** A placeholder that `draw` replaces once `promise` is kept, or that says why it was not. */
export function awaiting(promise, draw, ondrawn) {
  const holder = h(".awaited", h("p.loading", "Loading…"));
  promise.then(draw).then(
    (content) => {
      fill(holder, content);
      ondrawn?.(holder);
    },
    (error) => fill(holder, notice("bad", error.message)),
  );
  return holder;
}

/**
 * Draw the first `size` of `items`, and more of them at each press of a button. If `sought` is the
 * position of one further on, that is drawn too.
 */
export function paged(items, size, draw, sought = -1) {
  const page = (from, end, shown) => {
    const drawn = items.slice(from, Math.min(from + shown, end)).map(draw);
    const left = end - from - shown;
    if (left <= 0) return drawn;
    const onclick = () => more.replaceWith(...page(from + shown, end, size));
    const more = h("button.more", { onclick }, `Show more (${count(left)} left)`);
    return [...drawn, more];
  };
  if (sought < size) return page(0, items.length, size);
  return [...page(0, sought, Math.min(size, 3)), ...page(sought, items.length, size)];
}

/** Two panes with a divider that can be dragged, or moved with the arrow keys. */
export function split(main, panel) {
  const divider = h(".divider", { role: "separator", tabindex: 0, "aria-label": "Resize panes" });
  const panes = h(".split", main, divider, panel);
  const resize = (width) => panes.style.setProperty("--panel", `${width}px`);
  divider.addEventListener("pointerdown", (event) => divider.setPointerCapture(event.pointerId));
  divider.addEventListener("pointermove", (event) => {
    if (divider.hasPointerCapture(event.pointerId)) resize(innerWidth - event.clientX);
  });
  divider.addEventListener("keydown", (event) => {
    const change = { ArrowLeft: 40, ArrowRight: -40 }[event.key];
    if (!change) return;
    resize(panel.offsetWidth + change);
    event.stopPropagation();
  });
  return panes;
}
