// The limits of a vhost or a user.

import { put, remove } from "../lib/api.js";
import { count, text } from "../lib/format.js";
import { parseInteger } from "../lib/json.js";
import { openForm } from "../ui/dialog.js";
import { input } from "../ui/fields.js";
import { button, card, code, facts, muted } from "../ui/parts.js";

export const VHOST_LIMITS = {
  "max-queues": "Queues",
  "max-connections": "Connections",
  "max-stored-bytes": "Stored bytes",
  "max-publish-rate": "Publishes a second",
};

export const USER_LIMITS = { "max-connections": "Connections", "max-channels": "Channels" };

/** @param {string} route @param {Record<string, string>} labels @param {Record<string, number>} limits */
export function limitsCard(route, labels, limits) {
  const edit = () =>
    openForm({
      title: "Set limits",
      verb: "Save",
      fields: () =>
        Object.entries(labels).map(([name, label]) =>
          input(name, label, {
            type: "number",
            min: 0,
            placeholder: "no limit",
            value: text(limits[name]),
            aside: code(name),
          }),
        ),
      async action(values) {
        for (const name of Object.keys(labels).filter((name) => values[name] !== text(limits[name]))) {
          await (values[name]
            ? put(`${route}/${name}`, { value: parseInteger(values[name]) })
            : remove(`${route}/${name}`));
        }
        return "Saved the limits.";
      },
    });
  const shown = facts(
    Object.entries(labels).map(([name, label]) => [
      label,
      name in limits ? count(limits[name]) : muted("no limit"),
    ]),
  );
  return card("Limits", shown, button("Set limits", edit, "small"));
}
