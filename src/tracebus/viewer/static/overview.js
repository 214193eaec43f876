// What the panel says of a run as a whole: the findings, where time and money went, its settings.

import { h, iconButton, notice, section } from "./dom.js";
import { count, duration, plural } from "./format.js";
import { stepLink } from "./links.js";
import { isEmpty, jsonTree, longText } from "./values.js";

const TITLES = {
  incomplete: "Incomplete recording",
  failure: "Where the failure began",
  handled_failure: "A failure that the run survived",
  retry_storm: "Retry storm",
  repeated_calls: "Repeated calls",
  memory_growth: "Growing memory",
};
const TONES = { critical: "bad", warning: "warning", info: "info" };
const MOST_LINKS = 6;
const TRACEBACK_CHARACTERS = 8000;

/** With `link`, which turns an id into a link, the card leads to its steps. */
export function findingCard({ kind, severity, message, step_ids: ids }, link) {
  const more =
    ids.length > MOST_LINKS && h("span.hint", `and ${count(ids.length - MOST_LINKS)} more`);
  const links = link && ids.length > 0 && h("nav", ids.slice(0, MOST_LINKS).map(link), more);
  const title = h("h4", TITLES[kind] ?? kind.replaceAll("_", " "));
  return h("article.finding", { "data-tone": TONES[severity] }, title, h("p", message), links);
}

export function errorBox({ type, message, traceback }) {
  const summary = longText(".summary", [type, message].filter(Boolean).join(": "));
  return h(".error", summary, traceback && longText("pre", traceback, TRACEBACK_CHARACTERS));
}

export function overview(run, details, analysis, tree, onclose) {
  const link = (id) => {
    const name = tree.byId.get(id)?.name ?? "";
    return h("a.clipped", { href: stepLink(run.name, id) }, `#${id} ${name}`);
  };
  const ranking = (title, entries, describe) => {
    const cell = (text) => h("span", text);
    const row = ([id, ...figures]) => [link(id), describe(...figures).map(cell)];
    return entries?.length > 0 && section(title, h(".ranking", entries.map(row)));
  };
  const share = (ms) => `${Math.round((100 * ms) / Math.max(run.duration ?? 0, tree.end, ms))}%`;
  const close = h(".actions.narrow-only", iconButton("close", "Close", onclose));
  const body = [
    section("Findings", findings(analysis, link)),
    details.error && section("Error", errorBox(details.error)),
    ranking("Slowest on the critical path", analysis?.slowest, (ms) => [duration(ms), share(ms)]),
    ranking("Costliest", analysis?.costliest, (tokens, cost) => [plural(tokens, "token"), cost]),
    run.tokens > 0 && details.price_hint && notice("info", details.price_hint),
    !isEmpty(details.settings) && section("Run", jsonTree(details.settings)),
  ];
  return [h("header.title", h("h2", "Overview"), close), h(".body", body)];
}

function findings(analysis, link) {
  if (!analysis) return h("p.loading", "Analysing…");
  if (analysis.problem) return notice("bad", analysis.problem);
  const { findings: all, left_out: leftOut } = analysis;
  if (!all.length) return h("p.hint", "No failures, retry storms or repeated calls.");
  const rest = leftOut > 0 && h("p.hint", `And ${count(leftOut)} more: see tracebus analyze.`);
  const cards = all.map((finding) => findingCard(finding, link));
  return h(".findings", cards, rest);
}
