// The top of a run's page: its figures, what can be done with it, and what went wrong.

import { facts, h, icon, notice, redraw, statusBadge } from "./dom.js";
import { count, duration, moment, tokenBreakdown } from "./format.js";
import { labelTag } from "./labels.js";
import { diffLink, runLink, runsLink, stepLink } from "./links.js";
import { exportedRun } from "./source.js";

export function runHeading({ onfailure, onfindings, onlabel }) {
  const figures = h("header.heading");
  const actions = h(".actions");
  const notices = h(".notices");

  function drawFigures({ run, details, analysis, tree, now }) {
    const isCutOff = run.duration == null && run.status !== "active" && now > 0;
    const entries = [
      ["Started", moment(run.start)],
      ["Duration", (isCutOff ? "at least " : "") + duration(run.duration ?? (now || null))],
      ["Steps", count(tree.ordered.length)],
      ["Tokens", run.tokens ? count(run.tokens) : "", tokenBreakdown(details.usage)],
      [run.replay_of ? "Cost if live" : "Cost", analysis?.cost, details.price_hint],
    ];
    redraw(figures, [run, entries], () => [
      h(
        ".title",
        h("h1", run.id),
        statusBadge(run.status),
        h("span.hint", { title: run.agent }, run.agent),
      ),
      facts(...entries),
    ]);
  }

  function drawActions({ run, details, analysis, tree: { failures }, selected }) {
    const findings = analysis?.findings.length;
    const tally = findings > 0 && h("b", findings);
    const at = failures.indexOf(selected);
    const place = `Failure ${count(at + 1)} of ${count(failures.length)}`;
    const jump = failures.length > 0 && (at < 0 ? "First failure" : place);
    const compare = runsLink(`tick=${encodeURIComponent(run.name)}`);
    redraw(actions, [jump, findings], () => [
      jump && h("button.danger", { onclick: onfailure }, icon("alert"), jump),
      h("button", { onclick: onfindings }, icon("bulb"), "Findings", tally),
      details.may_label &&
        h(
          "button",
          { onclick: () => onlabel(true), title: "Label as good (g)" },
          icon("check"),
          "Good",
        ),
      details.may_label &&
        h(
          "button",
          { onclick: () => onlabel(false), title: "Label as bad (b)" },
          icon("close"),
          "Bad",
        ),
      !exportedRun && h("a.button", { href: compare }, icon("columns"), "Compare"),
    ]);
  }

  function draw(state) {
    drawFigures(state);
    drawActions(state);
    const { run, details, tree } = state;
    const last = run.status === "killed" && tree.stoppedAt;
    redraw(notices, [run.status, run.error, last?.id, details.warnings, details.labels], () => [
      details.labels.length > 0 && h(".labels", details.labels.map(labelTag)),
      run.replay_of && notice("info", replayOf(run)),
      run.status === "killed" && notice("bad", whereItStopped(run, last)),
      run.error && notice("bad", h("span.clipped", { title: run.error }, run.error)),
      details.warnings.map((warning) => notice("warning", warning)),
    ]);
  }

  return { elements: [h(".banner", figures, actions), notices], draw };
}

function whereItStopped(run, step) {
  const cause = "The process ended without closing this run.";
  if (!step) return `${cause} It had recorded no step.`;
  const link = h("a", { href: stepLink(run.name, step.id) }, `#${step.id} ${step.name}`);
  return [`${cause} It stopped ${step.status === "unfinished" ? "in" : "after"} `, link, "."];
}

function replayOf({ name, replay_of: origin }) {
  const marks =
    "Its calls got their recorded results, except those marked live, drifted or overridden.";
  if (exportedRun) return `A replay of ${origin.id}. ${marks}`;
  const compare = h("a", { href: diffLink(origin.name, name) }, "Compare the two");
  return [
    "A replay of ",
    h("a", { href: runLink(origin.name) }, origin.id),
    `. ${marks} `,
    compare,
  ];
}
