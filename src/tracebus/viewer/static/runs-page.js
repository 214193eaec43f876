// The list of runs. Its search, filter and order are kept in the address.

import {
  chip,
  emptyState,
  h,
  icon,
  notice,
  redraw,
  searchBox,
  statusBadge,
  TYPING_PAUSE_MS,
} from "./dom.js";
import { count, duration, moment, plural } from "./format.js";
import { labelTag } from "./labels.js";
import { amendAddress, diffLink, lastList, runLink, runsLink } from "./links.js";
import { Rows } from "./rows.js";
import { RunWindow } from "./run-window.js";

const ROW_PIXELS = 46;
// Filters that a figure on another page sets.
const NARROWED = ["day", "since", "agent", "model", "tool", "cause", "failed", "recordings"];
const NAMES = { failed: "where it failed", recordings: "no replays" };
const COLUMNS = {
  id: "Run",
  status: "Status",
  agent: "Agent",
  start: "Started",
  duration: "Duration",
  steps: "Steps",
  tokens: "Tokens",
  cost: "Cost",
};
const TEXT_COLUMNS = ["id", "status", "agent"];
const FIRST_RUN = `import tracebus

@tracebus.tool()
def search(query):
    return ["a result"]

with tracebus.session():
    search("hello")`;

export function runsPage(frame) {
  const list = new RunWindow(frame, onChange);
  let query = new URLSearchParams();
  let typing;
  let scrollToRestore;

  const [search, input] = searchBox("Search runs", "", (text) => {
    clearTimeout(typing);
    typing = setTimeout(() => change("q", text), TYPING_PAUSE_MS);
  });
  const narrowed = h(".chips");
  const warnings = h(".notices");
  const filters = h(".chips", { role: "group", "aria-label": "Status" });
  const comparing = h(".actions");
  const head = h(".head", { role: "row" });
  const nothing = h(".nothing", h("p.loading", "Loading…"));
  const foot = h("footer");
  const rows = new Rows({
    role: "rowgroup",
    rowRole: "row",
    label: "Runs",
    height: ROW_PIXELS,
    key: (run) => run.name,
    attributes: (run) => ({
      "aria-selected": run.name === lastList.current,
      "data-status": run.status,
    }),
    state: (run) => [run, isTicked(run), duration(elapsed(run))],
    draw: drawRun,
    onpick(run, { target }) {
      if (target.closest(".tick")) tick(run);
      else if (!target.closest("a")) location.assign(runLink(run.name));
    },
    onsight: (first, end) => scrollToRestore === undefined && list.cover(first, end),
  });
  const table = h(".table", { role: "grid", "aria-label": "Runs" }, head, rows.element, nothing);
  const element = h(
    ".runs",
    h(".toolbar", search, filters, narrowed, comparing),
    warnings,
    table,
    foot,
  );
  rows.element.addEventListener("scroll", () => (lastList.scrollTop = rows.element.scrollTop));

  const isTicked = (run) => lastList.ticked.some(({ name }) => name === run.name);

  function elapsed(run) {
    return run.status === "active" && run.start ? Math.max(0, list.now - run.start) : run.duration;
  }

  function drawRun(run) {
    const checked = isTicked(run) && "";
    const box = h("input", { type: "checkbox", checked, "aria-label": `Compare ${run.id}` });
    const note = run.problem ?? run.error;
    const tags = run.tags.map((tag) => h("span.tag", tag));
    const replay = run.is_replay && h("span.tag", "replay");
    const label = run.good !== null && labelTag({ name: "good", value: run.good });
    const models =
      run.models?.length > 0 && h("small", { title: run.models.join(", ") }, run.models.join(", "));
    const cells = {
      id: [
        h("span", h("a", { href: runLink(run.name) }, run.id), replay, label),
        note && h("small", { title: note }, note),
      ],
      status: statusBadge(run.status),
      agent: [h("span", { title: [run.agent, ...run.tags].join(" ") }, run.agent, tags), models],
      start: moment(run.start),
      duration: duration(elapsed(run)),
      steps: count(run.steps),
      tokens: run.tokens ? count(run.tokens) : "",
      cost: run.cost,
    };
    const cell = ([name, content]) => h(`.cell-${name}`, { role: "gridcell" }, content);
    return [
      h(".tick", { role: "gridcell" }, run.steps !== null && box),
      Object.entries(cells).map(cell),
    ];
  }

  function tick(run) {
    const others = lastList.ticked.filter(({ name }) => name !== run.name);
    lastList.ticked = isTicked(run) ? others : [...others, run].slice(-2);
    draw();
  }

  function change(key, value) {
    if (value) query.set(key, value);
    else query.delete(key);
    amendAddress(runsLink(String(query)));
    drawHead();
    load(0);
  }

  function load(scrollTop) {
    Object.assign(lastList, { query: String(query), scrollTop });
    scrollToRestore = scrollTop;
    list.ask(lastList.query, Math.floor(scrollTop / ROW_PIXELS));
  }

  function order() {
    const sort = query.get("sort") ?? "";
    const column = sort.replace(/^-/, "");
    return Object.hasOwn(COLUMNS, column) ? [column, sort === column ? 1 : -1] : ["start", -1];
  }

  function drawHead() {
    const [column, sign] = order();
    const heading = ([name, title]) => {
      const ascending = name === column ? sign < 0 : TEXT_COLUMNS.includes(name);
      const sort = name === column && (sign > 0 ? "ascending" : "descending");
      const onclick = () => change("sort", ascending ? name : `-${name}`);
      const button = h("button", { onclick }, title, sort && icon("chevron"));
      return h(`.cell-${name}`, { role: "columnheader", "aria-sort": sort }, button);
    };
    redraw(head, [column, sign], () => [h(".tick"), Object.entries(COLUMNS).map(heading)]);
  }

  function drawFilters() {
    const status = query.get("status");
    const chosen = status?.split(",") ?? [];
    const counts = {
      ...Object.fromEntries(chosen.map((each) => [each, 0])),
      ...list.answer.statuses,
    };
    const filter = (value, label, number) => {
      const pressed = value ? chosen.includes(value) : !status;
      return chip(label, number, pressed, () => change("status", value !== status && value));
    };
    redraw(filters, [status, counts], () => [
      filter(
        null,
        "All",
        Object.values(counts).reduce((a, b) => a + b, 0),
      ),
      Object.entries(counts)
        .sort()
        .map(([value, number]) => filter(value, statusBadge(value), number)),
    ]);
    const narrowing = (key) => {
      const text = NAMES[key] ?? `${key}: ${query.get(key)}`;
      const attributes = { "aria-pressed": "true", title: text, onclick: () => change(key) };
      return h("button.chip", attributes, h("span.clipped", text), icon("close"));
    };
    redraw(narrowed, [String(query)], () =>
      NARROWED.filter((key) => query.has(key)).map(narrowing),
    );
  }

  function compareButton() {
    const { ticked } = lastList;
    if (ticked.length < 2) {
      return h("span.hint", `Tick ${ticked.length ? "one more run" : "two runs"} to compare`);
    }
    const startOf = (run) => run.start ?? list.runs.find((each) => each?.name === run.name)?.start;
    const pair = ticked.toSorted((a, b) => startOf(a) - startOf(b)).map(({ name }) => name);
    return h("a.button.primary", { href: diffLink(...pair) }, icon("columns"), "Compare");
  }

  function whyNone({ total, directory, elsewhere }) {
    if (total) {
      const clear = h("a.button", { href: runsLink() }, "Show all runs");
      return emptyState("No run matches", "Try other words, or another status.", clear);
    }
    if (elsewhere) {
      const advice = [h("code", directory), " holds no runs itself. To see those inside it, run:"];
      return emptyState(
        "The runs are one folder down",
        advice,
        h("pre", `tracebus view ${elsewhere}`),
      );
    }
    const where = ["A run recorded in ", h("code", directory), " appears here at once."];
    return emptyState("No runs yet", where, h("pre", FIRST_RUN));
  }

  function draw() {
    const { answer } = list;
    if (!answer) return;
    const { total, directory } = answer;
    drawHead();
    drawFilters();
    redraw(warnings, answer.warnings, () => answer.warnings.map((text) => notice("warning", text)));
    redraw(comparing, [lastList.ticked, total > 1], () => total > 1 && compareButton());
    rows.show(list.runs);
    redraw(
      nothing,
      [answer.count > 0, total > 0, answer.elsewhere],
      () => !answer.count && whyNone(answer),
    );
    const summary =
      (answer.count < total ? `${count(answer.count)} of ` : "") + plural(total, "run");
    redraw(foot, [summary], () => [h("span", summary), h("code", directory)]);
  }

  /** A scrolled list keeps its place when runs come or go above it. */
  function onChange(before) {
    if (!before) return rows.refresh();
    const { scrollTop } = rows.element;
    const top = Math.floor(scrollTop / ROW_PIXELS);
    const now = scrollTop > 0 && before[top] ? positionOf(before[top].name) : -1;
    const wanted = scrollToRestore ?? (now < 0 ? scrollTop : scrollTop + (now - top) * ROW_PIXELS);
    draw();
    rows.element.scrollTop = wanted;
    scrollToRestore = undefined;
    rows.refresh();
  }

  function positionOf(name) {
    const index = list.answer?.runs.findIndex((run) => run.name === name) ?? -1;
    return index < 0 ? -1 : list.answer.from + index;
  }

  // Keys take turns, since one may have to wait for the server.
  let lastKey = Promise.resolve();

  async function press(key) {
    if (input.value.trim() !== (query.get("q") ?? "")) {
      clearTimeout(typing);
      change("q", input.value.trim());
    }
    await list.settled();
    const position = positionOf(lastList.current);
    const run = list.runs[position];
    if (key === "Enter") {
      const link = comparing.querySelector("a:focus")?.href;
      const opened = run ?? list.runs[0];
      if (link || opened) location.assign(link ?? runLink(opened.name));
    } else if (key === "x") {
      if (run && run.steps !== null) tick(run);
      comparing.querySelector("a")?.focus();
    } else {
      const next = rows.positionAfter(position, key);
      rows.revealAt(next);
      await list.settled();
      lastList.current = list.runs[next]?.name;
      rows.refresh();
    }
  }

  function onKey({ key }) {
    if (!["Enter", "x"].includes(key) && rows.positionAfter(0, key) === undefined) return false;
    lastKey = lastKey.then(() => press(key));
    return true;
  }

  function visit(parameters) {
    if (parameters.has("tick")) lastList.ticked = [{ name: parameters.get("tick") }];
    parameters.delete("tick");
    query = parameters;
    input.value = query.get("q") ?? "";
    load(String(query) === lastList.query ? lastList.scrollTop : 0);
  }

  return { element, visit, onKey };
}
