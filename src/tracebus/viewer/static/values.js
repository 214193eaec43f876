// Recorded values as collapsible JSON, and their changes. What is out of sight is drawn on request.

import { awaiting, fill, h, notice, paged } from "./dom.js";
import { count, plural, size } from "./format.js";
import { firstHit, holdsHit, holdsMember, isSearching, marked, revealHit } from "./hits.js";

const MEMBERS_A_PAGE = 100;
const CHANGES_A_PAGE = 25;
const FIRST_CHARACTERS = 1500;
// A browser takes seconds to lay out megabytes of text.
const MORE_CHARACTERS = 200_000;
const PREVIEW_CHARACTERS = 80;
// Containers start open until about this many lines are in sight.
const OPEN_LINES = 40;
const OPEN_LINES_OF_A_CHANGE = 12;
// SVG is not among them, and neither is any address: nothing is fetched for a trace.
const INLINE_IMAGE = /^data:image\/(bmp|png|jpeg|gif|webp);base64,[\w+/=]+$/;

function isContainer(value) {
  return typeof value === "object" && value !== null && !JSON.isRawJSON?.(value);
}

export function isEmpty(value) {
  return value == null || (isContainer(value) && Object.keys(value).length === 0);
}

export function asText(value) {
  return typeof value === "string" ? value : JSON.stringify(value, null, 2);
}

export function longText(spec, text, shown = FIRST_CHARACTERS) {
  const element = h(spec);
  const show = (start, end) => {
    const left = text.length - end;
    const label =
      left > MORE_CHARACTERS ? `Show more (${count(left)} characters left)` : "Show all";
    const more = h("button.more", { onclick: () => show(start, end + MORE_CHARACTERS) }, label);
    const onclick = () => show(Math.max(0, start - MORE_CHARACTERS), end);
    const earlier = start > 0 && [h("button.more", { onclick }, "Show earlier"), " …"];
    const isCut = left > 100;
    return fill(
      element,
      earlier,
      marked(text.slice(start, isCut ? end : undefined)),
      isCut && ["… ", more],
    );
  };
  const hit = firstHit(text);
  const start = hit > shown - 100 ? hit - 200 : 0;
  return show(start, start + shown);
}

export function jsonTree(value, lines = OPEN_LINES) {
  if (isImage(value)) return h(".json", scalar(value));
  if (typeof value === "string" && value) return h(".json", longText(".text", value));
  if (!isContainer(value) || isEmpty(value)) return h(".json", scalar(value));
  return h(".json", lines ? members(value, { lines }) : member(null, value, { lines }));
}

export function isImage(value) {
  return typeof value === "string" && INLINE_IMAGE.test(value);
}

function scalar(value) {
  if (isImage(value)) return h("img", { src: value, alt: "A recorded image" });
  if (typeof value === "string") return longText("span.string", value);
  const isNumber = typeof value === "number" || JSON.isRawJSON?.(value);
  return h(isNumber ? "span.number" : "span.constant", marked(JSON.stringify(value)));
}

function members(container, room) {
  const keys = Object.keys(container);
  room.lines -= keys.length;
  const hit = isSearching() ? keys.findIndex((key) => holdsMember(container, key)) : -1;
  return paged(keys, MEMBERS_A_PAGE, (key) => member(key, container[key], room), hit);
}

function member(key, value, room) {
  const label = key !== null && h("span.key", marked(key));
  if (!isContainer(value) || isEmpty(value)) return h(".member", label, scalar(value));
  const length = Object.keys(value).length;
  const extent = plural(length, Array.isArray(value) ? "item" : "key");
  const summary = h("summary", label, h("span.extent", extent), h("span.preview", preview(value)));
  const details = h("details", summary);
  const open = (space) => details.append(h(".members", members(value, space)));
  if (length <= room.lines || holdsHit(value)) {
    details.open = true;
    open(room);
  } else {
    details.addEventListener("toggle", () => open({ lines: OPEN_LINES }), { once: true });
  }
  return details;
}

function preview(container) {
  const brief = (value) => {
    if (isContainer(value)) return Array.isArray(value) ? "[…]" : "{…}";
    return JSON.stringify(typeof value === "string" ? value.slice(0, PREVIEW_CHARACTERS) : value);
  };
  const label = (key) => (Array.isArray(container) ? "" : `${key}: `);
  const keys = Object.keys(container).slice(0, 8);
  return keys
    .map((key) => label(key) + brief(container[key]))
    .join(", ")
    .slice(0, 200);
}

/**
 * A value as the server wraps it: `{value}`, `{problem}`, or `{bytes, preview}` if it is so large
 * that it waits to be asked for. `load` fetches it whole, and `draw` shows it, given also the
 * conversation that the server found in it.
 */
export function wrapped(packet, load, draw) {
  if (packet.problem) return notice("bad", packet.problem);
  if (!packet.bytes) return draw(packet.value, packet.chat);
  const whole = () => awaiting(load(), (all) => wrapped(all, load, draw), revealHit);
  if (isSearching()) return whole();
  const onclick = () => holder.replaceWith(whole());
  const button = h("button", { onclick }, `Load all ${size(packet.bytes)}`);
  const holder = h(".large", h(".json", h(".text", `${packet.preview}…`)), button);
  return holder;
}

/** Each changed path, with the old value above the new. */
export function changeList({ changes, left_out: leftOut, problem }) {
  if (problem) return notice("bad", problem);
  if (!changes.length) return h("p.hint", "Nothing changed.");
  const rest = leftOut > 0 && h("p.hint", `And ${count(leftOut)} more.`);
  return h(".changes", paged(changes, CHANGES_A_PAGE, change), rest);
}

function change({ path, kind, words, left, right }) {
  const header = h("header", h("code", path), kind);
  const [before, after] = words ? words.map(markedText) : [left, right].map(changedValue);
  return h(
    ".change",
    header,
    kind !== "added" && h(".old", before),
    kind !== "removed" && h(".new", after),
  );
}

function markedText(pieces) {
  const draw = (piece, index) => (index % 2 && piece ? longText("mark", visible(piece)) : piece);
  return h(".text", pieces.map(draw));
}

/** A change in nothing but spaces or line breaks would otherwise look like none. */
function visible(piece) {
  const signs = { " ": "·", "\n": "↵\n", "\r": "␍", "\t": "→" };
  const shown = (space) =>
    signs[space] ?? `\\u${space.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const unseen = /[\s\u200b-\u200f\u2060]/g;
  return piece.replace(unseen, "") ? piece.replace(/\n$/, shown) : piece.replace(unseen, shown);
}

/** A text has its quotes here, so that it differs from the number that it spells. */
function changedValue(packet) {
  if (!("value" in packet)) {
    return h(".text", packet.problem ?? `${packet.preview}… (${size(packet.bytes)} in all)`);
  }
  const { value } = packet;
  return isContainer(value) ? jsonTree(value, OPEN_LINES_OF_A_CHANGE) : h(".json", scalar(value));
}
