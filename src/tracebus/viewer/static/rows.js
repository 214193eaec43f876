// A list of any length that keeps only the rows in sight in the page.

import { h, redraw } from "./dom.js";

const SPARE_ROWS = 6;
// Browsers cap an element's height, Firefox at about 17 million pixels. Longer lists scroll faster.
const TALLEST = 15_000_000;

export class Rows {
  items = [];
  #drawn = new Map();
  #options;
  #canvas = h(".canvas", { role: "presentation" });
  #window = h(".window", { role: "presentation" });

  /**
   * `key(item)` names a row, `attributes(item)` are set on it, and `draw(item)` fills it, again
   * whenever `state(item)` changes. `onpick(item, event)` hears of clicks. An item that is
   * null has not been fetched, and `onsight(first, end)` hears which positions are in sight.
   */
  constructor(options) {
    this.#options = options;
    const { role, label, height } = options;
    this.element = h(".rows", { role, "aria-label": label, tabindex: 0, "--row": `${height}px` });
    this.element.append(this.#canvas);
    this.#canvas.append(this.#window);
    this.element.addEventListener("scroll", () => this.refresh(), { passive: true });
    new ResizeObserver(() => this.refresh()).observe(this.element);
  }

  show(items) {
    this.items = items;
    this.#canvas.style.height = `${Math.min(items.length * this.#options.height, TALLEST)}px`;
    this.refresh();
  }

  get atEnd() {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    return scrollHeight - scrollTop - clientHeight < this.#options.height;
  }

  /** Scroll as little as it takes to show `item`, or to the middle if it is far away. */
  reveal(item) {
    this.revealAt(item ? this.items.indexOf(item) : -1);
  }

  revealAt(index) {
    if (index < 0) return this.refresh();
    const { height } = this.#options;
    const { clientHeight, scrollTop } = this.element;
    const [row, now] = [index * height, scrollTop * this.#speed];
    let top = Math.min(row, Math.max(now, row + height - clientHeight + 1)); // That is rounded.
    if (Math.abs(top - now) > 2 * height) top = row - clientHeight / 2;
    this.element.scrollTop = top / this.#speed;
    this.refresh();
  }

  /** The item to which `key` leads from `item`, if it is a key that moves. */
  neighbour(item, key) {
    return this.items[this.positionAfter(item ? this.items.indexOf(item) : -1, key)];
  }

  positionAfter(index, key) {
    const page = Math.max(1, Math.floor(this.element.clientHeight / this.#options.height) - 1);
    const all = this.items.length;
    const moves = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: page, PageUp: -page };
    const move = { ...moves, Home: -all, End: all }[key];
    if (!move) return undefined;
    return Math.max(0, Math.min(all - 1, index + move));
  }

  get #speed() {
    const whole = this.items.length * this.#options.height;
    const { clientHeight } = this.element;
    return whole > TALLEST ? (whole - clientHeight) / (TALLEST - clientHeight) : 1;
  }

  refresh() {
    const { height, key } = this.#options;
    const { scrollTop, clientHeight } = this.element;
    const top = scrollTop * this.#speed;
    const first = Math.max(0, Math.floor(top / height) - SPARE_ROWS);
    const end = Math.ceil((top + clientHeight) / height) + SPARE_ROWS;
    const inSight = this.items.slice(first, end);
    this.#options.onsight?.(first, end);
    this.#window.style.transform = `translateY(${scrollTop - top + first * height}px)`;
    this.element.removeAttribute("aria-activedescendant");

    const entry = (item, index) =>
      item ? [key(item), this.#update(item)] : [index, h(".row.awaited")];
    const wanted = new Map(inSight.map(entry));
    for (const [name, row] of this.#drawn) if (wanted.get(name) !== row) row.remove();
    this.#drawn = wanted;
    // Rows that stay are not moved, or a click that began on one would be lost.
    let next = this.#window.firstChild;
    for (const row of wanted.values()) {
      if (row === next) next = next.nextSibling;
      else this.#window.insertBefore(row, next);
    }
  }

  #update(item) {
    const { key, rowRole, attributes, state, draw, onpick } = this.#options;
    const row = this.#drawn.get(key(item)) ?? h(".row", { role: rowRole, id: `row-${key(item)}` });
    row.onclick = (event) => onpick(item, event);
    for (const [name, value] of Object.entries(attributes(item))) {
      if (value == null) row.removeAttribute(name);
      else row.setAttribute(name, value);
    }
    if (row.getAttribute("aria-selected") === "true") {
      this.element.setAttribute("aria-activedescendant", row.id);
    }
    redraw(row, state(item), () => draw(item));
    return row;
  }
}
