// One step: what went in and came out, the agent's memory, and the whole record as JSON.

import { columns } from "./charts.js";
import { valueWithChat } from "./chat.js";
import { commandLine } from "./commands.js";
import {
  copyButton,
  emptyState,
  facts,
  fill,
  h,
  iconButton,
  notice,
  phaseChip,
  redraw,
  section,
  statusBadge,
} from "./dom.js";
import { count, duration, moment, tokenBreakdown } from "./format.js";
import { revealHit } from "./hits.js";
import { stepLink } from "./links.js";
import { snapshot, updates } from "./memory.js";
import { errorBox, findingCard } from "./overview.js";
import { ask, sleep, Unreachable } from "./source.js";
import { asText, isEmpty, jsonTree, wrapped } from "./values.js";

const TABS = ["Details", "Memory", "JSON"];
const TITLES = { input: "Input", output: "Output", metadata: "Metadata" };
const TOOL_TITLES = { ...TITLES, input: "Arguments", output: "Result" };
const RETRY_MS = 500;
const MOST_COLUMNS = 120;
const NO_END = {
  running: ["info", "This step is still running."],
  unfinished: ["bad", "The process ended while this step was running."],
};

export class StepPanel {
  #run;
  #tab = TABS[0];
  #asked;
  #record;
  #around;
  #title = h("header.title");
  #tabs = h(".tabs", { role: "tablist" });
  #findings = h(".findings");
  #fork = h(".commands");
  #content = h(".content");
  #body = h(".body", { role: "tabpanel" }, this.#findings, this.#content);
  #close;
  element = h(".step", this.#title, this.#tabs, this.#body);

  constructor(run, onclose) {
    this.#run = run;
    this.#close = iconButton("close", "Close (Esc)", onclose);
    const tab = (name) => h("button", { role: "tab", onclick: () => this.#open(name) }, name);
    fill(this.#tabs, TABS.map(tab));
  }

  /**
   * `around` has the step's `findings`, the run's `modelCalls`, the words to run it `again`, and
   * a `version` that changes whenever the step has to be read again.
   */
  async show(step, around) {
    const { findings, again, version } = (this.#around = around);
    redraw(this.#findings, findings, () => findings.map((finding) => findingCard(finding)));
    const asked = `${step.id} ${step.status} ${version}`;
    if (asked === this.#asked) return this.#drawFork(again);
    if (step.id !== this.#record?.step?.step_id) {
      this.#record = undefined;
      this.#open(this.#tab);
    }
    this.#asked = asked;
    const address = () => new URL(stepLink(this.#run, step.id), location).href;
    fill(
      this.#title,
      phaseChip(step.phase),
      h("h2", { title: step.name }, step.name),
      h("span.hint", `#${step.id}`),
      statusBadge(step.status),
      h(".actions", copyButton("Copy a link to this step", address, "link"), this.#close),
    );
    this.#body.ariaBusy = "true";
    while (asked === this.#asked) {
      const record = await ask("step", { run: this.#run, id: step.id }).catch((error) => error);
      if (asked !== this.#asked) return;
      this.#body.ariaBusy = "false";
      this.#record = record;
      this.#open(this.#tab);
      if (!(record instanceof Unreachable)) return;
      await sleep(RETRY_MS);
    }
  }

  #drawFork(again) {
    const id = this.#record?.is_call && this.#record.step.step_id;
    const line = () => commandLine("Fork from this step", "replay", again, ` --live-from ${id}`);
    redraw(this.#fork, [id, again], () => id && again && line());
  }

  onKey(key) {
    const tab = TABS[key - 1];
    if (tab) this.#open(tab);
    return Boolean(tab);
  }

  #open(tab) {
    this.#tab = tab;
    for (const button of this.#tabs.children) button.ariaSelected = button.textContent === tab;
    this.#findings.hidden = tab !== "Details";
    this.#body.scrollTop = 0;
    const record = this.#record;
    if (record instanceof Error) fill(this.#content, notice("bad", record.message));
    else if (!record) fill(this.#content, h("p.loading", "Loading…"));
    else if (tab === "Details") fill(this.#content, this.#details(record));
    else if (tab === "Memory") fill(this.#content, this.#memory(record.memory));
    else fill(this.#content, this.#json(record));
    this.#drawFork(this.#around?.again);
    revealHit(this.#content);
  }

  #details({ step, values, cost, context }) {
    const { usage, status } = step;
    const titles = step.phase === "tool" ? TOOL_TITLES : TITLES;
    const draw = (field) => {
      const packet = values[field];
      const isResult = field === "output" && step.phase === "tool" && status === "success";
      if ("value" in packet && isEmpty(packet.value) && !isResult) return null;
      const tools = h("span");
      const load = () => ask("value", { run: this.#run, id: step.step_id, field });
      const body = wrapped(packet, load, (value, chat) => {
        const copy = copyButton(`Copy the ${field}`, () => asText(value));
        fill(tools, copy);
        return valueWithChat(value, chat, field === "input" ? 8 : 1, field === "input" && context);
      });
      return section(titles[field], body, tools);
    };
    const [tone, remark] = Object.hasOwn(NO_END, status) ? NO_END[status] : [];
    return [
      facts(
        ["Duration", duration(step.duration_ms)],
        ["Started", step.timestamp && moment(Date.parse(step.timestamp)).slice(11), step.timestamp],
        ["Model", step.model],
        ["Tokens", tokenBreakdown(usage)],
        ["Cost", cost],
      ),
      remark && notice(tone, remark),
      step.error && section("Error", errorBox(step.error)),
      this.#growth(step.step_id),
      Object.keys(TITLES).map(draw),
      this.#fork,
    ];
  }

  /** The input tokens of the run's model calls. A long run shows every so many, and this one. */
  #growth(id) {
    const calls = this.#around.modelCalls;
    if (calls.length < 2 || !calls.some((call) => call.id === id)) return null;
    const every = Math.ceil(calls.length / MOST_COLUMNS);
    const shown = calls.filter((call, index) => index % every === 0 || call.id === id);
    const column = ({ id: its, inputTokens: value }) => {
      const label = `#${its}: ${count(value)} tokens in`;
      return { value, label, href: stepLink(this.#run, its), current: its === id };
    };
    const [from, to] = [calls[0], calls.at(-1)].map((call) => column(call).label);
    return section("Context over the run", columns("Input tokens", shown.map(column), from, to));
  }

  #memory({ start, before, during, problem }) {
    if (problem) return notice("bad", problem);
    const end = during.length > 1 && during.at(-1);
    if (!start && !end) {
      const advice = ["Call ", h("code", "tracebus.update_memory(state)"), " to record it."];
      return emptyState("No memory at this step", advice);
    }
    const isRunning = this.#record.step.status === "running";
    const when = end ? (isRunning ? "Memory now" : "Memory when it ended") : "Memory at this step";
    return [
      updates("Changed while this step ran", this.#run, during),
      updates("Changed before this step", this.#run, before),
      snapshot(when, this.#run, end || start),
    ];
  }

  #json({ step, values }) {
    const whole = { ...step };
    for (const [field, packet] of Object.entries(values)) {
      whole[field] = "value" in packet ? packet.value : packet;
    }
    const copy = copyButton("Copy the record", () => asText(whole));
    return section("Record", jsonTree(whole, 200), copy);
  }
}
