// The tree of steps beside their bars on a timeline.
//
// The stylesheet places each bar from its own --start and --length and the timeline's --from,
// --span and --now, so a growing run or a zoom redraws no row.

import { fill, h, icon, redraw } from "./dom.js";
import { count, duration, plural, ticks } from "./format.js";
import { Rows } from "./rows.js";

const MARKS = { failure: "close", retry: "retry", unfinished: "stop", cancelled: "stop" };
const DEEPEST_INDENT = 12;
const TICK_PIXELS = 56;

/** A step's place in the tree, its name, and how it ended if not well; then any `extras`. */
export function stepLabel(step, ...extras) {
  return h(
    ".label",
    { "--depth": Math.min(step.depth, DEEPEST_INDENT) },
    step.inside ? h("span.twisty", icon("chevron")) : h("span.leaf"),
    h("span.mark", Object.hasOwn(MARKS, step.status) ? icon(MARKS[step.status]) : h("i.dot")),
    step.depth > DEEPEST_INDENT && h("span.tag", `depth ${count(step.depth)}`),
    h("span.name", step.name),
    step.status !== "success" && h("span.verdict", step.status),
    extras,
  );
}

export class Waterfall {
  selected;
  /** The steps that a search found, or null. */
  matches = null;
  /** The ids of the steps of which the analysis has something to say. */
  flagged = new Set();
  /** The step that fills the timeline, if not the whole run. */
  zoomed;
  /** Where the timeline ends, and open steps with it. */
  now = 0;
  #axis = h(".axis");
  #nothing = h(".nothing");

  constructor({ onselect, onfold, onzoom }) {
    this.rows = new Rows({
      role: "tree",
      rowRole: "treeitem",
      label: "Steps",
      height: 30,
      key: (step) => step.id,
      attributes: (step) => ({
        "aria-level": step.depth + 1,
        "aria-selected": step === this.selected,
        "aria-expanded": step.inside ? !step.folded : null,
        "data-phase": step.phase,
        "data-status": step.status,
        "data-match": this.matches?.has(step),
        title: [step.name, step.error].filter(Boolean).join("\n"),
      }),
      state: (step) => [
        [step.status, step.depth, step.inside > 0, step.folded && step.inside],
        [this.flagged.has(step.id), this.#duration(step)],
      ],
      draw: (step) => this.#draw(step),
      onpick(step, { target, detail: clicks }) {
        if (target.closest(".twisty")) onfold(step);
        else if (clicks === 2) onzoom(step);
        else onselect(step);
      },
    });
    const titles = [h("span", "Step"), h("span.tokens", "Tokens"), h("span.time", "Time")];
    const head = h(".head", titles, this.#axis);
    this.element = h(".waterfall", head, this.rows.element, this.#nothing);
    new ResizeObserver(() => this.setClock()).observe(this.#axis);
  }

  show(steps, whyNone) {
    this.rows.show(steps);
    fill(this.#nothing, steps.length === 0 && whyNone);
  }

  setClock(now = this.now) {
    this.now = now;
    const from = this.zoomed?.start ?? 0;
    const span = Math.max(this.zoomed?.duration ?? now - from, 0.001);
    for (const [name, value] of Object.entries({ from, span, now })) {
      this.element.style.setProperty(`--${name}`, value);
    }
    const marks = ticks(from, from + span, Math.max(1, this.#axis.clientWidth / TICK_PIXELS));
    const inside = marks.filter(
      ([ms]) => ((from + span - ms) / span) * this.#axis.clientWidth > 44,
    );
    redraw(this.#axis, inside, () =>
      inside.map(([ms, text]) => h("span", { "--start": ms }, text)),
    );
    this.rows.refresh();
  }

  #duration(step) {
    if (step.status !== "running" || step.start == null) return duration(step.duration);
    return duration(Math.max(0, this.now - step.start));
  }

  #draw(step) {
    const isOpen = step.status === "running" || step.status === "unfinished";
    const length = isOpen ? `calc(var(--now) - ${step.start})` : (step.duration ?? 0);
    const label = stepLabel(
      step,
      step.folded && step.inside > 0 && h("span.tag", count(step.inside)),
      step.folded &&
        step.failuresInside > 0 &&
        h("span.tag.bad", plural(step.failuresInside, "failure")),
      this.flagged.has(step.id) && icon("bulb"),
      step.error && h("span.reason", step.error),
    );
    return [
      label,
      h("span.tokens", step.tokens ? count(step.tokens) : ""),
      h("span.time", this.#duration(step)),
      h(".track", step.start != null && h(".bar", { "--start": step.start, "--length": length })),
    ];
  }
}
