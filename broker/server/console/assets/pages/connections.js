// Client connections, of every protocol.

import { go } from "../lib/address.js";
import { asBytes, get, path, scoped, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { byteRate, bytes, count, duration, moment, text } from "../lib/format.js";
import { may, session } from "../lib/session.js";
import { confirm } from "../ui/dialog.js";
import { input } from "../ui/fields.js";
import {
  badge,
  button,
  card,
  facts,
  heading,
  link,
  muted,
  pairs,
  sideBySide,
  stateBadge,
  stats,
} from "../ui/parts.js";
import { loadPage, pagedList, table, vhostColumn } from "../ui/table.js";
import { channelColumns, ownOnly } from "./channels.js";

/** @param {Connection} connection */
const age = (connection) => duration(Math.max(0, Math.round((Date.now() - connection.connected_at) / 1000)));

/** AMQP 1.0 and the stream protocol have none. @param {Connection} connection */
const hasChannels = (connection) => connection.protocol === "AMQP 0-9-1";

/** @returns {Page<Paged<Connection>>} */
export function connectionsPage() {
  return {
    title: "Connections",
    load: () => loadPage(scoped("connections")),
    view: (connections) => [
      heading("Connections", ownOnly()),
      pagedList(connections, "connections", [
        {
          title: "Name",
          sort: "name",
          cell: (it) => [
            link(it.name, "connections", it.name),
            h("div", {}, muted(text(it.user_provided_name))),
          ],
        },
        vhostColumn(),
        { title: "User", sort: "user", cell: (it) => it.user },
        {
          title: "Protocol",
          sort: "protocol",
          cell: (it) => h("div.tagged", {}, it.protocol, it.ssl && badge("TLS", "good")),
        },
        { title: "Node", sort: "node", cell: (it) => it.node },
        { title: "State", sort: "state", cell: (it) => stateBadge(it.state) },
        {
          title: "Channels",
          sort: "channels",
          numeric: true,
          cell: (it) => count(hasChannels(it) ? it.channels : null),
        },
        {
          title: "In",
          sort: "recv_oct_details.rate",
          numeric: true,
          cell: (it) => byteRate(it.recv_oct_details),
        },
        {
          title: "Out",
          sort: "send_oct_details.rate",
          numeric: true,
          cell: (it) => byteRate(it.send_oct_details),
        },
        { title: "Age", sort: "connected_at", numeric: true, cell: age },
      ]),
    ],
  };
}

/** @param {Connection} connection */
function close({ name, user }) {
  confirm({
    title: "Close this connection?",
    verb: "Close",
    consequence: `The messages that ${user} has not acknowledged on it return to their queues. The client may connect again.`,
    more: input("reason", "Reason", { value: "Closed from the console", help: "The client is told this." }),
    async action({ reason }) {
      await send("DELETE", path`connections/${name}`, { headers: { "x-reason": asBytes(reason) } });
      go("connections");
      return "Closed the connection.";
    },
  });
}

/** @param {string} name @returns {Page<[Connection, Channel[]]>} */
export function connectionPage(name) {
  return {
    title: name,
    load: () => Promise.all([get(path`connections/${name}`), get(path`connections/${name}/channels`)]),
    view([connection, channels]) {
      const mayClose = may("administrator") || connection.user === session.user?.name;
      const details = facts([
        ["Client's name", text(connection.user_provided_name)],
        ["User", connection.user],
        ["Node", connection.node],
        ["Since", moment(connection.connected_at)],
        ["TLS", connection.ssl ? "yes" : "no"],
        ["Login", connection.auth_mechanism],
        ["Heartbeat", connection.timeout ? duration(connection.timeout) : "off"],
        ["Largest frame", bytes(connection.frame_max)],
      ]);
      return [
        heading(
          name,
          [`${connection.protocol} connection to ${connection.vhost}`, stateBadge(connection.state)],
          mayClose && button("Close connection", () => close(connection), "danger"),
        ),
        stats(
          ["In", byteRate(connection.recv_oct_details), `${bytes(connection.recv_oct)} in all`],
          ["Out", byteRate(connection.send_oct_details), `${bytes(connection.send_oct)} in all`],
          hasChannels(connection) && ["Channels", count(connection.channels)],
          ["Age", age(connection)],
        ),
        sideBySide(
          card("Details", details),
          card("Client properties", h("div.padded", {}, pairs(connection.client_properties))),
        ),
        channels.length > 0 && card("Channels", table(channels, channelColumns(), "")),
      ];
    },
  };
}
