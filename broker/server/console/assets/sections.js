// Every page. To add one, write its module and give it a row here.

import { may } from "./lib/session.js";
import { auditPage } from "./pages/audit.js";
import { channelPage, channelsPage } from "./pages/channels.js";
import { connectionPage, connectionsPage } from "./pages/connections.js";
import { definitionsPage } from "./pages/definitions.js";
import { exchangePage } from "./pages/exchange.js";
import { exchangesPage } from "./pages/exchanges.js";
import { linksPage } from "./pages/links.js";
import { nodePage, nodesPage } from "./pages/nodes.js";
import { overviewPage } from "./pages/overview.js";
import { policiesPage } from "./pages/policies.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { streamsPage, superStreamPage } from "./pages/streams.js";
import { userPage, usersPage } from "./pages/users.js";
import { vhostPage, vhostsPage } from "./pages/vhosts.js";
import { heading } from "./ui/parts.js";

/**
 * @typedef {object} Section
 * @property {string} group
 * @property {string} route The first segment of its addresses.
 * @property {string} label
 * @property {Role} role
 * @property {string} icon A path in a square of 16.
 * @property {((...names: string[]) => Page)[]} pages Each takes as many names as its address has.
 */

/** @type {Section[]} */
// prettier-ignore
const SECTIONS = [
  { group: "Cluster", route: "", label: "Overview", role: "management", pages: [overviewPage],
    icon: "M1 8h3l2-5 4 10 2-5h3" },
  { group: "Cluster", route: "nodes", label: "Nodes", role: "monitoring", pages: [nodesPage, nodePage],
    icon: "M2 2h12v5H2zM2 9h12v5H2zM4.5 4.5h1M4.5 11.5h1" },
  { group: "Messaging", route: "queues", label: "Queues", role: "management", pages: [queuesPage, queuePage],
    icon: "M1 4h14v8H1zM8 4v8M11.5 4v8" },
  { group: "Messaging", route: "streams", label: "Streams", role: "management", pages: [streamsPage, superStreamPage],
    icon: "M1 5q3.5-4 7 0t7 0M1 11q3.5-4 7 0t7 0" },
  { group: "Messaging", route: "exchanges", label: "Exchanges", role: "management", pages: [exchangesPage, exchangePage],
    icon: "M1 8h14M5 8l4-5h6M5 8l4 5h6" },
  { group: "Messaging", route: "policies", label: "Policies", role: "management", pages: [policiesPage],
    icon: "M2 5h12M2 11h12M6 3v4M10 9v4" },
  { group: "Messaging", route: "links", label: "Links", role: "policymaker", pages: [linksPage],
    icon: "M1 5h4v6H1zM11 5h4v6h-4zM5 8h6M8 6l2 2-2 2" },
  { group: "Clients", route: "connections", label: "Connections", role: "management", pages: [connectionsPage, connectionPage],
    icon: "M6 1v4M10 1v4M4 5h8v3a4 4 0 0 1-8 0zM8 12v3" },
  { group: "Clients", route: "channels", label: "Channels", role: "management", pages: [channelsPage, channelPage],
    icon: "M2 5h12l-3-3M14 11H2l3 3" },
  { group: "Access", route: "vhosts", label: "Vhosts", role: "management", pages: [vhostsPage, vhostPage],
    icon: "M2 2h5v5H2zM9 2h5v5H9zM2 9h5v5H2zM9 9h5v5H9z" },
  { group: "Access", route: "users", label: "Users", role: "administrator", pages: [usersPage, userPage],
    icon: "M8 2a3 3 0 1 0 0 6 3 3 0 0 0 0-6M2 14q1-4 6-4t6 4" },
  { group: "Access", route: "audit", label: "Audit log", role: "administrator", pages: [auditPage],
    icon: "M3 1h10v14H3zM6 5h4M6 8h4M6 11h2" },
  { group: "Access", route: "definitions", label: "Definitions", role: "administrator", pages: [definitionsPage],
    icon: "M8 2v8M5 7l3 3 3-3M2 11v3h12v-3" },
];

export const allowedSections = () => SECTIONS.filter((section) => may(section.role));

/** @param {string} title @param {string} reason @returns {Page<null>} */
const deadEnd = (title, reason) => ({ title, load: async () => null, view: () => heading(title, reason) });

/** @param {string[] | null} segments */
export function pageAt(segments) {
  const [route = "", ...names] = segments ?? [];
  const section = segments && SECTIONS.find((section) => section.route === route);
  const page = section?.pages.find((page) => page.length === names.length);
  if (!section || !page) return deadEnd("No such page", "Nothing has this address.");
  return may(section.role)
    ? page(...names)
    : deadEnd("Not allowed", `This page needs the tag ${section.role}.`);
}
