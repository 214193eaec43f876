// What differs between two values: each changed path, with the old above the new.

import { h, notice, paged } from "./dom.js";
import { count, size } from "./format.js";
import { jsonTree } from "./values.js";

const CHANGES_A_PAGE = 25;
const OPEN_LINES = 12;

export function changeList({ changes, left_out: leftOut, problem }) {
  if (problem) return notice("bad", h("span", problem));
  if (!changes.length) return h("p.hint", "Nothing changed.");
  const rest = leftOut > 0 && h("p.hint", `And ${count(leftOut)} more.`);
  return h(".changes", paged(changes, CHANGES_A_PAGE, change), rest);
}

function change({ path, kind, words, text, left, right }) {
  const header = h("header", h("code", path), kind);
  if (text) return h(".change", header, h(".json", text));
  const [before, after] = words ? words.map(markedText) : [left, right].map(value);
  return h(
    ".change",
    header,
    kind !== "added" && h(".old", before),
    kind !== "removed" && h(".new", after),
  );
}

function markedText(pieces) {
  return h(
    ".text",
    pieces.map((piece, index) => (index % 2 && piece ? h("mark", piece) : piece)),
  );
}

function value(packet) {
  if ("value" in packet) return jsonTree(packet.value, OPEN_LINES);
  return h(".text", packet.problem ?? `${packet.preview}… (${size(packet.bytes)} in all)`);
}
