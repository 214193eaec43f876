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
import { count, duration } from "./format.js";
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

function heading(
  { same, not_compared: notCompared, sides, figures, counts, run_changes: outcome },
  ignore,
) {
  const figure = ([name, left, right, change]) => {
    const tone = { "data-tone": { "+": "bad", "-": "good" }[change[0]] ?? "none" };
    const text = change === "unknown" ? "change unknown" : change.replace("-", "−");
    return [name, [`${left} → ${right}`, change !== "none" && h("span.delta", tone, text)]];
  };
  const differing = Object.keys(SIGNS).filter((kind) => counts[kind]);
  const tally = differing.map((kind) => `${count(counts[kind])} ${kind}`).join(", ");
  const equal = notCompared.length ? "No difference shows" : "The runs behave the same";
  const otherwise = outcome.changes.length
    ? "The runs end differently"
    : "No difference shows, but a run is incomplete";
  const verdict = same
    ? equal + (ignore ? ", but for the keys left out" : "")
    : tally
      ? `Steps: ${tally}`
      : otherwise;
  const usesModels = sides.some((side) => side.tokens || side.unmetered_calls);
  return h(
    "header.heading",
    h("h2", verdict),
    facts(...figures.slice(0, usesModels ? 4 : 2).map(figure)),
  );
}

/** An id may be made up anew in each run, or be a customer's. Only the user can say, key by key. */
function ignoring([a, b], ignore, generated) {
  const keys = ignore ? ignore.split(",") : [];
  const to = (chosen) => diffLink(a, b, chosen.join(","));
  const choice = (key, pressed) => {
    const href = to(pressed ? keys.filter((other) => other !== key) : [...keys, key]);
    const label = `${pressed ? "Compare" : "Leave out"} ${key}`;
    return h(
      "a.button.chip",
      { href, "aria-label": label, title: label, "aria-current": pressed && "true" },
      key,
      pressed && icon("close"),
    );
  };
  const input = h("input", { "aria-label": "A key to leave out", placeholder: "another key" });
  const onsubmit = (event) => {
    event.preventDefault();
    if (input.value.trim()) location.assign(to([...keys, input.value.trim()]));
  };
  const chips = [
    ...keys.map((key) => choice(key, true)),
    ...generated.map((key) => choice(key, false)),
  ];
  return h("form.ignoring", { onsubmit }, h("span.hint", "Leave out:"), chips, input);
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
    const title = [
      phaseChip(step.phase),
      h("h2", { title: step.name }, step.name),
      first,
      h(".actions", close),
    ];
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
  if (diff.sides.some((side) => side.unmetered_calls)) {
    warnings.push(notice("warning", "Some model calls reported no tokens."));
  }
  const [howMany, ...places] = diff.not_compared;
  if (howMany) warnings.push(notice("warning", [howMany, places.map((line) => h("div", line))]));
  fill(
    element,
    h(".banner", heading(diff, ignore), actions),
    h(".notices", warnings, ignoring(names, ignore, diff.generated)),
    split(h(".main", h(".head", leftHead, h("span"), rightHead), rows.element), panel),
  );
  rows.show(all);
  select(all[diff.first]);
  if (diff.first === null && diff.run_changes.changes.length) showOutcome();

  return ({ key }) => {
    const next = rows.neighbour(selected, key);
    if (next || key === "Escape") select(next);
    else if (key === "n" || key === "p") goToDifference(key === "p");
    else return false;
    return true;
  };
}
