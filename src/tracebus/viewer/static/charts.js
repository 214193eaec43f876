// Small bar charts, made of links, so that each figure leads somewhere and has a name.

import { h } from "./dom.js";

/** A column for each of `{value, part, href, label, current}`. `part` is the share drawn in red. */
export function columns(name, bars, from, to) {
  const most = Math.max(0, ...bars.map(({ value }) => value ?? 0)) || 1;
  const column = ({ value, part, href, label, current }) => {
    const named = { href, title: label, "aria-label": label, "aria-current": current && "true" };
    return h("a", named, h("i", { "--size": (value ?? 0) / most, "--part": part ?? 0 }));
  };
  const axis = h("figcaption", h("span", from), h("span", to));
  return h("figure.chart", { "aria-label": name }, h(".columns", bars.map(column)), axis);
}

/** A figure on top of a bar that is `size`, from 0 to 1, of its cell. */
export function meter(text, size, href, tone) {
  return text && h("a.meter", { href, "--size": size || 0, "data-tone": tone }, text);
}
