// The agent's memory: a snapshot whole, and what each update changed.

import { valueWithChat } from "./chat.js";
import { awaiting, h, paged, section } from "./dom.js";
import { revealHit } from "./hits.js";
import { ask } from "./source.js";
import { changeList, wrapped } from "./values.js";

const UPDATES_A_PAGE = 20;
const OPEN_UPDATES = 3;

export function snapshot(title, run, id) {
  const load = () => ask("memory", { run, id, whole: 1 });
  const draw = (packet) => wrapped(packet, load, valueWithChat);
  return section(title, awaiting(ask("memory", { run, id }), draw, revealHit), h("code", id));
}

/** Each of `ids` against the one before it, the latest first. The first has only that role. */
export function updates(title, run, ids, opened = OPEN_UPDATES) {
  const pairs = ids.slice(1).map((b, index) => ({ a: ids[index] ?? "", b }));
  const latest = pairs.slice(pairs.length - Math.min(opened, pairs.length));
  const update = (pair) => {
    const details = h("details.update", h("summary", pair.a ? `${pair.a} → ${pair.b}` : pair.b));
    const load = () => details.append(awaiting(ask("changes", { run, ...pair }), changeList));
    details.addEventListener("toggle", load, { once: true });
    details.open = latest.includes(pair);
    return details;
  };
  return pairs.length > 0 && section(title, paged(pairs.reverse(), UPDATES_A_PAGE, update));
}
