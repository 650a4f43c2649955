// One queue or stream.

import { go } from "../lib/address.js";
import { get, path, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, counted, percent } from "../lib/format.js";
import { History, sampling } from "../lib/history.js";
import { keyNamed } from "../lib/queue-keys.js";
import { may } from "../lib/session.js";
import { recordTraffic, trafficCharts } from "../ui/chart.js";
import { confirm } from "../ui/dialog.js";
import { inWords } from "../ui/key-fields.js";
import {
  badge,
  button,
  card,
  code,
  currentTab,
  facts,
  heading,
  muted,
  note,
  ownerNote,
  pairs,
  sideBySide,
  stateBadge,
  stats,
  tabs,
} from "../ui/parts.js";
import { routeMap } from "../ui/route-map.js";
import { table } from "../ui/table.js";
import { bind, bindingsCard, sourceEnd } from "./bindings.js";
import { consumersCard } from "./channels.js";
import { messageBrowser } from "./messages.js";
import { replicaBadge } from "./nodes.js";
import { publishTo } from "./publish.js";
import { editQueue } from "./queue-form.js";
import { drainTime } from "./queues.js";
import { replayPanel } from "./replay.js";
import { loadStreamClients, streamClientCards } from "./streams.js";

/** @param {Queue} queue */
function purge(queue) {
  const doomed = counted((queue.messages ?? 0) - (queue.messages_unacknowledged ?? 0), "message");
  confirm({
    title: `Purge ${queue.name}?`,
    verb: "Purge",
    consequence: `This destroys ${doomed}, and any that arrive meanwhile. Those that consumers hold stay.`,
    action: () =>
      remove(path`queues/${queue.vhost}/${queue.name}/contents`).then(() => `Purged ${queue.name}.`),
  });
}

/** @param {Queue} queue */
function deleteQueue(queue) {
  const isEmpty = queue.messages === 0;
  const loss = isEmpty
    ? "It is empty."
    : `This destroys ${queue.messages ? counted(queue.messages, "message") : "its messages"}.`;
  confirm({
    title: `Delete ${queue.name}?`,
    verb: "Delete",
    subject: queue,
    consequence: `${loss} Its bindings go, and its consumers are cancelled.`,
    retype: isEmpty ? undefined : queue.name,
    async action() {
      // The user agreed to delete an empty queue, so a message that has come since stops it.
      await remove(path`queues/${queue.vhost}/${queue.name}`, { "if-empty": isEmpty });
      go("queues");
      return `Deleted ${queue.name}.`;
    },
  });
}

/** @param {Queue} queue */
function figures(queue) {
  const capacity =
    queue.consumer_capacity != null && queue.consumers ? `${percent(queue.consumer_capacity)} capacity` : "";
  if (queue.type === "stream") {
    return stats(
      ["Messages", count(queue.messages)],
      ["Size", bytes(queue.message_bytes), counted(queue.segments, "segment")],
      ["First offset", count(queue.warren_first_offset)],
      ["Last offset", count(queue.committed_offset)],
      ["Consumers", count(queue.consumers)],
    );
  }
  return stats(
    ["Ready", count(queue.messages_ready)],
    ["Unacked", count(queue.messages_unacknowledged)],
    !!queue.messages_delayed && ["Delayed", count(queue.messages_delayed), "waiting for a retry"],
    !!queue.messages_dlx && ["Held", count(queue.messages_dlx), "dead letters"],
    ["Size", bytes(queue.message_bytes)],
    ["Consumers", count(queue.consumers), capacity],
    ["Drains in", drainTime(queue)],
  );
}

/** @param {Queue} queue */
function settingsCard(queue) {
  const rows = Object.entries(queue.warren_settings).map(([name, setting]) => ({ name, ...setting }));
  /** @type {Record<string, Child>} */
  const sources = {
    argument: badge("argument", "accent"),
    policy: badge(`policy ${queue.policy}`, "good"),
    operator_policy: badge(`operator policy ${queue.operator_policy}`, "warn"),
  };
  /** @type {Column<(typeof rows)[number]>[]} */
  const columns = [
    { title: "Setting", cell: (row) => row.name },
    {
      title: "Value",
      cell: (row) => h("div.tagged", {}, code(row.value), muted(inWords(keyNamed(row.name), row.value))),
    },
    { title: "From", cell: (row) => sources[row.source] ?? badge(row.source) },
    { title: "Meaning", cell: (row) => muted(keyNamed(row.name)?.help) },
  ];
  const edit =
    may("policymaker") && !queue.exclusive && button("Edit arguments", () => editQueue(queue), "small");
  return card("Settings in force", table(rows, columns, "Nothing limits this queue."), edit);
}

/** @param {Queue} queue */
function detailCards(queue) {
  const details = facts([
    ["Durable", queue.durable ? "yes" : "no"],
    ["Auto-delete", queue.auto_delete ? "yes" : "no"],
    ["Exclusive", queue.exclusive ? "yes" : "no"],
    ["Policy", queue.policy],
    ["Operator policy", queue.operator_policy],
    ["Arguments", pairs(queue.arguments)],
  ]);
  const replicas = facts(queue.members.map((node) => [node, replicaBadge(queue, node)]));
  return sideBySide(
    card("As declared", details),
    card("Replicas", replicas, muted(`target ${count(queue.warren_target_members)}`)),
  );
}

/** @param {Queue} queue @param {Binding[]} bindings */
function routesCards(queue, bindings) {
  const exchange = queue.warren_settings["dead-letter-exchange"]?.value;
  /** @type {import("../ui/route-map.js").End[]} */
  const onward =
    typeof exchange === "string"
      ? [{ kind: "exchange", name: exchange, label: "dead letters", isFallback: true }]
      : [];
  const add = () => bind(queue.vhost, { destination: queue.name, destination_type: "queue" });
  return [
    card(
      "Routes",
      routeMap({ kind: "queue", vhost: queue.vhost, name: queue.name }, bindings.map(sourceEnd), onward),
    ),
    bindingsCard("Bindings", bindings, button("Add binding", add, "small")),
  ];
}

/**
 * @param {string} vhost
 * @param {string} name
 * @returns {Page<[Queue, Binding[], StreamClient[][] | null]>}
 */
export function queuePage(vhost, name) {
  const history = new History(600);
  const [browser, replay] = [messageBrowser({ vhost, name }), replayPanel({ vhost, name })];
  return {
    title: name,
    async load() {
      const route = path`queues/${vhost}/${name}`;
      /** @type {[Queue, Binding[]]} */
      const [queue, bindings] = await Promise.all([get(route, sampling(60, 5)), get(`${route}/bindings`)]);
      recordTraffic(history, queue, queue.message_stats);
      return [queue, bindings, queue.type === "stream" ? await loadStreamClients(queue) : null];
    },
    view([queue, bindings, streamClients]) {
      const isStream = queue.type === "stream";
      /** @type {Record<string, () => Child>} */
      const sections = {
        Activity: () => [
          trafficCharts(history),
          consumersCard(queue.consumer_details ?? [], queue.consumers),
          streamClients && streamClientCards(streamClients),
        ],
        Messages: () => browser(queue),
        Routes: () => routesCards(queue, bindings),
        Settings: () => [settingsCard(queue), detailCards(queue)],
        ...(isStream ? {} : { Replay: replay }),
      };
      const tab = currentTab(Object.keys(sections));
      const outdated = queue.warren_outdated?.connections;
      return [
        heading(
          name,
          [`${isStream ? "Stream" : `${queue.type} queue`} in ${vhost}`, stateBadge(queue.state)],
          button("Publish", () => publishTo({ vhost, name: "" }, name)),
          !isStream && button("Purge", () => purge(queue), "danger"),
          button("Delete", () => deleteQueue(queue), "danger"),
        ),
        h(
          "div",
          {},
          ownerNote(queue),
          queue.warren_warnings?.map((warning) => note("warn", warning)),
          !!outdated &&
            note("warn", `Earlier arguments are still declared by ${counted(outdated, "connection")}.`),
        ),
        figures(queue),
        tabs(Object.keys(sections)),
        h("div", { key: tab }, sections[tab]()),
      ];
    },
  };
}
