// Numbers and times as text. Each gives "" for a value that is missing.

export function count(number) {
  return number == null ? "" : number.toLocaleString("en");
}

export function plural(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function duration(ms) {
  if (ms == null) return "";
  if (ms < 10) return `${ms.toFixed(2)} ms`;
  if (ms < 999.5) return `${ms.toFixed(0)} ms`;
  if (ms < 59_995) return `${(ms / 1000).toFixed(2)} s`;
  const seconds = Math.round(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${seconds % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** With three significant digits, as the command line has it. */
export function dollars(amount) {
  const digits = amount < 1 && amount > 0 ? { maximumSignificantDigits: 3 } : {};
  const text = amount.toLocaleString("en", { maximumFractionDigits: 2, ...digits });
  return `$${/\.\d\d/.test(text) ? text : amount.toFixed(2)}`;
}

export function size(bytes) {
  return bytes < 1e6 ? `${Math.round(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

const DATE = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium" });

/** Local time, in the order of ISO 8601, which is how Swedish writes it. */
export function moment(epochMs) {
  return epochMs == null ? "" : DATE.format(epochMs);
}

export function tokenBreakdown(usage) {
  if (!usage) return "";
  const part = (number, label) => (number ? ` (${count(number)} ${label})` : "");
  const bound = usage.incomplete ? "at least " : "";
  const cache =
    part(usage.cached_tokens, "cached") + part(usage.cache_write_tokens, "written to the cache");
  const input = `${bound}${count(usage.input_tokens)} in${cache}`;
  return `${input}, ${count(usage.output_tokens)} out${part(usage.reasoning_tokens, "reasoning")}`;
}

/** Round times between `from` and `to`, at most about `most` of them, as `[ms, label]`. */
export function ticks(from, to, most) {
  const rough = (to - from) / most;
  const units = [
    [3_600_000, "h"],
    [60_000, "min"],
    [1000, "s"],
    [1, "ms"],
  ];
  const [unit, name] = units.find(([length]) => rough >= length / 4) ?? units.at(-1);
  const power = 10 ** Math.floor(Math.log10(rough / unit));
  const gap = [1, 2, 5, 10].map((factor) => factor * power * unit).find((ms) => ms >= rough);
  const first = Math.ceil(from / gap);
  return Array.from({ length: Math.floor(to / gap) - first + 1 }, (_, index) => {
    const ms = (first + index) * gap;
    return [ms, ms ? `${+(ms / unit).toPrecision(10)} ${name}` : "0"];
  });
}
