// Looking at a queue's messages. Nothing is read until the user asks, as each look is audited.

import { explain, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, counted, text } from "../lib/format.js";
import { parse } from "../lib/json.js";
import { redraw } from "../lib/live.js";
import { inlineForm, input, select } from "../ui/fields.js";
import { badge, button, card, code, empty, exchangeLink, facts, muted, pairs, problem } from "../ui/parts.js";

const SHOWN_BYTES = 50_000;
const PREVIEW_CHARACTERS = 160;

/** `null` unless it is a JSON object or array. @param {string} payload */
function indented(payload) {
  try {
    return /^\s*[[{]/.test(payload) ? JSON.stringify(parse(payload), null, 2) : null;
  } catch {
    return null;
  }
}

/** @param {Message} message @param {Queue} queue @param {boolean} isIndented */
function messageView(message, { vhost, type }, isIndented) {
  const { headers, ...properties } = message.properties;
  const isText = message.payload_encoding === "string";
  const reason = headers?.["x-last-death-reason"] ?? headers?.["x-first-death-reason"];
  const summary = h(
    "summary",
    {},
    type === "stream"
      ? badge(`offset ${message.id}`)
      : badge(message.state, message.state === "ready" ? "plain" : "warn"),
    h("span.key.muted", {}, message.routing_key),
    reason !== undefined && badge(`dead: ${text(reason)}`, "bad"),
    h("code.preview", {}, isText ? message.payload.slice(0, PREVIEW_CHARACTERS) : "binary"),
    muted(bytes(message.payload_bytes)),
  );
  const details = facts([
    ["Exchange", exchangeLink({ vhost, name: message.exchange })],
    ["Routing key", code(message.routing_key)],
    ["Redelivered", message.redelivered && "yes"],
    ["Properties", Object.keys(properties).length > 0 && pairs(properties)],
    ["Headers", headers && pairs(headers)],
    ["Shown", message.payload_bytes > SHOWN_BYTES && `the first ${bytes(SHOWN_BYTES)}`],
    ["Encoding", !isText && "base64"],
  ]);
  const payload = (isText && isIndented && indented(message.payload)) || message.payload;
  return h("details.message", { key: message.id }, summary, details, h("pre", { tabindex: 0 }, payload));
}

/** @param {Named} queue @returns {(queue: Queue) => Child} */
export function messageBrowser({ vhost, name }) {
  /** @type {{messages: Message[], next: string | null} | null} */
  let answer = null;
  let [size, failure, isIndented] = [10, "", true];

  async function browse(/** @type {string | null} */ from) {
    try {
      const body = { count: size, truncate: SHOWN_BYTES, from: from || undefined };
      [answer, failure] = [await post(path`warren/queues/${vhost}/${name}/browse`, body), ""];
    } catch (error) {
      failure = explain(error);
    }
    redraw();
  }

  function toggleIndent() {
    isIndented = !isIndented;
    redraw();
  }

  function results(/** @type {Queue} */ queue, /** @type {NonNullable<typeof answer>} */ { messages, next }) {
    const list = messages.map((message) => messageView(message, queue, isIndented));
    return card(
      "Messages",
      list.length ? list : empty("There are no messages."),
      muted(counted(list.length, "message")),
      h(
        "button.small",
        { type: "button", "aria-pressed": String(isIndented), onclick: toggleIndent },
        "Indent JSON",
      ),
      next !== null && button("Next", () => browse(next), "small"),
    );
  }

  return (queue) => {
    const form = inlineForm(
      (values) => {
        size = Number(values.count);
        browse(values.from);
      },
      select("count", "At a time", ["10", "50", "200"]),
      queue.type === "stream" &&
        input("from", "From offset", { type: "number", min: 0, placeholder: "the first" }),
      h(
        "div.actions.wide",
        {},
        h("button.primary", {}, "Browse"),
        muted("Looking takes nothing out, and is no delivery."),
      ),
    );
    return [card("Browse", form), problem(failure), answer && results(queue, answer)];
  };
}
