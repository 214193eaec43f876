// The top of a run's page: its figures, what can be done with it, and what went wrong.

import { facts, h, icon, notice, redraw, statusBadge } from "./dom.js";
import { count, duration, moment, tokenBreakdown } from "./format.js";
import { runsLink, stepLink } from "./links.js";
import { exportedRun } from "./source.js";

export class RunHeading {
  #figures = h("header.heading");
  #actions = h(".actions");
  #notices = h(".notices");
  #handlers;
  elements = [h(".banner", this.#figures, this.#actions), this.#notices];

  constructor(handlers) {
    this.#handlers = handlers;
  }

  draw(state) {
    this.#drawFigures(state);
    this.#drawActions(state);
    this.#drawNotices(state);
  }

  #drawFigures({ run, details, analysis, tree, now }) {
    const figures = [
      ["Started", moment(run.start)],
      ["Duration", duration(run.duration ?? (now || null))],
      ["Steps", count(tree.ordered.length)],
      ["Tokens", run.tokens ? count(run.tokens) : "", tokenBreakdown(details.usage)],
      ["Cost", analysis?.cost, details.price_hint],
    ];
    redraw(this.#figures, [run, figures], () => [
      h(".title", h("h1", run.id), statusBadge(run.status), h("span.hint", run.agent)),
      facts(...figures),
    ]);
  }

  #drawActions({ run, analysis, tree: { failures }, selected }) {
    const { onfailure, onfindings } = this.#handlers;
    const findings = analysis?.findings.length;
    const at = failures.indexOf(selected);
    const place = `Failure ${count(at + 1)} of ${count(failures.length)}`;
    const jump = failures.length > 0 && (at < 0 ? "First failure" : place);
    const compare = runsLink(`tick=${encodeURIComponent(run.name)}`);
    redraw(this.#actions, [jump, findings], () => [
      jump && h("button.danger", { onclick: onfailure }, icon("alert"), jump),
      h(
        "button",
        { onclick: onfindings },
        icon("bulb"),
        "Findings",
        findings > 0 && h("b", findings),
      ),
      !exportedRun && h("a.button", { href: compare }, icon("columns"), "Compare"),
    ]);
  }

  #drawNotices({ run, details, tree }) {
    const last = run.status === "killed" && tree.stoppedAt;
    redraw(this.#notices, [run.status, run.error, last?.id, details.warnings], () => [
      run.status === "killed" && notice("bad", whereItStopped(run, last)),
      run.error && notice("bad", h("span.clipped", { title: run.error }, run.error)),
      details.warnings.map((warning) => notice("warning", h("span", warning))),
    ]);
  }
}

function whereItStopped(run, step) {
  const cause = "The process ended without closing this run.";
  if (!step) return h("span", `${cause} It had recorded no step.`);
  const link = h("a", { href: stepLink(run.name, step.id) }, `#${step.id} ${step.name}`);
  const where = step.status === "unfinished" ? "in" : "after";
  return h("span", `${cause} It stopped ${where} `, link, ".");
}
