// Commands to copy. The server has quoted the words that name the run.

import { copyButton, h } from "./dom.js";

export function commandLine(label, name, { arguments: words, rest }, options = "") {
  const text = `tracebus ${name} ${words}${options}${rest}`;
  return h(
    ".command",
    h("span.hint", label),
    h("code", text),
    copyButton(`Copy: ${label}`, () => text),
  );
}
