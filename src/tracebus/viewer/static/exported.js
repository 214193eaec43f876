// The answers that an exported file carries with it. _report_values.py says how they share values.

import { parse } from "./parse.js";

const INNER_ESCAPE = /\\\\u([\da-fA-F]{4})/g;

export const embedded = document.getElementById("recording");

// The file holds lines in pairs: a question, and its answer as JSON.
const answers = new Map();
const lines = embedded?.textContent.split("\n") ?? [];
for (let i = 0; i + 1 < lines.length; i += 2) answers.set(JSON.parse(lines[i]), lines[i + 1]);

export async function askFile(route, { run, cursor, ...parameters }) {
  if (route === "search") return search(parameters.text);
  const text = answers.get([route, ...Object.values(parameters)].join(" "));
  if (text === undefined) throw new Error("This file does not hold that.");
  const answer = parse(text);
  if (route !== "step") return joined(answer);
  const packets = Object.entries(answer.values).map(([field, packet]) => [field, joined(packet)]);
  return { ...answer, values: Object.fromEntries(packets) };
}

function remembering(compute) {
  const known = new Map();
  return (key) => (known.has(key) ? known : known.set(key, compute(key))).get(key);
}

const shared = remembering((question) => parse(answers.get(question)));

/** Follows each stretch back to the list that first had its items. */
function itemNumbers(question) {
  const numbers = [];
  const pending = [{ parts: shared(question), start: 0, end: Infinity }];
  while (pending.length) {
    let { items, parts, start, end } = pending.pop();
    if (items) for (const number of items.slice(start, end)) numbers.push(number);
    const stretches = [];
    for (const part of parts ?? []) {
      const length = part.items?.length ?? part.end - part.start;
      const [from, to] = [Math.max(start, 0), Math.min(end, length)];
      const offset = part.start ?? 0;
      const source = part.items ? { items: part.items } : { parts: shared(`list ${part.of}`) };
      if (from < to) stretches.push({ ...source, start: offset + from, end: offset + to });
      [start, end] = [start - length, end - length];
    }
    while (stretches.length) pending.push(stretches.pop());
  }
  return numbers;
}

/** A packet as the server would have sent it. */
function joined(packet) {
  if (!packet.leaves) return packet;
  const root = { value: packet.skeleton };
  let chat = packet.chat;
  for (const [path, question] of packet.leaves) {
    const isList = question.startsWith("list");
    const items = isList ? itemNumbers(question).map((number) => shared(`item ${number}`)) : [];
    const keys = ["value", ...path];
    const holder = keys.slice(0, -1).reduce((inner, key) => inner[key], root);
    holder[keys.at(-1)] = isList ? items.map(({ value }) => value) : shared(question).value;
    if (chat && JSON.stringify(path) === JSON.stringify(packet.talk)) {
      const said = items.flatMap((item, index) => messagesOf(item, [...path, index]));
      chat = items.every((item) => item.chat) && { ...chat, messages: chat.messages.concat(said) };
    }
  }
  return { value: root.value, chat };
}

/** An item's long texts have their paths from a list of that item alone. */
function messagesOf({ chat }, place) {
  const moved = ({ paths = {}, ...part }) => {
    const entries = Object.entries(paths).map(([key, path]) => [key, [...place, ...path.slice(1)]]);
    return { ...part, paths: Object.fromEntries(entries) };
  };
  return (chat?.messages ?? []).map((message) => ({ ...message, parts: message.parts.map(moved) }));
}

function search(text) {
  const wanted = JSON.stringify(text).slice(1, -1).toLowerCase();
  const isIn = (value) => {
    const json = JSON.stringify(value);
    const unescaped = json.replace(INNER_ESCAPE, (_, hex) => String.fromCharCode(`0x${hex}`));
    return (json + unescaped).toLowerCase().includes(wanted);
  };
  const isInShared = sharedSearch(isIn);
  const found = { steps: new Set(), snapshots: new Set() };
  for (const [question, answer] of answers) {
    const [route, id] = question.split(" ");
    if (!["step", "value", "memory"].includes(route)) continue;
    const { step = {}, values = { whole: parse(answer) } } = parse(answer);
    const error = [step.error?.type, step.error?.message].filter(Boolean).join(": ");
    const words = [step.name, step.phase, step.status, step.model, error, step.error?.traceback];
    const packets = Object.values(values);
    const searched = [...words, ...packets.map(({ value, skeleton }) => value ?? skeleton)];
    const leaves = packets.flatMap((packet) => packet.leaves ?? []);
    if (
      leaves.some(([, leaf]) => isInShared(leaf)) ||
      isIn(searched.filter((part) => part != null))
    ) {
      if (route === "memory") found.snapshots.add(id);
      else found.steps.add(Number(id));
    }
  }
  return { steps: [...found.steps], snapshots: [...found.snapshots] };
}

/** Says of an item or a list whether it holds the text. Each is looked at once. */
function sharedSearch(isIn) {
  const isInItem = remembering((question) => isIn(shared(question).value));
  const hits = new Map(); // For each list, the positions of the items that hold it.
  for (const question of answers.keys()) {
    if (!question.startsWith("list")) continue;
    let offset = 0;
    const positions = shared(question).flatMap(({ items, of, start = 0, end = items.length }) => {
      const inPart = items
        ? items.flatMap((number, at) => (isInItem(`item ${number}`) ? [at] : []))
        : hits.get(`list ${of}`).filter((at) => at >= start && at < end);
      const shift = offset - start;
      offset += end - start;
      return inPart.map((at) => at + shift);
    });
    hits.set(question, positions);
  }
  return (question) => (hits.has(question) ? hits.get(question).length > 0 : isInItem(question));
}
