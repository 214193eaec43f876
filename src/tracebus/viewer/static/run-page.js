// One run: its heading, the waterfall, and a panel with a step or else the findings.

import {
  chip,
  deadEnd,
  emptyState,
  fill,
  h,
  icon,
  iconButton,
  notice,
  phaseChip,
  redraw,
  searchBox,
  split,
  TYPING_PAUSE_MS,
} from "./dom.js";
import { count, plural } from "./format.js";
import { holdsHit, revealHit, setSought } from "./hits.js";
import { askForNote } from "./labels.js";
import { amendAddress, runLink, stepLink } from "./links.js";
import { overview } from "./overview.js";
import { runHeading } from "./run-heading.js";
import { ask, follow, sleep } from "./source.js";
import { StepPanel } from "./step-panel.js";
import { StepTree } from "./tree.js";
import { Waterfall } from "./waterfall.js";

const LIVE_POLL_MS = 200;
// Work that outlives its run can still add steps.
const ENDED_POLL_MS = 1000;

/** Runs `work` after each `request`, one at a time, resting in proportion to how long it took. */
function paced(work) {
  let [busy, wanted] = [false, false];
  return async function request() {
    wanted = true;
    if (busy) return;
    busy = true;
    while (wanted) {
      wanted = false;
      const began = performance.now();
      await work();
      await sleep(500 + 4 * (performance.now() - began));
    }
    busy = false;
  };
}

export class RunPage {
  element = h(".run", h("p.loading", "Reading the run…"));
  #frame;
  #name;
  #run;
  #details;
  #tree = new StepTree();
  /** The id of the step that the address names. It may not have been recorded yet. */
  #stepId = null;
  #analysis;
  #text = "";
  #foundIds = null;
  #foundSnapshot;
  /** The text to which those belong. */
  #searched = "";
  #phase = null;
  #typing;

  #heading = runHeading({
    onfailure: () => this.#nextFailure(),
    onfindings: () => this.#showFindings(),
    onlabel: (good) => this.#label(good),
  });
  #legend = h(".chips", { role: "group", "aria-label": "Phase" });
  #tally = h("span.hint", { role: "status" });
  #zoomOut = h("span");
  #panel = h("aside.panel", { tabindex: -1 });
  #overview = h(".overview");
  #waterfall = new Waterfall({
    onselect: (step) => this.#select(step),
    onfold: (step) => this.#fold(step, !step.folded),
    onzoom: (step) => this.#zoom(step),
  });
  #steps;
  #input;
  #layout;
  #analyse = paced(() => this.#loadAnalysis());
  #searchAgain = paced(() => this.#search(this.#text));

  constructor(frame, name) {
    this.#frame = frame;
    this.#name = name;
    this.#steps = new StepPanel(name, () => this.#select(undefined));
    const [search, input] = searchBox("Search steps and values", "", (text) => {
      clearTimeout(this.#typing);
      this.#text = text;
      this.#typing = setTimeout(() => this.#search(text, { unfold: true }), TYPING_PAUSE_MS);
    });
    this.#input = input;
    frame.signal.addEventListener("abort", () => setSought(""));
    const fold = iconButton("fold", "Fold or unfold all", () => this.#foldAll());
    const tools = h(".actions", this.#zoomOut, fold);
    const toolbar = h(".toolbar", search, this.#tally, this.#legend, tools);
    const panes = split(h(".main", toolbar, this.#waterfall.element), this.#panel);
    this.#layout = [this.#heading.elements, panes];
    const onTrouble = (error) => {
      frame.setTrouble(this.#run || error?.isLate ? error : null);
      if (error && !error.isLate && !this.#run)
        this.#replaceBy("This run cannot be opened", error.message);
    };
    follow("run", { run: name }, frame.signal, (answer) => this.#update(answer), onTrouble);
  }

  visit(stepId) {
    this.#stepId = stepId;
    if (this.#run) this.#select(this.#tree.byId.get(stepId), { keepAddress: true });
  }

  #replaceBy(title, reason) {
    this.#run = undefined;
    redraw(this.element, reason, () => deadEnd(title, reason));
  }

  #update({ run, details, rows, whole, now }) {
    this.#frame.setTitle(run.id);
    if (run.problem) {
      this.#replaceBy("This run is damaged", run.problem);
      return ENDED_POLL_MS;
    }
    const waterfall = this.#waterfall;
    const isOther =
      run.status !== this.#run?.status || details.snapshots !== this.#details?.snapshots;
    const changed = whole || rows.length > 0 || isOther;
    const trailing = !whole && !waterfall.selected && waterfall.rows.atEnd;
    redraw(this.element, null, () => this.#layout);
    [this.#run, this.#details] = [run, details];
    if (whole) [this.#tree, waterfall.zoomed] = [new StepTree(), undefined];
    if (changed) this.#tree.update(rows);

    const live = run.status === "active" || this.#tree.running > 0;
    const end = Math.max(this.#tree.end, run.duration ?? 0, live ? now - details.origin : 0);
    waterfall.firstStart = this.#tree.ordered[0]?.start ?? 0;
    waterfall.setClock(end, run.status === "killed");
    this.#drawHeading();
    if (changed) {
      this.#drawSteps();
      if (trailing) waterfall.rows.reveal(waterfall.rows.items.at(-1));
      const step = this.#tree.byId.get(this.#stepId);
      if (step !== waterfall.selected) this.#select(step, { keepAddress: true });
      else this.#drawPanel();
      this.#analyse();
      if (this.#text) this.#searchAgain();
    }
    return live ? LIVE_POLL_MS : ENDED_POLL_MS;
  }

  async #loadAnalysis() {
    const { signal } = this.#frame;
    const failed = (error) => ({ problem: error.message, findings: [] });
    this.#analysis = await ask("analysis", { run: this.#name }, signal).catch(failed);
    if (signal.aborted || !this.#run) return;
    this.#tree.explain(this.#analysis);
    this.#waterfall.flagged = new Set(this.#analysis.findings.map(({ step_ids }) => step_ids[0]));
    this.#waterfall.rows.refresh();
    this.#drawHeading();
    this.#drawPanel();
  }

  async #search(text, { unfold = false } = {}) {
    const { signal, setTrouble } = this.#frame;
    if (text && unfold) fill(this.#tally, "Searching…");
    const asking = text ? ask("search", { run: this.#name, text }, signal) : null;
    const found = await asking?.catch((error) => void (signal.aborted || setTrouble(error)));
    if (signal.aborted || text !== this.#text || !this.#run) return;
    this.#foundIds = found && new Set(found.steps);
    [this.#foundSnapshot, this.#searched] = [found?.snapshots.at(-1), text];
    setSought(text);
    this.#drawSteps({ unfold });
    this.#drawPanel();
  }

  /** Enter may come before the pause in typing has passed, or before the answer. */
  async #nextMatch(backwards) {
    if (this.#searched !== this.#text) {
      clearTimeout(this.#typing);
      await this.#search(this.#text, { unfold: true });
    }
    const matches = [...(this.#waterfall.matches ?? [])];
    if (matches.length) this.#stepThrough(matches, backwards);
    else if (this.#text) this.#showFindings();
  }

  #label(good) {
    const earlier = this.#details.labels.find(({ name }) => name === "good");
    if (this.#details.may_label) askForNote(this.#name, good, earlier);
  }

  #drawHeading() {
    const { selected, now } = this.#waterfall;
    const [run, details, analysis] = [this.#run, this.#details, this.#analysis];
    this.#heading.draw({ run, details, analysis, tree: this.#tree, selected, now });
  }

  #showFindings() {
    this.#select(undefined);
    this.element.classList.add("with-panel");
  }

  #drawSteps({ unfold = false } = {}) {
    const [tree, waterfall] = [this.#tree, this.#waterfall];
    const [ids, phase] = [this.#foundIds, this.#phase];
    const fits = (step) => (!ids || ids.has(step.id)) && (!phase || step.phase === phase);
    const matches = ids || phase ? new Set(tree.ordered.filter(fits)) : null;
    if (unfold && matches) tree.unfoldTo(matches);
    waterfall.matches = matches;
    waterfall.show(tree.visible(matches), this.#whyNone());
    if (unfold) waterfall.rows.reveal(waterfall.selected ?? waterfall.rows.items[0]);
    const total = plural(tree.ordered.length, "step");
    const { error, settings } = this.#details;
    const isElsewhere = this.#foundSnapshot || holdsHit([error, settings, this.#analysis?.ends]);
    const overview = h(
      "button.more",
      { onclick: () => this.#showFindings() },
      "also in the overview",
    );
    fill(
      this.#tally,
      matches && [`${count(matches.size)} of ${total}`, isElsewhere && [", ", overview]],
    );

    const filter = ([value, number]) => {
      const onclick = () => {
        this.#phase = value === phase ? null : value;
        this.#drawSteps({ unfold: true });
      };
      return chip(phaseChip(value), number, value === phase, onclick, "Show only this phase");
    };
    const commonest = [...tree.phases].sort((a, b) => b[1] - a[1]).slice(0, 8);
    redraw(this.#legend, [phase, commonest.sort()], () => commonest.map(filter));
  }

  #whyNone() {
    if (this.#tree.ordered.length) {
      return emptyState("No step matches", "Search covers all that was recorded.");
    }
    if (this.#run.status === "active") {
      return emptyState("Waiting for the first step", "Steps appear here as the agent works.");
    }
    const decorator = h("code", "@tracebus.tool()");
    const advice = ["Mark the agent's functions with ", decorator, " to record their calls."];
    return emptyState("This run has no steps", advice);
  }

  #drawPanel() {
    const step = this.#waterfall.selected;
    if (step) {
      const about = this.#analysis?.findings.filter(({ step_ids }) => step_ids[0] === step.id);
      this.#steps.show(step, {
        findings: about ?? [],
        modelCalls: this.#tree.modelCalls,
        again: this.#analysis?.again,
        version: [this.#searched, step.status === "running" && this.#details.snapshots].join(),
      });
      if (!this.#steps.element.isConnected) fill(this.#panel, this.#steps.element);
      return;
    }
    if (!this.#overview.isConnected) fill(this.#panel, this.#overview);
    const scrolled = this.#overview.querySelector(".body")?.scrollTop;
    const state = [
      this.#stepId,
      this.#analysis,
      this.#details.error,
      this.#details.settings,
      this.#searched,
    ];
    const close = () => this.element.classList.remove("with-panel");
    redraw(this.#overview, state, () => [
      this.#stepId !== null && notice("warning", `This run has no step ${this.#stepId}.`),
      overview(this.#run, this.#details, this.#analysis, this.#tree, this.#foundSnapshot, close),
    ]);
    this.#overview.querySelector(".body").scrollTop = scrolled;
    if (this.#searched) revealHit(this.#overview);
  }

  #select(step, { keepAddress = false } = {}) {
    const waterfall = this.#waterfall;
    waterfall.selected = step;
    if (!keepAddress) {
      this.#stepId = step?.id ?? null;
      amendAddress(step ? stepLink(this.#name, step.id) : runLink(this.#name));
    }
    if (step && !waterfall.rows.items.includes(step)) {
      if (!waterfall.matches?.has(step)) this.#clearSearch();
      this.#tree.unfoldTo([step]);
      this.#drawSteps();
    }
    this.element.classList.toggle("with-panel", this.#stepId !== null);
    waterfall.rows.reveal(step);
    this.#drawHeading();
    this.#drawPanel();
  }

  #clearSearch() {
    this.#input.value = this.#text = this.#searched = "";
    this.#foundIds = this.#foundSnapshot = this.#phase = null;
    setSought("");
  }

  #fold(step, folded) {
    step.folded = folded;
    this.#drawSteps();
  }

  #foldAll() {
    const parents = this.#tree.ordered.filter((step) => step.inside);
    const folded = !parents.some((step) => step.folded);
    // Folding a lone root would leave one row.
    const root = parents[0]?.inside + 1 === this.#tree.ordered.length && parents.length > 1;
    for (const step of parents.slice(root && folded ? 1 : 0)) step.folded = folded;
    this.#drawSteps();
  }

  #stepThrough(steps, backwards) {
    const at = steps.indexOf(this.#waterfall.selected);
    if (steps.length)
      this.#select(steps.at(backwards ? Math.max(at, 0) - 1 : (at + 1) % steps.length));
  }

  #nextFailure() {
    this.#stepThrough(this.#tree.failures);
  }

  #zoom(step) {
    const waterfall = this.#waterfall;
    waterfall.zoomed = step === waterfall.zoomed || step?.start == null ? undefined : step;
    const back = h("button", { onclick: () => this.#zoom() }, icon("zoom"), "Whole run");
    fill(this.#zoomOut, waterfall.zoomed && back);
    waterfall.setClock();
  }

  onKey({ key, shiftKey }) {
    if (!this.#run) return false;
    const { selected: step, rows } = this.#waterfall;
    const next = rows.neighbour(step, key);
    const isOpen = step?.inside > 0 && !step.folded;
    const left = () =>
      step && (isOpen ? this.#fold(step, true) : this.#select(step.parent ?? step));
    const right = () =>
      step && (isOpen ? this.#select(rows.neighbour(step, "j")) : this.#fold(step, false));
    const actions = {
      ArrowLeft: left,
      h: left,
      ArrowRight: right,
      l: right,
      Enter: () => this.#nextMatch(shiftKey),
      Escape: () => this.#select(undefined),
      f: () => this.#nextFailure(),
      g: () => this.#label(true),
      b: () => this.#label(false),
      z: () => this.#zoom(step),
    };
    if (next) this.#select(next);
    else if (actions[key]) actions[key]();
    else return Boolean(step) && this.#steps.onKey(key);
    return true;
  }
}
