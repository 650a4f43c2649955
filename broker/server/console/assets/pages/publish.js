// Publishing one message.

import { path, post } from "../lib/api.js";
import { parseTable } from "../lib/json.js";
import { openForm } from "../ui/dialog.js";
import { checkbox, foldout, input, textarea } from "../ui/fields.js";
import { exchangeName } from "../ui/parts.js";

const TEXT_PROPERTIES = {
  content_type: "Content type",
  message_id: "Message id",
  correlation_id: "Correlation id",
  reply_to: "Reply to",
  type: "Type",
  expiration: "Expiration in milliseconds",
};

/** @param {Values} values */
function propertiesOf(values) {
  const given = Object.keys(TEXT_PROPERTIES).filter((name) => values[name]);
  return {
    ...Object.fromEntries(given.map((name) => [name, values[name]])),
    headers: parseTable(values.headers, "Headers"),
    delivery_mode: "persistent" in values ? 2 : 1,
    priority: values.priority ? Number(values.priority) : undefined,
  };
}

/** @param {Named} exchange @param {string} [queue] The routing key, for the default exchange. */
export function publishTo({ vhost, name }, queue) {
  openForm({
    title: `Publish to ${queue ?? exchangeName(name)}`,
    verb: "Publish",
    fields: () => [
      queue === undefined && input("key", "Routing key"),
      textarea("payload", "Payload", { rows: 7 }),
      checkbox("persistent", "Persistent", "It is confirmed once it is on disk.", true),
      checkbox("base64", "Base64", "The payload is decoded before it is sent."),
      foldout("Headers and properties", false, [
        textarea("headers", "Headers", { help: "A JSON object." }),
        Object.entries(TEXT_PROPERTIES).map(([property, label]) => input(property, label)),
        input("priority", "Priority", { type: "number", min: 0, max: 255 }),
      ]),
    ],
    async action(values) {
      const { routed } = await post(path`exchanges/${vhost}/${exchangeName(name)}/publish`, {
        routing_key: queue ?? values.key,
        properties: propertiesOf(values),
        payload: values.payload,
        payload_encoding: "base64" in values ? "base64" : "string",
      });
      if (!routed) throw new Error("No queue took the message. The exchange's trace says why.");
      return "Published and confirmed.";
    },
  });
}
