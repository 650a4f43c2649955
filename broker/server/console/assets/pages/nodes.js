// The nodes, their health, and where each queue's replicas are.

import { get, path, post, scoped } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, counted, duration } from "../lib/format.js";
import { may } from "../lib/session.js";
import { openForm } from "../ui/dialog.js";
import {
  badge,
  button,
  card,
  facts,
  heading,
  link,
  meter,
  note,
  queueLink,
  sideBySide,
  stats,
} from "../ui/parts.js";
import { countColumn, loadPage, pagedList, table, vhostColumn } from "../ui/table.js";

const WARNING_SECONDS = 3600;
/** The API keeps RabbitMQ's names for these. @type {Record<string, string>} */
const MEMORY_USES = {
  queue_procs: "Messages of classic queues",
  quorum_queue_procs: "Messages of quorum queues",
  stream_queue_procs: "Messages of streams",
  connection_readers: "Arriving from clients",
  connection_writers: "Leaving for clients",
  metadata_store: "Topology",
  other_system: "Everything else",
};

/** @param {BrokerNode} node */
export function nodeTroubles(node) {
  const name = link(node.name, "nodes", node.name);
  const left = node.warren_disk_alarm_seconds ?? Infinity;
  return [
    !node.running && note("bad", name, " is out of contact."),
    node.mem_alarm && note("bad", name, " is short of memory, so all publishers are blocked."),
    node.disk_free_alarm && note("bad", name, " is short of disk space, so all publishers are blocked."),
    !node.disk_free_alarm &&
      left < WARNING_SECONDS &&
      note("warn", name, ` reaches its disk alarm in ${duration(left)} at this pace.`),
  ];
}

/** @param {BrokerNode} node */
function nodeState(node) {
  if (!node.running) return badge("down", "bad");
  if (node.mem_alarm || node.disk_free_alarm) return badge("alarm", "bad");
  return node.being_drained ? badge("leaving", "warn") : badge("running", "good");
}

/** @param {number | undefined} used @param {number | undefined} limit @param {(amount: number) => string} format */
const usage = (used, limit, format) =>
  used != null && limit != null && meter(used / limit, `${format(used)} of ${format(limit)}`);

/** @returns {Column<BrokerNode>[]} */
export function healthColumns() {
  return [
    { title: "Node", cell: (node) => link(node.name, "nodes", node.name) },
    { title: "State", cell: nodeState },
    { title: "Memory", cell: (node) => usage(node.mem_used, node.mem_limit, bytes) },
    { title: "Open files", cell: (node) => usage(node.fd_used, node.fd_total, count) },
    { title: "Free disk", numeric: true, cell: (node) => bytes(node.disk_free) },
    { title: "Disk alarm in", numeric: true, cell: (node) => duration(node.warren_disk_alarm_seconds) },
    { title: "Up for", numeric: true, cell: (node) => duration(node.uptime && node.uptime / 1000) },
  ];
}

/** @param {Queue} queue @param {string} node */
export function replicaBadge(queue, node) {
  if (!queue.members.includes(node)) return null;
  if (queue.leader === node) return badge("leader", "accent");
  return queue.online.includes(node) ? badge("replica") : badge("not in sync", "bad");
}

function rebalance() {
  openForm({
    title: "Spread the leaders?",
    verb: "Rebalance",
    fields: () =>
      h(
        "p.wide",
        {},
        "Leaders move to the nodes that lead the fewest queues. Their clients see a short pause.",
      ),
    action: () => post("rebalance/queues").then(() => "Leaders are being spread."),
  });
}

/** @param {Cluster} cluster @returns {Column<Member>[]} */
function shareColumns(cluster) {
  const all = cluster.nodes.reduce((sum, member) => sum + member.leaders, 0);
  const role = (/** @type {Member} */ member) =>
    member.name === cluster.metadata_leader
      ? badge("leader", "accent")
      : badge(member.metadata_voter ? "voter" : "learner");
  return [
    { title: "Node", cell: (member) => member.name },
    { title: "Zone", cell: (member) => member.zone ?? "–" },
    { title: "Metadata", cell: role },
    { title: "Leaders", cell: (member) => meter(member.leaders / all, count(member.leaders), "accent") },
    countColumn("Replicas", "replicas"),
    countColumn("Classic queues", "classic_queues"),
    {
      title: "Restart",
      cell: (member) => (member.restart_blockers.length ? badge("costs a majority", "warn") : ""),
    },
  ];
}

/** @returns {Page<[BrokerNode[], Cluster, Paged<Queue>]>} */
export function nodesPage() {
  const fields = ["vhost", "name", "type", "leader", "members", "online"];
  return {
    title: "Nodes",
    load: () => Promise.all([get("nodes"), get("warren/cluster"), loadPage(scoped("queues"), fields)]),
    view: ([nodes, cluster, queues]) => [
      heading(
        "Nodes",
        cluster.settled
          ? "Every queue has its replicas."
          : `Replicas are moving, for ${counted(cluster.moving_queues, "queue")}.`,
        may("administrator") && button("Rebalance leaders", rebalance),
      ),
      h("div", {}, nodes.map(nodeTroubles)),
      card("Health", table(nodes, healthColumns(), "")),
      card("Share of the work", table(cluster.nodes, shareColumns(cluster), "")),
      h("h2", {}, "Replica placement"),
      pagedList(queues, "queues", [
        { title: "Queue", sort: "name", cell: queueLink },
        vhostColumn(),
        { title: "Type", sort: "type", cell: (queue) => queue.type },
        ...nodes.map(({ name }) => ({
          title: name,
          cell: (/** @type {Queue} */ queue) => replicaBadge(queue, name),
        })),
      ]),
    ],
  };
}

/** @param {Table} memory */
function memoryCard(memory) {
  const parts = Object.entries(memory).flatMap(([name, size]) =>
    typeof size === "number" && size ? [{ name, size }] : [],
  );
  const all = parts.reduce((sum, part) => sum + part.size, 0);
  /** @type {Column<(typeof parts)[number]>[]} */
  const columns = [
    { title: "Use", cell: (part) => MEMORY_USES[part.name] ?? part.name },
    { title: "Size", cell: (part) => meter(part.size / all, bytes(part.size), "accent") },
  ];
  return card(
    "Memory",
    table(
      parts.sort((a, b) => b.size - a.size),
      columns,
      "The node gives no breakdown.",
    ),
  );
}

/** @param {string} name @returns {Page<[BrokerNode, Cluster, Overview, {memory: Table} | null]>} */
export function nodePage(name) {
  return {
    title: name,
    load: () =>
      Promise.all([
        get(path`nodes/${name}`),
        get("warren/cluster"),
        get("overview", { columns: "listeners" }),
        // A node that is down has none, and the rest is still worth showing.
        get(path`nodes/${name}/memory`).catch(() => null),
      ]),
    view([node, cluster, { listeners }, breakdown]) {
      const member = cluster.nodes.find((member) => member.name === name);
      const own = listeners.filter((listener) => listener.node === name);
      const details = facts([
        ["Version", node.warren_version],
        ["Cluster address", member?.address],
        ["Zone", member?.zone],
        ["Processors", node.processors],
        ["Data directory", node.db_dir],
        ["Listeners", own.map((it) => h("div", {}, `${it.protocol} on ${it.ip_address}, port ${it.port}`))],
      ]);
      return [
        heading(name, ["Node", nodeState(node)]),
        nodeTroubles(node),
        member?.blockers.map((reason) => note("warn", "It cannot leave yet: ", reason)),
        member?.restart_blockers.map((group) => note("warn", "A restart would cost a majority: ", group)),
        stats(
          ["Memory", bytes(node.mem_used), `alarm at ${bytes(node.mem_limit)}`],
          ["Free disk", bytes(node.disk_free), `alarm at ${bytes(node.disk_free_limit)}`],
          ["Disk alarm in", duration(node.warren_disk_alarm_seconds), "at the present pace"],
          ["Leaders", count(member?.leaders), `of ${counted(member?.replicas, "replica")}`],
          ["Up for", duration(node.uptime && node.uptime / 1000)],
        ),
        sideBySide(card("Details", details), memoryCard(breakdown?.memory ?? {})),
      ];
    },
  };
}
