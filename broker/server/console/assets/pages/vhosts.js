// Vhosts.

import { go } from "../lib/address.js";
import { create, get, loadSession, path, put, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, counted, rate } from "../lib/format.js";
import { QUEUE_TYPES } from "../lib/queue-keys.js";
import { may } from "../lib/session.js";
import { confirm, openForm } from "../ui/dialog.js";
import { commaList, input, nameField, select } from "../ui/fields.js";
import {
  badge,
  button,
  card,
  facts,
  heading,
  link,
  muted,
  ownerBadge,
  ownerNote,
  pairs,
  sideBySide,
  stats,
} from "../ui/parts.js";
import { countColumn, loadPage, pagedList } from "../ui/table.js";
import { VHOST_LIMITS, limitsCard } from "./limits.js";
import { loadPermissions, permissionCards } from "./permissions.js";
import { rateColumn } from "./queues.js";

/** @typedef {{vhost: string, value: Record<string, number>}[]} Limits */

/** @param {Vhost} [vhost] */
function editVhost(vhost) {
  openForm({
    title: vhost ? `Edit ${vhost.name}` : "Add a vhost",
    verb: "Save",
    subject: vhost,
    fields: () => [
      !vhost && nameField(),
      input("description", "Description", { value: vhost?.description }),
      input("tags", "Tags", { value: vhost?.tags.join(", "), help: "With commas between them." }),
      select("type", "Default queue type", QUEUE_TYPES, {
        value: vhost?.default_queue_type,
        help: "For clients that name none.",
      }),
    ],
    async action(values) {
      const name = vhost?.name ?? values.name;
      await (vhost ? put : create)(path`vhosts/${name}`, {
        description: values.description,
        tags: commaList(values.tags),
        default_queue_type: values.type,
        warren_queue_defaults: vhost?.warren_queue_defaults,
      });
      await loadSession();
      go("vhosts", name);
      return `Saved ${name}.`;
    },
  });
}

/** @param {Vhost} vhost */
function deleteVhost(vhost) {
  confirm({
    title: `Delete ${vhost.name}?`,
    verb: "Delete",
    subject: vhost,
    consequence: `This destroys its queues with ${counted(vhost.messages, "message")}, its exchanges, policies and permissions, and closes its connections.`,
    retype: vhost.name,
    async action() {
      await remove(path`vhosts/${vhost.name}`);
      await loadSession();
      go("vhosts");
      return `Deleted ${vhost.name}.`;
    },
  });
}

/** @param {Vhost} vhost */
function vhostTitle(vhost) {
  const name = may("administrator") ? link(vhost.name, "vhosts", vhost.name) : vhost.name;
  return [
    h(
      "div.tagged",
      {},
      name,
      vhost.tags.map((tag) => badge(tag)),
      ownerBadge(vhost),
    ),
    muted(vhost.description),
  ];
}

/** @returns {Page<[Paged<Vhost>, Limits]>} */
export function vhostsPage() {
  return {
    title: "Vhosts",
    load: () => Promise.all([loadPage("vhosts"), get("vhost-limits")]),
    view: ([vhosts, limits]) => [
      heading("Vhosts", null, may("administrator") && button("Add vhost", () => editVhost(), "primary")),
      pagedList(vhosts, "vhosts", [
        { title: "Name", sort: "name", cell: vhostTitle },
        { title: "Default queue type", cell: (vhost) => vhost.default_queue_type },
        { title: "Limits", cell: ({ name }) => pairs(limits.find((entry) => entry.vhost === name)?.value) },
        countColumn("Ready", "messages_ready"),
        countColumn("Unacked", "messages_unacknowledged"),
        rateColumn("In", "publish"),
        rateColumn("Out", "deliver_get"),
      ]),
    ],
  };
}

/** @param {string} name @returns {Page<[Vhost, Limits, Permission[][]]>} */
export function vhostPage(name) {
  return {
    title: name,
    load: () =>
      Promise.all([
        get(path`vhosts/${name}`),
        get(path`vhost-limits/${name}`),
        loadPermissions(path`vhosts/${name}`),
      ]),
    view([vhost, limits, permissions]) {
      const details = facts([
        ["Description", vhost.description],
        ["Tags", vhost.tags.join(", ")],
        ["Default queue type", vhost.default_queue_type],
        ["Queue defaults", vhost.warren_queue_defaults && pairs(vhost.warren_queue_defaults)],
        ["Links may reach", vhost.warren_link_hosts && ["this vhost", ...vhost.warren_link_hosts].join(", ")],
      ]);
      return [
        heading(
          name,
          "Vhost",
          button("Edit", () => editVhost(vhost)),
          button("Delete", () => deleteVhost(vhost), "danger"),
        ),
        ownerNote(vhost),
        stats(
          ["Ready", count(vhost.messages_ready)],
          ["Unacked", count(vhost.messages_unacknowledged)],
          ["Published", rate(vhost.message_stats?.publish_details?.rate)],
          ["Delivered", rate(vhost.message_stats?.deliver_get_details?.rate)],
        ),
        sideBySide(
          card("Details", details),
          limitsCard(path`vhost-limits/${name}`, VHOST_LIMITS, limits[0]?.value ?? {}),
        ),
        permissionCards({ vhost: name }, permissions),
      ];
    },
  };
}
