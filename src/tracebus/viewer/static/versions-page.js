// Two versions of an agent as a table of cases, regressions first. Each opens its diff.

import { awaiting, emptyState, h, paged } from "./dom.js";
import { diffLink, runLink, versionsLink } from "./links.js";
import { ask } from "./source.js";

const CASES_A_PAGE = 200;
const TONES = { regressed: "bad", fixed: "good", changed: "warning", undecided: "warning" };

export function versionsPage({ signal, setTitle }, parameters) {
  setTitle("Versions");
  const draw = (versions) => {
    if (versions.length < 2) {
      const advice = ["Record each with its own ", h("code", "agent_version"), " to compare them."];
      return emptyState("There is only one version so far", advice);
    }
    const chosen = [parameters.get("a") ?? versions[1], parameters.get("b") ?? versions[0]];
    const choice = (label, side) => {
      const option = (value) =>
        h("option", { value, selected: value === chosen[side] && "" }, value);
      const onchange = ({ target }) =>
        location.assign(versionsLink(...chosen.with(side, target.value)));
      return h("label", label, h("select", { onchange }, versions.map(option)));
    };
    const cases = awaiting(ask("cases", { a: chosen[0], b: chosen[1] }, signal), table);
    return [h(".choices", choice("Baseline", 0), choice("Compared with", 1)), cases];
  };
  return { element: h(".many", h(".sheet", awaiting(ask("versions", {}, signal), draw))) };
}

function table({ summary: [verdict, ...figures], cases }) {
  const row = ({ kind, title, details, runs }) =>
    h(
      "a.case",
      { href: runs.length > 1 ? diffLink(...runs) : runLink(runs[0]), "data-case": kind },
      h("span.status", { "data-tone": TONES[kind] ?? "none" }, kind),
      h("b", title),
      h(
        "span.why",
        details.map((line) => h("div", line)),
      ),
    );
  const lines = figures.map((line) => h("p.remark", line));
  return [h("div", h("h2", verdict), lines), h(".cases", paged(cases, CASES_A_PAGE, row))];
}
