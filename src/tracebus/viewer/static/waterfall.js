// The tree of steps beside their bars on a timeline.
//
// The stylesheet places each bar from its own --start and --length and the timeline's --from,
// --span and --now, so a growing run or a zoom redraws no row.

import { fill, h, icon, redraw } from "./dom.js";
import { count, dollars, duration, plural, ticks } from "./format.js";
import { Rows } from "./rows.js";

const MARKS = { failure: "close", retry: "retry", unfinished: "stop", cancelled: "stop" };
const DEEPEST_INDENT = 12;
const TICK_PIXELS = 56;
const OPEN_END = 1.4;
const LONG_LEAD_IN_MS = 300;

/** A step's place in the tree, its name, and how it ended if not well; then any `extras`. */
export function stepLabel(step, ...extras) {
  return h(
    ".label",
    { "--depth": Math.min(step.depth, DEEPEST_INDENT) },
    step.inside ? h("span.twisty", icon("chevron")) : h("span.leaf"),
    h("span.mark", Object.hasOwn(MARKS, step.status) ? icon(MARKS[step.status]) : h("i.dot")),
    step.depth > DEEPEST_INDENT && h("span.tag", `depth ${count(step.depth)}`),
    h("span.name", { title: step.name }, step.name),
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
  /** When the first step began. */
  firstStart = 0;
  #isOpenEnded = false;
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
        [this.flagged.has(step.id), this.#duration(step), step.folded && step.allUsd],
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

  /** With `isOpenEnded`, a step went on for nobody knows how long, and gets room to show that. */
  setClock(known = this.now, isOpenEnded = this.#isOpenEnded) {
    [this.now, this.#isOpenEnded] = [known, isOpenEnded];
    const now = isOpenEnded ? known * OPEN_END : known;
    // A program's imports can take so long that its steps would be squeezed into a corner.
    const hasLongLeadIn = this.firstStart > Math.max(known / 2, LONG_LEAD_IN_MS);
    const from = this.zoomed?.start ?? (hasLongLeadIn ? this.firstStart : 0);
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
    if (step.status === "unfinished" && step.start != null)
      return `≥ ${duration(this.now - step.start)}`;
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
      step.folded &&
        step.allUsd > 0 &&
        h("span.tag", (step.isCostOpen ? "≥ " : "") + dollars(step.allUsd)),
      step.part && h("span.tag.part", step.part),
      this.flagged.has(step.id) && icon("bulb"),
      step.error && h("span.reason", step.error),
    );
    const tokens = step.folded ? step.allTokens : step.tokens;
    return [
      label,
      h("span.tokens", tokens ? count(tokens) : ""),
      h("span.time", this.#duration(step)),
      h(".track", step.start != null && h(".bar", { "--start": step.start, "--length": length })),
    ];
  }
}
