// Two runs side by side, with what differs in each pair of steps.

import {
  awaiting,
  deadEnd,
  facts,
  fill,
  h,
  icon,
  iconButton,
  notice,
  phaseChip,
  split,
  statusBadge,
} from "./dom.js";
import { count, dollars, duration } from "./format.js";
import { diffLink, runLink, stepLink } from "./links.js";
import { Rows } from "./rows.js";
import { ask } from "./source.js";
import { changeList } from "./values.js";
import { stepLabel } from "./waterfall.js";

const SIGNS = { changed: "≠", moved: "↕", added: "+", removed: "−" };
const REMARKS = {
  same: "This step behaved the same in both runs.",
  moved: "This step is the same, but came at another point.",
  added: "Only the second run has this step.",
  removed: "Only the first run has this step.",
};
const UNSURE = "No difference shows, but not all of this step could be compared.";

export function diffPage({ signal, setTitle }, a, b, ignore) {
  const page = { element: h(".pairs", h("p.loading", "Comparing the runs…")) };
  setTitle("Compare");
  ask("diff", { a, b, ignore }, signal).then(
    (diff) => (page.onKey = drawDiff(page.element, [a, b], ignore, diff)),
    (error) => fill(page.element, deadEnd("These runs cannot be compared", error.message)),
  );
  return page;
}

function heading({ same, not_compared: notCompared, sides: [left, right], delta, counts }) {
  const figure = (label, key, change, format) => {
    const tone = { "data-tone": change > 0 ? "bad" : "good" };
    const signed = Boolean(change) && `${change > 0 ? "+" : "−"}${format(Math.abs(change))}`;
    const text = (side) => (typeof side[key] === "string" ? side[key] : format(side[key]) || "?");
    return [label, [`${text(left)} → ${text(right)}`, signed && h("span.delta", tone, signed)]];
  };
  const differing = Object.keys(SIGNS).filter((kind) => counts[kind]);
  const tally = differing.map((kind) => `${count(counts[kind])} ${kind}`).join(", ");
  const equal = notCompared.length ? "No difference shows" : "The runs behave the same";
  const verdict = same ? equal : tally ? `Steps: ${tally}` : "No step differs";
  const usage = [
    figure("Tokens", "tokens", delta.tokens, count),
    figure("Cost", "cost", delta.cost_usd, dollars),
  ];
  const figures = facts(
    figure("Duration", "duration_ms", delta.duration_ms, duration),
    figure("Steps", "steps", delta.steps, count),
    ...(left.tokens || right.tokens ? usage : []),
  );
  return h("header.heading", h("h2", verdict), figures);
}

/** Ids that a model makes up differ in every run, and would hide where two runs really part. */
function ignoring([a, b], ignore, generated) {
  const offer = (text, keys, action) =>
    notice("info", [text, h("a", { href: diffLink(a, b, keys) }, action)]);
  const all = [ignore, ...generated].filter(Boolean).join(",");
  return [
    ignore && offer(`Left out: ${ignore.replaceAll(",", ", ")}. `, "", "Compare everything"),
    generated.length > 0 &&
      offer(`These may be made up anew in each run: ${generated.join(", ")}. `, all, "Ignore them"),
  ];
}

function drawDiff(element, names, ignore, diff) {
  const [a, b] = names;
  const stepOf = (cell, depth) => {
    const [id, phase, name, status, ms] = cell ?? [];
    return cell && { id, phase, name, status, duration: ms, depth };
  };
  const all = diff.rows.map(([kind, depth, ...cells], index) => {
    return { index, kind, steps: cells.map((cell) => stepOf(cell, depth)) };
  });
  const differing = all.filter(({ kind }) => kind !== "same");
  const panel = h("aside.panel", { tabindex: -1 });
  let selected;

  const side = (step) => {
    if (!step) return h(".side", { role: "gridcell" });
    const attributes = { role: "gridcell", "data-phase": step.phase, "data-status": step.status };
    return h(".side", attributes, stepLabel(step), h("span.time", duration(step.duration)));
  };
  const rows = new Rows({
    role: "grid",
    rowRole: "row",
    label: "Steps of both runs",
    height: 30,
    key: (row) => row.index,
    attributes: (row) => ({ "data-kind": row.kind, "aria-selected": row === selected }),
    state: (row) => row.index,
    draw: ({ kind, steps }) => [
      side(steps[0]),
      h(".sign", { title: kind }, SIGNS[kind]),
      side(steps[1]),
    ],
    onpick: select,
  });

  function select(row) {
    selected = row;
    element.classList.toggle("with-panel", Boolean(row));
    rows.reveal(row);
    fill(panel, row ? pairPanel(row) : runPanel());
  }

  function runPanel() {
    const title = h("header.title", h("h2", "Outcome and final memory"));
    return [title, h(".body", changeList(diff.run_changes))];
  }

  function pairPanel({ index, kind, steps }) {
    const [step, [left, right]] = [steps[0] ?? steps[1], steps.map((each) => each?.id ?? "")];
    const close = iconButton("close", "Close (Esc)", () => select(undefined));
    const first = index === diff.first && h("span.tag.bad", "first divergence");
    const link = (id, at) =>
      id !== "" && h("a", { href: stepLink(names[at], id) }, `#${id} in ${diff.sides[at].id}`);
    const changes = (answer) => answer.changes.length > 0 && changeList(answer);
    const remark = diff.unsure.includes(left) && kind === "same" ? UNSURE : REMARKS[kind];
    const body = [
      facts(["First run", link(left, 0)], ["Second run", link(right, 1)]),
      remark && h("p", remark),
      kind !== "same" && awaiting(ask("pair", { a, b, ignore, left, right }), changes),
    ];
    const title = [phaseChip(step.phase), h("h2", step.name), first, h(".actions", close)];
    return [h("header.title", title), h(".body", body)];
  }

  function goToDifference(backwards) {
    const at = selected?.index ?? -1;
    const next = backwards
      ? (differing.findLast(({ index }) => index < at) ?? differing.at(-1))
      : (differing.find(({ index }) => index > at) ?? differing[0]);
    if (next) select(next);
  }

  const onclick = ({ currentTarget: button }) => {
    button.ariaPressed = button.ariaPressed !== "true";
    rows.show(button.ariaPressed === "true" ? differing : all);
    rows.reveal(selected);
  };
  const actions = h(
    ".actions",
    differing.length > 0 && [
      h("button", { "aria-pressed": "false", onclick }, "Only differences"),
      h("button", { onclick: () => goToDifference(false) }, "Next difference"),
    ],
    diff.run_changes.changes.length > 0 && h("button", { onclick: showOutcome }, "Outcome"),
    h("a.button", { href: diffLink(b, a, ignore) }, icon("swap"), "Swap"),
  );

  function showOutcome() {
    select(undefined);
    element.classList.add("with-panel");
  }

  const [leftHead, rightHead] = diff.sides.map(({ id, status }, at) => {
    return h("div", h("a", { href: runLink(names[at]) }, id), statusBadge(status));
  });
  const warnings = diff.sides.map(({ id, gaps }) =>
    gaps.map((gap) => notice("warning", `${id} is incomplete: ${gap}.`)),
  );
  const [howMany, ...places] = diff.not_compared;
  if (howMany) warnings.push(notice("warning", [howMany, places.map((line) => h("div", line))]));
  fill(
    element,
    h(".banner", heading(diff), actions),
    h(".notices", warnings, ignoring(names, ignore, diff.generated)),
    split(h(".main", h(".head", leftHead, h("span"), rightHead), rows.element), panel),
  );
  rows.show(all);
  select(all[diff.first]);

  return ({ key }) => {
    const next = rows.neighbour(selected, key);
    if (next || key === "Escape") select(next);
    else if (key === "n" || key === "p") goToDifference(key === "p");
    else return false;
    return true;
  };
}
