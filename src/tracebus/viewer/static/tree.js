// A run's steps as a tree. Nothing here recurses, since a tree can be thousands of steps deep.

// A step that never ended is on record only because it had been open for this long.
const SLOW_STEP_MS = 100;

const hasFailed = (step) => ["failure", "error", "failed", "unfinished"].includes(step.status);

export class StepTree {
  byId = new Map();
  /** Every step, parents first. */
  ordered = [];
  /** Where failures began: the step that ended the run, and then the others, earliest first. */
  failures = [];
  modelCalls = [];
  #fatalId;
  #costs = new Map();
  phases = new Map();
  running = 0;
  /** The time of the last thing on record, in milliseconds since the run began. */
  end = 0;

  /** Add steps or replace them, from the rows that the server sends. */
  update(rows) {
    for (const row of rows) {
      const [id, parentId, phase, name, status, start, duration, tokens, error, inputTokens, part] =
        row;
      const step = {
        id,
        parentId,
        phase,
        name,
        status,
        start,
        duration,
        tokens,
        error,
        inputTokens,
        part,
      };
      const known = this.byId.get(id);
      if (known) Object.assign(known, step);
      else this.byId.set(id, step);
    }
    this.#link();
    this.#summarise();
  }

  /** Take what only the analysis knows: the step to blame, and each call's cost. */
  explain({ findings, costs = [] }) {
    this.#fatalId = findings.find(({ kind }) => kind === "failure")?.step_ids[0];
    this.#costs = new Map(costs.map(([id, ...cost]) => [id, cost]));
    this.#summarise();
  }

  #link() {
    const stack = [];
    const steps = [...this.byId.values()].sort((a, b) => a.id - b.id);
    for (const step of steps) {
      // A parent starts before its children, so damaged ids cannot form a cycle.
      step.parent = step.parentId < step.id ? this.byId.get(step.parentId) : undefined;
      step.depth = step.parent ? step.parent.depth + 1 : 0;
      step.children = [];
      (step.parent?.children ?? stack).push(step);
    }
    stack.reverse();
    this.ordered = [];
    while (stack.length) {
      const step = stack.pop();
      this.ordered.push(step);
      for (let i = step.children.length - 1; i >= 0; i--) stack.push(step.children[i]);
    }
  }

  #summarise() {
    this.failures = [];
    this.phases = new Map();
    this.running = this.end = 0;
    this.modelCalls = this.ordered
      .filter((step) => step.inputTokens > 0)
      .sort((a, b) => a.id - b.id);
    for (const step of this.ordered) {
      step.inside = step.failuresInside = 0;
      step.allTokens = step.tokens;
      [step.allUsd, step.isCostOpen] = this.#costs.get(step.id) ?? [0, false];
    }
    for (let i = this.ordered.length - 1; i >= 0; i--) {
      const step = this.ordered[i];
      const began =
        step.id === this.#fatalId || (hasFailed(step) && !step.children.some(hasFailed));
      if (began) this.failures.push(step);
      if (step.parent) {
        step.parent.inside += step.inside + 1;
        step.parent.failuresInside += step.failuresInside + began;
        step.parent.allTokens += step.allTokens;
        step.parent.allUsd += step.allUsd;
        step.parent.isCostOpen ||= step.isCostOpen;
      }
      if (step.status === "running") this.running++;
      this.phases.set(step.phase, (this.phases.get(step.phase) ?? 0) + 1);
      const lasted = step.status === "unfinished" ? SLOW_STEP_MS : step.duration;
      this.end = Math.max(this.end, step.start + lasted);
    }
    const ended = (step) => (step.status === "unfinished" ? this.end : step.start + step.duration);
    const isFatal = (step) => step.id === this.#fatalId;
    this.failures.sort((a, b) => isFatal(b) - isFatal(a) || ended(a) - ended(b) || a.id - b.id);
  }

  /** The step that a killed run was in, or else the last that it began. */
  get stoppedAt() {
    const open = this.failures.findLast((step) => step.status === "unfinished");
    return open ?? this.ordered.reduce((a, b) => (b.id > a.id ? b : a), this.ordered[0]);
  }

  /** The steps to show: all, or else `matches` and their ancestors; less what is folded away. */
  visible(matches) {
    const kept = matches && withAncestors(matches);
    const shown = [];
    for (let i = 0; i < this.ordered.length; i++) {
      const step = this.ordered[i];
      const wanted = !kept || kept.has(step);
      if (wanted) shown.push(step);
      if (!wanted || step.folded) i += step.inside;
    }
    return shown;
  }

  unfoldTo(steps) {
    for (const above of withAncestors([...steps].map((step) => step.parent))) above.folded = false;
  }
}

function withAncestors(steps) {
  const found = new Set();
  for (let step of steps) {
    for (; step && !found.has(step); step = step.parent) found.add(step);
  }
  return found;
}
