// The list of runs. Its search, filter and order are kept in the address.

import { chip, emptyState, fill, h, icon, redraw, searchBox, statusBadge } from "./dom.js";
import { count, duration, moment, plural } from "./format.js";
import { amendAddress, diffLink, runLink, runsLink } from "./links.js";
import { Rows } from "./rows.js";
import { follow } from "./source.js";

const POLL_MS = 500;
const PAINT_MS = 50;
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

export function runsPage({ signal, setTrouble }) {
  const runs = new Map();
  let query = new URLSearchParams();
  let ticked = [];
  let current;
  let latest;

  const [search, input] = searchBox("Search runs", "", (text) => change("q", text));
  const filters = h(".chips", { role: "group", "aria-label": "Status" });
  const comparing = h(".actions");
  const head = h(".head", { role: "row" });
  const nothing = h(".nothing", h("p.loading", "Loading…"));
  const foot = h("footer");
  const rows = new Rows({
    role: "rowgroup",
    rowRole: "row",
    label: "Runs",
    height: 46,
    key: (run) => run.name,
    attributes: (run) => ({ "aria-selected": run.name === current, "data-status": run.status }),
    state: (run) => [run, ticked.includes(run.name), duration(elapsed(run))],
    draw: drawRun,
    onpick(run, { target }) {
      if (target.closest(".tick")) tick(run.name);
      else if (!target.closest("a")) location.assign(runLink(run.name));
    },
  });
  const table = h(".table", { role: "grid", "aria-label": "Runs" }, head, rows.element, nothing);
  const element = h(".runs", h(".toolbar", search, filters, comparing), table, foot);

  function elapsed(run) {
    return run.status === "active" && run.start
      ? Math.max(0, latest.now - run.start)
      : run.duration;
  }

  function drawRun(run) {
    const checked = ticked.includes(run.name) && "";
    const box = h("input", { type: "checkbox", checked, "aria-label": `Compare ${run.id}` });
    const note = run.problem ?? run.error;
    const tags = run.tags?.map((tag) => h("span.tag", tag));
    const models = run.models?.length > 0 && h("small", run.models.join(", "));
    const cells = {
      id: [h("a", { href: runLink(run.name) }, run.id), note && h("small", { title: note }, note)],
      status: statusBadge(run.status),
      agent: [h("span", run.agent, tags), models],
      start: moment(run.start),
      duration: duration(elapsed(run)),
      steps: count(run.steps),
      tokens: run.tokens ? count(run.tokens) : "",
      cost: run.cost,
    };
    const cell = ([name, content]) => h(`.cell-${name}`, { role: "gridcell" }, content);
    return [h(".tick", { role: "gridcell" }, !run.problem && box), Object.entries(cells).map(cell)];
  }

  function tick(name) {
    ticked = ticked.includes(name) ? ticked.filter((n) => n !== name) : [...ticked, name].slice(-2);
    draw();
  }

  function change(key, value) {
    if (value) query.set(key, value);
    else query.delete(key);
    amendAddress(runsLink(String(query)));
    rows.element.scrollTop = 0;
    draw();
  }

  function order() {
    const sort = query.get("sort") ?? "";
    const column = sort.replace(/^-/, "");
    return Object.hasOwn(COLUMNS, column) ? [column, sort === column ? 1 : -1] : ["start", -1];
  }

  function sorted(list) {
    const [column, sign] = order();
    const value = { duration: elapsed, cost: (run) => run.usd }[column] ?? ((run) => run[column]);
    return list.sort((a, b) => {
      const [x, y] = [value(a), value(b)];
      const missing = (x == null) - (y == null);
      return missing || sign * ((x > y) - (x < y)) || b.start - a.start;
    });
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

  function drawFilters(found) {
    const status = query.get("status");
    const counts = new Map(status ? [[status, 0]] : []);
    for (const run of found) counts.set(run.status, (counts.get(run.status) ?? 0) + 1);
    const filter = (value, label, number) =>
      chip(label, number, value === status, () => change("status", value !== status && value));
    redraw(filters, [status, ...counts], () => [
      filter(null, "All", found.length),
      [...counts].sort().map(([value, number]) => filter(value, statusBadge(value), number)),
    ]);
  }

  function compareButton() {
    if (ticked.length < 2) {
      return h("span.hint", `Tick ${ticked.length ? "one more run" : "two runs"} to compare`);
    }
    const pair = [...ticked].sort((a, b) => runs.get(a).start - runs.get(b).start);
    return h("a.button.primary", { href: diffLink(...pair) }, icon("columns"), "Compare");
  }

  function whyNone() {
    if (runs.size) {
      const clear = h("a.button", { href: runsLink() }, "Show all runs");
      return emptyState("No run matches", "Try other words, or another status.", clear);
    }
    const where = ["A run recorded in ", h("code", latest.directory), " appears here at once."];
    return emptyState("No runs yet", where, h("pre", FIRST_RUN));
  }

  function draw() {
    if (!latest) return;
    ticked = ticked.filter((name) => runs.has(name));
    const words = (query.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
    const found = [...runs.values()].filter((run) => !words.length || mentions(run, words));
    const status = query.get("status");
    const listed = sorted(found.filter((run) => !status || run.status === status));
    drawHead();
    drawFilters(found);
    redraw(comparing, [ticked, runs.size > 1], () => runs.size > 1 && compareButton());
    rows.show(listed);
    redraw(nothing, [listed.length > 0, runs.size > 0], () => !listed.length && whyNone());
    const total = listed.length < runs.size ? `${count(listed.length)} of ` : "";
    const summary = total + plural(runs.size, "run");
    redraw(foot, [summary], () => [h("span", summary), h("code", latest.directory)]);
  }

  function onAnswer(answer) {
    latest = answer;
    if (answer.whole) runs.clear();
    for (const name of answer.removed) runs.delete(name);
    for (const run of answer.runs) runs.set(run.name, run);
    if (answer.whole || answer.runs.length || answer.removed.length) draw();
    else rows.refresh();
    return answer.partial ? PAINT_MS : POLL_MS;
  }

  function onKey({ key }) {
    const run = runs.get(current);
    const next = rows.neighbour(run, key);
    if (next) {
      current = next.name;
      rows.reveal(next);
    } else if (key === "Enter" && rows.items.length) {
      location.assign(runLink((rows.items.includes(run) ? run : rows.items[0]).name));
    } else if (key === "x" && run && !run.problem) {
      tick(run.name);
      comparing.querySelector("a")?.focus();
    } else {
      return false;
    }
    return true;
  }

  function visit(parameters) {
    query = parameters;
    input.value = query.get("q") ?? "";
    if (query.has("tick")) ticked = [query.get("tick")];
    query.delete("tick");
    draw();
  }

  follow("runs", {}, signal, onAnswer, (error) => {
    setTrouble(error);
    if (error && !latest) fill(nothing);
  });
  return { element, visit, onKey };
}

function mentions(run, words) {
  const { id, name, status, agent, models, tags, error, problem, metadata, start } = run;
  const parts = [id, name, status, agent, models, tags, error, problem, metadata, moment(start)];
  const text = parts.join(" ").toLowerCase();
  return words.every((word) => text.includes(word));
}
