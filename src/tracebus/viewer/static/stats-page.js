// Failures, time and cost over many runs. Each figure is a link to its runs.

import { columns, meter } from "./charts.js";
import { awaiting, emptyState, facts, h, section } from "./dom.js";
import { count, duration, plural } from "./format.js";
import { runLink, runsLink, statsLink } from "./links.js";
import { ask } from "./source.js";

const PERIODS = { "24h": "24 hours", "7d": "7 days", "30d": "30 days", "": "All" };
const FAILED = { status: "failure,killed", recordings: 1 };
const DAY_MS = 86_400_000;
const MOST_DAYS = 366;

const percent = (rate) => (rate == null ? "" : `${+(100 * rate).toFixed(1)}%`);

export function statsPage({ signal, setTitle }, since) {
  setTitle("Stats");
  const period = ([value, text]) =>
    h("a.button.chip", { href: statsLink(value), "aria-current": value === since && "true" }, text);
  const link = (filters) =>
    runsLink(String(new URLSearchParams({ ...(since && { since }), ...filters })));
  const body = awaiting(ask("stats", { since }, signal), (stats) => draw(stats, link));
  const toolbar = h(".toolbar", h(".chips", Object.entries(PERIODS).map(period)));
  return { element: h(".many", toolbar, h(".sheet", body)) };
}

function draw(stats, link) {
  if (!stats.runs && !stats.replays) return emptyState("No runs", "None began in this period.");
  const leading = (text, filters) => text && h("a", { href: link(filters) }, text);
  const bySpeed = { sort: "-duration", recordings: 1 };
  const uncounted = [
    stats.undecided > 0 &&
      `The failure rate leaves out ${plural(stats.undecided, "run")}: not ended, or damaged.`,
    stats.replays > 0 &&
      `${plural(stats.replays, "replay")} not counted. The cost includes any calls that ran live.`,
  ];
  return [
    facts(
      ["Runs", leading(count(stats.runs), { recordings: 1 })],
      [
        "Failed",
        leading(`${count(stats.failures)} (${percent(stats.failure_rate) || "?"})`, FAILED),
      ],
      ["Median", leading(duration(stats.median_ms), bySpeed)],
      ["95th percentile", leading(duration(stats.p95_ms), bySpeed)],
      ["Tokens", leading(count(stats.tokens), { sort: "-tokens" })],
      ["Cost", leading(stats.cost, { sort: "-cost" })],
    ),
    uncounted.map((text) => text && h("p.remark", text)),
    days(stats.groups.day, link),
    causes(stats, link),
    ["tool", "model", "agent"].map((by) => table(by, stats.groups[by], stats.left_out[by], link)),
  ];
}

function days(groups, link) {
  const byDay = new Map(groups.filter(({ key }) => key !== "unknown").map((g) => [g.key, g]));
  if (!byDay.size) return null;
  const [first, last] = [[...byDay.keys()][0], [...byDay.keys()].at(-1)].map(Date.parse);
  const length = Math.min((last - first) / DAY_MS + 1, MOST_DAYS);
  const dayAt = (_, index) =>
    new Date(last - (length - 1 - index) * DAY_MS).toISOString().slice(0, 10);
  const all = Array.from({ length }, dayAt);
  const chart = (title, describe) => {
    const bars = all.map((day) => {
      const {
        text = "no runs",
        filters,
        ...sizes
      } = byDay.has(day) ? describe(byDay.get(day)) : {};
      return { ...sizes, label: `${day}: ${text}`, href: link({ day, ...filters }) };
    });
    const highest = bars.reduce((a, b) => ((b.value ?? 0) > (a.value ?? 0) ? b : a));
    const peak = h("span.clipped", { title: highest.label }, `most on ${highest.label}`);
    return section(title, [
      columns(title, bars, all[0], all.length > 1 && all.at(-1)),
      h("p.remark", peak),
    ]);
  };
  return h(
    ".charts",
    chart("Runs and failures by day", ({ runs, failures }) => ({
      value: runs,
      part: failures / (runs || 1),
      text: `${plural(runs, "run")}, ${count(failures)} failed`,
      filters: { recordings: 1 },
    })),
    chart("Median time by day", ({ median_ms: median, p95_ms: slow }) => ({
      value: median,
      text:
        median == null ? "no run has ended" : `${duration(median)}, 95% within ${duration(slow)}`,
      filters: { recordings: 1, sort: "-duration" },
    })),
    chart("Cost by day", ({ cost_usd: value, cost }) => ({
      value,
      text: cost,
      filters: { sort: "-cost" },
    })),
  );
}

function grid(headings, rows) {
  const cells = (tag, contents) =>
    h(
      "tr",
      contents.map((content) => h(tag, content)),
    );
  return h(
    "table",
    h("thead", cells("th", headings)),
    h(
      "tbody",
      rows.map((row) => cells("td", row)),
    ),
  );
}

function causes({ causes: all, other_causes: others }, link) {
  const row = ({ cause, runs, example }) => [
    h("a", { href: link({ cause, ...FAILED }) }, cause),
    meter(count(runs), runs / all[0].runs, link({ cause, ...FAILED }), "bad"),
    h("a", { href: runLink(encodeURIComponent(example)) }, h("code", example)),
  ];
  const rest = others > 0 && h("p.remark", `And ${plural(others, "more cause")}.`);
  return (
    all.length > 0 &&
    section("Failures by cause", [grid(["Cause", "Runs", "Example"], all.map(row)), rest])
  );
}

function table(by, groups, leftOut, link) {
  const most = (field) => Math.max(...groups.map((group) => group[field] ?? 0));
  const ofRuns = by === "agent";
  const row = (group) => {
    const to = (filters) => link({ [by]: group.key, ...filters });
    const figure = (text, field, filters, tone) =>
      meter(text, group[field] / most(field), to(filters), tone);
    const failed =
      group.failures > 0 && `${count(group.failures)} (${percent(group.failure_rate)})`;
    const isPriced = group.tokens > 0 || !group.cost_is_exact;
    return [
      h("a", { href: to() }, group.key || "(none)"),
      figure(count(group.count), "count"),
      figure(failed, "failures", ofRuns ? FAILED : { failed: 1 }, "bad"),
      figure(duration(group.median_ms), "median_ms", { sort: "-duration" }),
      figure(duration(group.p95_ms), "p95_ms", { sort: "-duration" }),
      figure(isPriced && group.cost, "cost_usd", { sort: "-cost" }),
    ];
  };
  const headings = [by, ofRuns ? "Runs" : "Calls", "Failed", "Median", "95th percentile", "Cost"];
  const rest = leftOut > 0 && h("p.remark", `And ${count(leftOut)} more: see tracebus stats.`);
  return groups.length > 0 && section(`By ${by}`, [grid(headings, groups.map(row)), rest]);
}
