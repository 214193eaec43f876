// What the panel says of a run as a whole: the findings, where time and money went, its settings.

import { commandLine } from "./commands.js";
import { h, iconButton, notice, section } from "./dom.js";
import { count, duration, plural } from "./format.js";
import { stepLink } from "./links.js";
import { snapshot, updates } from "./memory.js";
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
const OWN_TIME = "Where the time went";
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

/** `found` is the latest snapshot that holds what is being searched for, if any does. */
export function overview(run, details, analysis, tree, found, onclose) {
  const link = (id) => {
    const name = tree.byId.get(id)?.name ?? "";
    return h("a.clipped", { href: stepLink(run.name, id), title: name }, `#${id} ${name}`);
  };
  const ranking = (title, entries, describe, last) => {
    const cell = (text) => h("span", text);
    const row = ([id, ...figures]) => [link(id), describe(...figures).map(cell)];
    return entries?.length > 0 && section(title, h(".ranking", entries.map(row), last));
  };
  const share = (ms) => `${Math.round((100 * ms) / Math.max(run.duration ?? 0, tree.end, ms))}%`;
  const close = h(".actions.narrow-only", iconButton("close", "Close", onclose));
  const spent = (ms, calls = 1) => [
    calls > 1 ? `${duration(ms)} in ${count(calls)} calls` : duration(ms),
    share(ms),
  ];
  const outside = analysis?.outside_ms > 0 && ["Outside any step", ...spent(analysis.outside_ms)];
  const snapshots = analysis?.snapshots ?? [];
  const body = [
    found && snapshot("Found in memory", run.name, found),
    section("Findings", findings(analysis, link)),
    details.error && section("Error", errorBox(details.error)),
    analysis?.ends && ends(analysis.ends, link),
    analysis?.again && section("Run it again", commands(analysis.again)),
    ranking(OWN_TIME, analysis?.slowest, spent, outside && outside.map((text) => h("span", text))),
    ranking("Costliest", analysis?.costliest, (tokens, cost) => [plural(tokens, "token"), cost]),
    run.tokens > 0 && details.price_hint && notice("info", details.price_hint),
    !isEmpty(details.settings) && section("Run", jsonTree(details.settings)),
    snapshots.length > 0 && snapshot("Latest memory", run.name, snapshots.at(-1)),
    updates("All updates of the memory", run.name, [null, ...snapshots], 0),
  ];
  return [h("header.title", h("h2", "Overview"), close), h(".body", body)];
}

function ends({ command, exit_code: code, printed, entry, input, output }, link) {
  const value = (title, packet) => {
    if (!packet || packet.value === "") return null;
    if (packet.problem) return section(title, notice("bad", packet.problem));
    const whole = entry != null && title !== "Printed" && link(entry);
    return section(title, jsonTree("value" in packet ? packet.value : `${packet.preview}…`), whole);
  };
  return [
    command && section("Command", jsonTree(command), `exit code ${code}`),
    value("Run's input", input),
    value("Run's output", output),
    value("Printed", printed),
  ];
}

function commands(again) {
  const keep = commandLine("Keep as a test", "keep", again, " --name NAME");
  return h(".commands", commandLine("Replay", "replay", again), keep);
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
