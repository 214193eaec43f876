// One step: what went in and came out, the agent's memory, and the whole record as JSON.

import { valueWithChat } from "./chat.js";
import {
  awaiting,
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
import { duration, moment, tokenBreakdown } from "./format.js";
import { stepLink } from "./links.js";
import { errorBox, findingCard } from "./overview.js";
import { ask } from "./source.js";
import { asText, changeList, isEmpty, jsonTree, wrapped } from "./values.js";

const TABS = ["Details", "Memory", "JSON"];
const TITLES = { input: "Input", output: "Output", metadata: "Metadata" };
const TOOL_TITLES = { ...TITLES, input: "Arguments", output: "Result" };
const NO_END = {
  running: ["info", "This step is still running."],
  unfinished: ["bad", "The process ended while this step was running."],
};

export class StepPanel {
  #run;
  #tab = TABS[0];
  #asked;
  #record;
  #title = h("header.title");
  #tabs = h(".tabs", { role: "tablist" });
  #findings = h(".findings");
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

  async show(step, findings) {
    redraw(this.#findings, findings, () => findings.map((finding) => findingCard(finding)));
    const asked = `${step.id} ${step.status}`;
    if (asked === this.#asked) return;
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
    const record = await ask("step", { run: this.#run, id: step.id }).catch((error) => error);
    if (asked !== this.#asked) return;
    this.#body.ariaBusy = "false";
    this.#record = record;
    this.#open(this.#tab);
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
    else if (!record) fill(this.#content);
    else if (tab === "Details") fill(this.#content, this.#details(record));
    else if (tab === "Memory") fill(this.#content, this.#memory(record.memory));
    else fill(this.#content, this.#json(record));
  }

  #details({ step, values, cost }) {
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
        return valueWithChat(value, chat, field === "input" ? 8 : 1);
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
      Object.keys(TITLES).map(draw),
    ];
  }

  #memory({ before, start, end, problem }) {
    if (problem) return notice("bad", problem);
    if (!start && !end) {
      const advice = ["Call ", h("code", "tracebus.update_memory(state)"), " to record it."];
      return emptyState("No memory at this step", advice);
    }
    const run = this.#run;
    const changes = (title, a, b) => {
      const asking = ask("changes", { run, a: a ?? "", b });
      return section(title, awaiting(asking, changeList), h("code", a ? `${a} → ${b}` : b));
    };
    const latest = end ?? start;
    const load = () => ask("memory", { run, id: latest, whole: 1 });
    const memory = awaiting(ask("memory", { run, id: latest }), (packet) =>
      wrapped(packet, load, valueWithChat),
    );
    return [
      end && changes("Changed while this step ran", start, end),
      before && changes("Latest change before this step", before, start),
      section(end ? "Memory when it ended" : "Memory at this step", memory, h("code", latest)),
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
