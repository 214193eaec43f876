// The frame around every view: routing, the theme, the keyboard and the token.

import { diffPage } from "./diff-page.js";
import { emptyState, fill, h, icon, iconButton, notice, redraw } from "./dom.js";
import { amendAddress, lastList, runsLink, statsLink, versionsLink } from "./links.js";
import { RunPage } from "./run-page.js";
import { runsPage } from "./runs-page.js";
import { exportedRun } from "./source.js";
import { statsPage } from "./stats-page.js";
import { rememberToken, storedToken, tokenFromAnotherTab } from "./token.js";
import { versionsPage } from "./versions-page.js";

const SHORTCUTS = [
  ["↓ ↑ j k", "Next or previous row"],
  ["← → h l", "Fold or unfold a step"],
  ["Home End", "First or last row"],
  ["Enter", "Open a run, or go to the next match"],
  ["/", "Search"],
  ["f", "First failure, then the next"],
  ["z", "Zoom the timeline to the step, or back"],
  ["1 2 3", "A step's details, memory or JSON"],
  ["g b", "Label the run as good or bad, with a note"],
  ["x", "Tick a run, to compare two"],
  ["n p", "Next or previous difference"],
  ["Esc", "Close the step, and show the findings"],
  ["u", "Up to the list of runs"],
  ["t", "Light or dark"],
  ["?", "This list"],
];

const crumbs = h("nav.crumbs");
const trouble = h(".trouble", { role: "alert" });
const outlet = h("main");
const keyCaps = (keys) => keys.split(" ").map((key) => h("kbd", key));
const shortcuts = SHORTCUTS.map(([keys, effect]) => [h("dt", keyCaps(keys)), h("dd", effect)]);
const closeHelp = iconButton("close", "Close", () => help.close());
const help = h(
  "dialog",
  { "aria-label": "Keyboard shortcuts" },
  h("header", h("h2", "Keyboard shortcuts"), closeHelp),
  h("dl", shortcuts),
);

let shown = {};

function route() {
  const [path, query = ""] = location.hash.slice(1).split("?");
  if (path.startsWith("token=")) {
    // A link that was pasted into a sentence may have taken its punctuation along.
    rememberToken(path.slice("token=".length).replace(/(%[\dA-F]{2}|[^\w.~+/=-]).*$/i, ""));
    amendAddress(query ? `#${query}` : runsLink());
    shown.view = undefined;
    return route();
  }
  const [, kind, first, second, step] = path.split("/");
  const run = exportedRun ?? (kind === "runs" && first);
  const stepId = /^\d+$/.test(step) ? Number(step) : null;
  const parameters = new URLSearchParams(query);
  const compare = (frame) => diffPage(frame, first, second, parameters.get("ignore") ?? "");
  if (run) show(`run ${run}`, (frame) => new RunPage(frame, run)).visit(stepId);
  else if (kind === "diff" && second) show(`${path}?${query}`, compare);
  else if (kind === "stats")
    show(location.hash, (frame) => statsPage(frame, parameters.get("since") ?? ""));
  else if (kind === "versions") show(location.hash, (frame) => versionsPage(frame, parameters));
  else show("runs", runsPage).visit(parameters);
}

/** Keep the page if it already shows `view`. */
function show(view, create) {
  if (shown.view === view) return shown.page;
  shown.leaving?.abort();
  const leaving = new AbortController();
  const frame = { signal: leaving.signal, setTitle, setTrouble };
  setTitle();
  setTrouble(null);
  shown = { view, leaving, page: create(frame) };
  fill(outlet, shown.page.element);
  return shown.page;
}

function setTitle(title) {
  document.title = title ? `${title} · tracebus` : "tracebus";
  const home = !exportedRun && h("a", { href: runsLink(title && lastList.query) }, "Runs");
  redraw(crumbs, [title, lastList.query], () => [home, title && h("span", title)]);
}

function setTrouble(error) {
  redraw(trouble, [error?.message], () => error && notice("bad", error.message));
}

async function askForToken() {
  if (shown.view === "token") return;
  const wasWrong = Boolean(storedToken());
  const waiting = h("div");
  show("token", () => ({ element: waiting }));
  if (!wasWrong && (await tokenFromAnotherTab())) return route();
  const input = h("input", { type: "password", "aria-label": "Token", autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    rememberToken(input.value);
    route();
  };
  const form = h("form", { onsubmit }, input, h("button.primary", "Open"));
  const advice = ["Enter the token that was given to ", h("code", "tracebus view"), "."];
  const wrong = wasWrong && notice("bad", "That token is wrong. Check it for a stray character.");
  fill(waiting, emptyState("This viewer needs its token", advice, wrong, form));
  input.focus();
}

/** A browser may refuse storage, above all to a file. The choice then lasts until a reload. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme || system) === "dark" ? "light" : "dark";
  withStorage((storage) => storage.setItem("theme", dataset.theme === system ? "" : dataset.theme));
}

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (document.querySelector("dialog[open]")) return;
  if (target.matches("input[type=search]") && ["Escape", "ArrowDown"].includes(key)) {
    outlet.querySelector(".rows").focus();
    if (key === "Escape") return event.preventDefault();
  } else if (target.matches("input[type=search]")) {
    if (key !== "Enter") return;
  } else if (target.matches("input:not([type=checkbox]), select")) {
    return;
  } else if (key.length > 1 && key !== "Escape") {
    // Enter belongs to the control that has the focus, and the arrows scroll the panel.
    if (key === "Enter" ? target.closest("a, button, summary") : target.closest(".panel")) return;
  }
  const actions = {
    "/": () => outlet.querySelector("input[type=search]")?.select(),
    "?": () => help.showModal(),
    t: switchTheme,
    u: () => exportedRun || location.assign(runsLink(lastList.query)),
  };
  if (actions[key]) actions[key]();
  else if (!shown.page.onKey?.(event)) return;
  event.preventDefault();
}

document.documentElement.dataset.theme = withStorage((storage) => storage.getItem("theme")) ?? "";
document.body.append(
  h(
    "header.top",
    h("a.brand", { href: runsLink() }, icon("logo"), "tracebus"),
    crumbs,
    !exportedRun &&
      h(
        "nav.pages",
        h("a", { href: statsLink() }, "Stats"),
        h("a", { href: versionsLink() }, "Versions"),
      ),
    iconButton("keyboard", "Keyboard shortcuts (?)", () => help.showModal()),
    iconButton("theme", "Light or dark (t)", switchTheme),
  ),
  trouble,
  outlet,
  help,
);
addEventListener("hashchange", route);
addEventListener("keydown", onKey);
// After a click with the mouse, the keys go on acting on the list, and not on what was clicked.
addEventListener("click", ({ detail: clicks, target }) => {
  const control = clicks > 0 && target.closest?.(".chip, .head button, [role=tab], .banner button");
  if (control && !document.querySelector("dialog[open]")) {
    outlet.querySelector(".rows")?.focus({ preventScroll: true });
  }
});
addEventListener("token-needed", askForToken);
route();
