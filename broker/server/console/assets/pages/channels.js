// AMQP channels, and consumers.

import { get, path, scoped } from "../lib/api.js";
import { count } from "../lib/format.js";
import { may } from "../lib/session.js";
import { badge, card, code, heading, link, muted, queueLink, stateBadge, stats } from "../ui/parts.js";
import { countColumn, loadPage, pagedList, table, vhostColumn } from "../ui/table.js";

const MOST_CONSUMERS = 200;

export const ownOnly = () => !may("monitoring") && "Only your own are shown.";

/** @param {Channel} channel */
const mode = (channel) =>
  (channel.confirm && badge("confirms")) || (channel.transactional && badge("transactions"));

/** @returns {(Column<Channel> | false)[]} */
export function channelColumns() {
  return [
    { title: "Name", sort: "name", cell: ({ name }) => link(name, "channels", name) },
    vhostColumn(),
    { title: "User", sort: "user", cell: (channel) => channel.user },
    { title: "State", sort: "state", cell: (channel) => stateBadge(channel.state) },
    { title: "Mode", cell: mode },
    countColumn("Consumers", "consumer_count"),
    countColumn("Prefetch", "prefetch_count"),
    countColumn("Unacked", "messages_unacknowledged"),
    countColumn("Unconfirmed", "messages_unconfirmed"),
  ];
}

/** @param {Consumer[]} consumers @param {number} total With those that the user may not see. */
export function consumersCard(consumers, total = consumers.length) {
  /** @type {Column<Consumer>[]} */
  const columns = [
    { title: "Tag", cell: (consumer) => code(consumer.consumer_tag) },
    { title: "Queue", cell: (consumer) => queueLink(consumer.queue) },
    {
      title: "Connection",
      cell: ({ channel_details: { connection_name: name } }) => link(name, "connections", name),
    },
    { title: "User", cell: (consumer) => consumer.channel_details.user },
    { title: "Acks", cell: (consumer) => (consumer.ack_required ? "manual" : "automatic") },
    { title: "Prefetch", numeric: true, cell: (consumer) => consumer.prefetch_count || "no limit" },
  ];
  const shown = consumers.slice(0, MOST_CONSUMERS);
  const cut = total > shown.length && muted(`${shown.length} of ${count(total)}`);
  return card("Consumers", table(shown, columns, (total && ownOnly()) || "There are no consumers."), cut);
}

/** @returns {Page<Paged<Channel>>} */
export function channelsPage() {
  return {
    title: "Channels",
    load: () => loadPage(scoped("channels")),
    view: (channels) => [heading("Channels", ownOnly()), pagedList(channels, "channels", channelColumns())],
  };
}

/** @param {string} name @returns {Page<Channel>} */
export function channelPage(name) {
  return {
    title: name,
    load: () => get(path`channels/${name}`),
    view: (channel) => [
      heading(name, [
        `Channel of ${channel.user} in ${channel.vhost}`,
        stateBadge(channel.state),
        mode(channel),
        link("Its connection", "connections", channel.connection_details.name),
      ]),
      stats(
        ["Unacked", count(channel.messages_unacknowledged)],
        ["Unconfirmed", count(channel.messages_unconfirmed)],
        ["Prefetch", channel.prefetch_count || "no limit"],
      ),
      consumersCard(channel.consumer_details ?? []),
    ],
  };
}
