// Calling a run good or bad, with a note.

import { fill, h, notice } from "./dom.js";
import { tell } from "./source.js";

export function labelTag({ name, value, note }) {
  const tone = value === true ? "good" : value === false && "bad";
  const text = name === "good" && tone ? tone : `${name}: ${value}`;
  return h(
    "span.label-tag",
    { "data-tone": tone || "none", title: note },
    text,
    note && h("small", note),
  );
}

export function askForNote(run, good, earlier) {
  const title = `This run is ${good ? "good" : "bad"}`;
  const value = earlier?.value === good ? earlier.note : "";
  const input = h("input", { "aria-label": "Note", placeholder: "Why? (optional)", value });
  const trouble = h("div");
  const save = (judgement) =>
    tell("label", { run, ...judgement }).then(
      () => dialog.close(),
      (error) => fill(trouble, notice("bad", error.message)),
    );
  const onsubmit = (event) => {
    event.preventDefault();
    save({ good, note: input.value.trim() });
  };
  const button = (text, onclick) => h("button", { type: "button", onclick }, text);
  const actions = [
    earlier && button("Remove the label", () => save({ good: null })),
    button("Cancel", () => dialog.close()),
    h("button.primary", "Save"),
  ];
  const form = h("form", { onsubmit }, h("h2", title), input, trouble, h(".actions", actions));
  const dialog = h("dialog.note", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}
