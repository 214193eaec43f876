// Recorded values as collapsible JSON, and their changes. What is out of sight is drawn on request.

import { awaiting, fill, h, notice, paged } from "./dom.js";
import { count, plural, size } from "./format.js";

const MEMBERS_A_PAGE = 100;
const CHANGES_A_PAGE = 25;
const FIRST_CHARACTERS = 1500;
// A browser takes seconds to lay out megabytes of text.
const MORE_CHARACTERS = 200_000;
const PREVIEW_CHARACTERS = 80;
// Containers start open until about this many lines are in sight.
const OPEN_LINES = 40;
const OPEN_LINES_OF_A_CHANGE = 12;
const INLINE_IMAGE = /^data:image\/(bmp|png|jpeg|gif|webp);base64,[\w+/=]+$/;

export function isContainer(value) {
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
  const showUpTo = (end) => {
    const left = text.length - end;
    const label =
      left > MORE_CHARACTERS ? `Show more (${count(left)} characters left)` : "Show all";
    const more = h("button.more", { onclick: () => showUpTo(end + MORE_CHARACTERS) }, label);
    return fill(element, left > 100 ? [text.slice(0, end), "… ", more] : text);
  };
  return showUpTo(shown);
}

export function jsonTree(value, lines = OPEN_LINES) {
  if (isImage(value)) return h(".json", scalar(value));
  if (typeof value === "string" && value) return h(".json", longText(".text", value));
  if (!isContainer(value) || isEmpty(value)) return h(".json", scalar(value));
  return h(".json", lines ? members(value, { lines }) : member(null, value, { lines }));
}

function isImage(value) {
  return typeof value === "string" && INLINE_IMAGE.test(value);
}

function scalar(value) {
  if (isImage(value)) return h("img", { src: value, alt: "A recorded image" });
  if (typeof value === "string") return longText("span.string", value);
  const isNumber = typeof value === "number" || JSON.isRawJSON?.(value);
  return h(isNumber ? "span.number" : "span.constant", JSON.stringify(value));
}

function members(container, room) {
  const keys = Object.keys(container);
  room.lines -= keys.length;
  return paged(keys, MEMBERS_A_PAGE, (key) => member(key, container[key], room));
}

function member(key, value, room) {
  const label = key !== null && h("span.key", key);
  if (!isContainer(value) || isEmpty(value)) return h(".member", label, scalar(value));
  const length = Object.keys(value).length;
  const extent = plural(length, Array.isArray(value) ? "item" : "key");
  const summary = h("summary", label, h("span.extent", extent), h("span.preview", preview(value)));
  const details = h("details", summary);
  const open = (space) => details.append(h(".members", members(value, space)));
  if (length <= room.lines) {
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
  const onclick = () => holder.replaceWith(awaiting(load(), (all) => wrapped(all, load, draw)));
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

function change({ path, kind, words, text, left, right }) {
  const header = h("header", h("code", path), kind);
  if (text) return h(".change", header, h(".json", text));
  const [before, after] = words ? words.map(markedText) : [left, right].map(changedValue);
  return h(
    ".change",
    header,
    kind !== "added" && h(".old", before),
    kind !== "removed" && h(".new", after),
  );
}

function markedText(pieces) {
  const marked = pieces.map((piece, index) => (index % 2 && piece ? h("mark", piece) : piece));
  return h(".text", marked);
}

function changedValue(packet) {
  if ("value" in packet) return jsonTree(packet.value, OPEN_LINES_OF_A_CHANGE);
  return h(".text", packet.problem ?? `${packet.preview}… (${size(packet.bytes)} in all)`);
}
