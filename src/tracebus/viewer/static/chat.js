// Draws the conversation that the server found in a value: messages of typed parts, as in
// models/_conversation.py. A part of no known kind is shown as JSON, so that it is not hidden.

import { fill, h } from "./dom.js";
import { count, plural } from "./format.js";
import { holdsHit } from "./hits.js";
import { parse } from "./parse.js";
import { isEmpty, isImage, jsonTree, longText } from "./values.js";

const USUAL_ENDINGS = [undefined, "stop", "tool_call"];
const LATEST_MESSAGES = 12;
const EARLIER_A_PAGE = 100;
const MARKS = { new: "new", edited: "edited since the previous call", cut: "cut short" };

/**
 * The `chat` in `value`, and below it the other members, of which `openLines` are in sight.
 * `context` says how a model call's messages differ from those of the call before.
 */
export function valueWithChat(value, chat, openLines, context) {
  if (!chat) return jsonTree(value);
  const messages = chat.messages.map((message) => ({
    ...message,
    parts: message.parts.map((part) => withLongTexts(part, value)),
  }));
  if (context) mark(messages, context);
  const rest = Object.fromEntries(chat.rest.map((key) => [key, value[key]]));
  const holder = h(".views");
  const show = (isRaw) => {
    const onclick = () => show(!isRaw);
    const toggle = h("button.more.raw", { onclick }, isRaw ? "As a conversation" : "As recorded");
    if (isRaw) return fill(holder, toggle, jsonTree(value));
    const others = !isEmpty(rest) && jsonTree(rest, openLines);
    return fill(
      holder,
      toggle,
      context && dropped(context),
      conversation(messages, context),
      others,
    );
  };
  // A hit may lie in a field that a conversation does not show, such as an id.
  return show(holdsHit(value) && !holdsHit(messages) && !holdsHit(rest));
}

function mark(messages, { length, marks, system_changed: systemChanged }) {
  const offset = messages.length - length; // A system prompt may stand before the list.
  if (offset < 0) return;
  for (const [position, kind] of marks) messages[offset + position].mark = kind;
  if (systemChanged && offset > 0) messages[0].mark = "edited";
}

function dropped({ dropped: shown, dropped_count: all, previous }) {
  const summary = h("summary", `${plural(all, "message")} dropped since #${previous}`);
  const lines = shown.map(({ role, text }) => h("p", h("b", role), " ", text));
  const rest = all > shown.length && h("p", `And ${count(all - shown.length)} more.`);
  return all > 0 && h("details.dropped", { open: all < 4 && "" }, summary, lines, rest);
}

/** A long text comes as its path in the value. */
function withLongTexts({ paths = {}, ...part }, value) {
  for (const [field, path] of Object.entries(paths)) {
    part[field] = path.reduce((holder, key) => holder[key], value);
  }
  return part;
}

/** What is marked or found is in sight. With no `context`, so are the first and the latest. */
function conversation(messages, context) {
  const isMarked = context && messages.some((message) => message.mark);
  const latest = messages.length - LATEST_MESSAGES;
  let shownHits = 0;
  const isShown = (message, index) =>
    (isMarked
      ? message.mark && (index >= latest || message.mark !== "new")
      : !index || index >= latest) ||
    (holdsHit(message) && shownHits++ < EARLIER_A_PAGE);
  const drawn = [];
  let hidden = [];
  const flush = () => drawn.push(earlier(hidden, isMarked ? 1 : 3));
  messages.forEach((message, index) => {
    if (!isShown(message, index)) return hidden.push(message);
    flush();
    hidden = [];
    drawn.push(bubble(message));
  });
  flush();
  return h(".conversation", drawn);
}

function earlier(hidden, fewest = 3) {
  if (hidden.length < fewest) return hidden.map(bubble);
  const onclick = () => {
    const shown = hidden.slice(-EARLIER_A_PAGE).map(bubble);
    button.replaceWith(...earlier(hidden.slice(0, -EARLIER_A_PAGE)), ...shown);
  };
  const button = h("button.more", { onclick }, plural(hidden.length, "earlier message"));
  return [button];
}

function bubble({ role, name, parts, extra, mark: kind, finish_reason: ending }) {
  const tag = kind && h("span.tag", MARKS[kind]);
  const attributes = { "data-role": role, "data-mark": kind };
  const article = (names, body) =>
    h("article.message", attributes, h("header", role, names, tag), body, extra && jsonTree(extra));
  const [first] = parts;
  if (role === "tool" && parts.length === 1 && first.type === "tool_result" && !first.failed) {
    return article(labels(first.name, first.id), jsonTree(decoded(first.result)));
  }
  const remark = !USUAL_ENDINGS.includes(ending) && h("p.hint", `Finish reason: ${ending}`);
  return article(labels(name), [parts.map((part) => PARTS[part.type](part)), remark]);
}

const PARTS = {
  text: ({ text, citations }) => [
    text && longText(".prose", text),
    citations && card("cites", [], jsonTree(citations, 0)),
  ],
  reasoning: ({ text }) =>
    card("thinking", [], text ? longText(".prose", text) : h("p.hint", "Not sent as text.")),
  refusal: ({ text }) => card("refuses", [], longText(".prose", text)),
  tool_call: ({ name, id, hosted, arguments: given }) =>
    card(hosted ? "provider runs" : "calls", labels(name, id), jsonTree(given)),
  tool_result: ({ name, id, failed, result }) =>
    card(failed ? "error from" : "result of", labels(name, id), jsonTree(decoded(result))),
  media({ type, modality, ...file }) {
    const src = `data:${file.media_type};base64,${file.data}`;
    if (isImage(src)) return h("img", { src, alt: "An image in the message" });
    return card(modality, [], jsonTree(file));
  },
  other: ({ value }) => jsonTree(value),
};

function labels(...texts) {
  return texts.filter(Boolean).map((text) => h("code", text));
}

function card(title, names, body) {
  return h(".card", h("header", title, names), body);
}

/** Providers pass a tool's result as JSON inside a string. */
function decoded(value) {
  if (typeof value !== "string" || !/^\s*[[{]/.test(value)) return value;
  try {
    return parse(value);
  } catch {
    return value;
  }
}
