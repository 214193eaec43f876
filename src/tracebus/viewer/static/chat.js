// Chat messages as a conversation, in the shapes of OpenAI, Anthropic, Gemini and LangChain.
// A part of any other shape is shown as JSON, so nothing that was recorded is hidden.

import { h } from "./dom.js";
import { plural } from "./format.js";
import { parse } from "./source.js";
import { isContainer, isEmpty, jsonTree, longText } from "./values.js";

const ROLES = new Map([
  ...["system", "developer", "user", "assistant", "tool"].map((role) => [role, role]),
  ["human", "user"],
  ["ai", "assistant"],
  ["model", "assistant"],
  ["function_call", "assistant"],
  ["reasoning", "assistant"],
  ["function_call_output", "tool"],
]);
const SYSTEM_KEYS = ["system", "instructions", "system_instruction", "system_prompt"];
const PROMPT_KEYS = ["prompt", "user", "input", "contents"];
// SVG is not among them, and neither is any address: nothing is fetched for a trace.
const INLINE_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,[\w+/=]+$/;
const LATEST_MESSAGES = 12;
const EARLIER_A_PAGE = 100;

function roleOf(message) {
  if (!isContainer(message)) return undefined;
  if (Array.isArray(message)) return message.length === 2 ? ROLES.get(message[0]) : undefined;
  const { role, type } = message;
  const speaks = ["content", "parts", "tool_calls", "call_id", "summary"].some((k) => k in message);
  return speaks ? (ROLES.get(role ?? type) ?? (typeof role === "string" && role)) : undefined;
}

export function isConversation(value) {
  return Array.isArray(value) && value.length > 0 && value.every(roleOf);
}

/** Split a step's input into `messages` and the `rest`. Bare prompts count in a model call. */
export function findMessages(input, isModelCall) {
  if (isConversation(input)) return { messages: input };
  if (!isContainer(input) || Array.isArray(input)) return { messages: [], rest: input };
  const rest = { ...input };
  const take = (key) => {
    delete rest[key];
    return input[key];
  };
  const listKey = Object.keys(input).find((key) => isConversation(input[key]));
  const promptKey = isModelCall && PROMPT_KEYS.find((key) => typeof input[key] === "string");
  if (listKey === undefined && !promptKey) return { messages: [], rest };
  const system = SYSTEM_KEYS.filter((key) => input[key] && key !== listKey);
  const messages = [
    ...system.map((key) => ({ role: "system", content: take(key) })),
    ...(listKey === undefined ? [] : take(listKey)),
    ...(promptKey ? [{ role: "user", content: take(promptKey) }] : []),
  ];
  return { messages, rest };
}

/** Split a model call's output into its reply, as `messages`, and the `rest`. */
export function findReply(output) {
  if (typeof output?.text !== "string") return { messages: [], rest: output };
  const { text, tool_calls, ...rest } = output;
  if (!text && !tool_calls) return { messages: [], rest: isEmpty(rest) ? output : rest };
  return { messages: [{ role: "assistant", content: text, tool_calls }], rest };
}

export function conversation(messages) {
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

function bubble(message) {
  const role = roleOf(message);
  const { content, parts, refusal, tool_calls, name, tool_call_id } = message;
  const said = Array.isArray(message) ? message[1] : (content ?? parts ?? refusal);
  const isItem = said === undefined && !tool_calls;
  const body = [
    role === "tool" && !isItem ? jsonTree(decoded(said)) : partsOf(isItem ? message : said),
    [tool_calls ?? []].flat().map(toolCall),
  ];
  const who = h("header", role, !isItem && labels(name, tool_call_id));
  return h("article.message", { "data-role": role }, who, body);
}

function labels(...texts) {
  return texts.filter((text) => typeof text === "string").map((text) => h("code", text));
}

function partsOf(content) {
  return [content]
    .flat()
    .filter((each) => each != null && each !== "")
    .map(part);
}

function part(value) {
  const text = typeof value === "string" ? value : value.text;
  const thought = value.thinking ?? (value.thought && text);
  if (typeof thought === "string") return card("thinking", [], longText(".prose", thought));
  if (typeof text === "string") return longText(".prose", text);
  if (["tool_use", "function_call"].includes(value.type)) return toolCall(value);
  const call = value.function_call ?? value.functionCall;
  if (call) return toolCall(call);
  const isResult = ["tool_result", "function_call_output"].includes(value.type);
  const result = isResult ? value : (value.function_response ?? value.functionResponse);
  if (result) {
    const returned = jsonTree(decoded(result.content ?? result.output ?? result.response ?? null));
    const id = result.tool_use_id ?? result.call_id ?? result.id;
    const title = result.is_error ? "error from" : "result of";
    return card(title, labels(result.name, result.tool, id), returned);
  }
  const { image_url: image, source } = value;
  const src = image?.url ?? image ?? textOf`data:${source?.media_type};base64,${source?.data}`;
  const isImage = typeof src === "string" && INLINE_IMAGE.test(src);
  return isImage ? h("img", { src, alt: "An image in the message" }) : jsonTree(value);
}

/** A template that takes only text, since a recorded object may have a key named toString. */
function textOf(literals, ...values) {
  return values.every((value) => typeof value === "string") && String.raw(literals, ...values);
}

function toolCall(call) {
  if (!isContainer(call)) return jsonTree(call);
  const { name, tool, arguments: given, input, args } = call.function ?? call;
  const body = jsonTree(decoded(given ?? input ?? args ?? call));
  return card("calls", labels(name, tool, call.call_id ?? call.id), body);
}

function card(title, names, body) {
  return h(".card", h("header", title, names), body);
}

/** Providers pass a tool's arguments and results as JSON inside a string. */
function decoded(value) {
  if (typeof value !== "string" || !/^\s*[[{]/.test(value)) return value;
  try {
    return parse(value);
  } catch {
    return value;
  }
}
