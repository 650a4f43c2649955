// Adding a queue, and editing its arguments.

import { go } from "../lib/address.js";
import { create, path, put } from "../lib/api.js";
import { QUEUE_TYPES } from "../lib/queue-keys.js";
import { openForm } from "../ui/dialog.js";
import { checkbox, choiceCards, nameField, vhostField } from "../ui/fields.js";
import { KeyFields } from "../ui/key-fields.js";
import { note } from "../ui/parts.js";

const PURPOSES = {
  classic: "One copy. For replies, and work that can wait for its node.",
  quorum: "Replicated. For messages that must not be lost.",
  stream: "A replicated log. Reading removes nothing.",
};

/** @param {QueueType} usual */
export function addQueue(usual) {
  const typeOf = (/** @type {Values} */ values) => QUEUE_TYPES.find((type) => type === values.type) ?? usual;
  const keysOf = (/** @type {Values} */ values) => new KeyFields("argument", [typeOf(values)]);
  openForm({
    title: usual === "stream" ? "Add a stream" : "Add a queue",
    verb: "Add",
    fields: (values) => [
      nameField(),
      vhostField(),
      choiceCards("type", "Type", Object.entries(PURPOSES), usual),
      typeOf(values) === "classic" && [
        checkbox("durable", "Durable", "It survives a restart.", true),
        checkbox("auto_delete", "Auto-delete", "It goes when its last consumer does."),
      ],
      keysOf(values).view(values),
    ],
    async action(values) {
      const { vhost, name } = values;
      await create(path`queues/${vhost}/${name}`, {
        durable: typeOf(values) !== "classic" || "durable" in values,
        auto_delete: "auto_delete" in values,
        arguments: { ...keysOf(values).read(values), "x-queue-type": typeOf(values) },
      });
      go("queues", vhost, name);
      return `Added ${name}.`;
    },
  });
}

/** @param {Queue} queue */
export function editQueue(queue) {
  const { vhost, name, durable, auto_delete, type } = queue;
  const present = { ...queue.arguments };
  delete present["x-queue-type"];
  const keys = new KeyFields("argument", [type], present);
  openForm({
    title: `Edit ${name}`,
    verb: "Save",
    subject: queue,
    fields: (values) => [
      note("warn", "A lower limit on size or age drops the oldest messages at once."),
      keys.view(values),
    ],
    async action(values) {
      const edited = { ...keys.read(values), "x-queue-type": type };
      await put(path`warren/queues/${vhost}/${name}`, { durable, auto_delete, arguments: edited });
      return `Saved ${name}.`;
    },
  });
}
