// Draws the conversation that the server found in a value: messages of typed parts, as in
// models/_conversation.py. A part of no known kind is shown as JSON, so that it is not hidden.

import { h } from "./dom.js";
import { plural } from "./format.js";
import { parse } from "./parse.js";
import { isEmpty, jsonTree, longText } from "./values.js";

// SVG is not among them, and neither is any address: nothing is fetched for a trace.
const INLINE_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,[\w+/=]+$/;
const USUAL_ENDINGS = [undefined, "stop", "tool_call"];
const LATEST_MESSAGES = 12;
const EARLIER_A_PAGE = 100;

/** The `chat` in `value`, and below it the other members, of which `openLines` are in sight. */
export function valueWithChat(value, chat, openLines) {
  if (!chat) return jsonTree(value);
  const messages = chat.messages.map((message) => ({
    ...message,
    parts: message.parts.map((part) => withLongTexts(part, value)),
  }));
  const rest = Object.fromEntries(chat.rest.map((key) => [key, value[key]]));
  return [conversation(messages), !isEmpty(rest) && jsonTree(rest, openLines)];
}

/** A long text comes as its path in the value. */
function withLongTexts({ paths = {}, ...part }, value) {
  for (const [field, path] of Object.entries(paths)) {
    part[field] = path.reduce((holder, key) => holder[key], value);
  }
  return part;
}

function conversation(messages) {
  const latest = Math.max(1, messages.length - LATEST_MESSAGES);
  const rest = messages.slice(latest).map(bubble);
  return h(".conversation", bubble(messages[0]), earlier(messages.slice(1, latest)), rest);
}

function earlier(hidden) {
  if (hidden.length < 3) return hidden.map(bubble);
  const onclick = () => {
    const shown = hidden.slice(-EARLIER_A_PAGE).map(bubble);
    button.replaceWith(...earlier(hidden.slice(0, -EARLIER_A_PAGE)), ...shown);
  };
  const button = h("button.more", { onclick }, plural(hidden.length, "earlier message"));
  return [button];
}

function bubble({ role, name, parts, finish_reason: ending }) {
  const article = (names, body) =>
    h("article.message", { "data-role": role }, h("header", role, names), body);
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
    if (INLINE_IMAGE.test(src)) return h("img", { src, alt: "An image in the message" });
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
