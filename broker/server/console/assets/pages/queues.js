// The list of queues.

import { scoped } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, duration, rate } from "../lib/format.js";
import { badge, button, heading, muted, ownerBadge, queueLink, stateBadge } from "../ui/parts.js";
import { countColumn, loadPage, pagedList, vhostColumn } from "../ui/table.js";
import { addQueue } from "./queue-form.js";

// prettier-ignore
export const QUEUE_FIELDS = [
  "vhost", "name", "type", "state", "exclusive", "members", "online", "consumers",
  "messages", "messages_ready", "messages_unacknowledged",
  "message_stats.publish_details.rate", "message_stats.deliver_get_details.rate",
  "warren_drain_seconds", "warren_warnings", "warren_owner",
];

/** Its name, and whatever is unusual about it. @param {Queue} queue */
export function queueTitle(queue) {
  const warnings = queue.warren_warnings ?? [];
  const isShort = queue.state === "running" && queue.online.length < queue.members.length;
  return h(
    "div.tagged",
    {},
    queueLink(queue),
    queue.state !== "running" && stateBadge(queue.state),
    isShort && badge(`${queue.online.length} of ${queue.members.length} replicas`, "warn"),
    warnings.length > 0 && badge(counted(warnings.length, "warning"), "warn", warnings.join("\n")),
    queue.exclusive && badge("exclusive"),
    ownerBadge(queue),
  );
}

/** @param {Queue} queue */
export function drainTime(queue) {
  if (queue.type === "stream" || !queue.messages) return "–";
  if (queue.warren_drain_seconds != null) return duration(queue.warren_drain_seconds);
  if (!queue.consumers) return "no consumer";
  return queue.messages_ready ? "not draining" : "keeping up";
}

/** @param {string} title @param {"publish" | "deliver_get"} counter @returns {Column<{message_stats?: MessageStats}>} */
export function rateColumn(title, counter) {
  const cell = (/** @type {{message_stats?: MessageStats}} */ row) => {
    const amount = row.message_stats?.[`${counter}_details`]?.rate;
    return amount ? rate(amount) : muted(rate(amount));
  };
  return { title, sort: `message_stats.${counter}_details.rate`, numeric: true, cell };
}

/** @returns {(Column<Queue> | false)[]} */
export function queueColumns() {
  const drain = (/** @type {Queue} */ queue) =>
    queue.warren_drain_seconds ? drainTime(queue) : muted(drainTime(queue));
  return [
    { title: "Name", sort: "name", cell: queueTitle },
    vhostColumn(),
    { title: "Type", sort: "type", cell: (queue) => queue.type },
    countColumn("Ready", "messages_ready"),
    countColumn("Unacked", "messages_unacknowledged"),
    countColumn("Consumers", "consumers"),
    rateColumn("In", "publish"),
    rateColumn("Out", "deliver_get"),
    { title: "Drains in", sort: "warren_drain_seconds", numeric: true, cell: drain },
  ];
}

/** @returns {Page<Paged<Queue>>} */
export function queuesPage() {
  return {
    title: "Queues",
    load: () => loadPage(scoped("queues"), QUEUE_FIELDS),
    view: (queues) => [
      heading(
        "Queues",
        null,
        button("Add queue", () => addQueue("quorum"), "primary"),
      ),
      pagedList(queues, "queues", queueColumns()),
    ],
  };
}
