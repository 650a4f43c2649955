// Permissions and topic permissions, as seen from a user or from a vhost.

import { get, path, put, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { confirm, openForm } from "../ui/dialog.js";
import { input, vhostField } from "../ui/fields.js";
import { button, card, code, link, muted, ownerBadge } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @typedef {"configure" | "write" | "read"} Access */
/** @typedef {{noun: string, title: string, collection: string, accesses: [Access, string][], whenEmpty: string}} Kind */
/** @typedef {{user?: string, vhost?: string}} Holder */

/** @type {Kind[]} */
const KINDS = [
  {
    noun: "permission",
    title: "Permissions",
    collection: "permissions",
    accesses: [
      ["configure", "The names that it may declare and delete."],
      ["write", "The exchanges that it may publish to, and the queues that it may bind."],
      ["read", "The queues that it may consume, and the exchanges that it may bind from."],
    ],
    whenEmpty: "There are none, and a user needs one to connect to a vhost.",
  },
  {
    noun: "topic permission",
    title: "Topic permissions",
    collection: "topic-permissions",
    accesses: [
      ["write", "The routing keys that it may publish with."],
      ["read", "The routing keys that it may bind with."],
    ],
    whenEmpty: "There are none, so every routing key is allowed.",
  },
];

/** @param {string} word */
const capital = (word) => word[0].toUpperCase() + word.slice(1);

/** @param {Kind} kind @param {Holder & Partial<Permission>} known */
function grant(kind, known) {
  const isTopic = kind === KINDS[1];
  openForm({
    title: `Set a ${kind.noun}`,
    verb: "Save",
    subject: known,
    fields: () => [
      !known.user && input("user", "User", { required: true }),
      !known.vhost && vhostField(),
      isTopic &&
        !known.exchange &&
        input("exchange", "Topic exchange", { required: true, value: "amq.topic" }),
      h("p.wide.muted", {}, "Each is a regular expression: .* allows everything, and ^$ nothing."),
      kind.accesses.map(([access, help]) =>
        input(access, capital(access), { help, value: known[access] ?? ".*" }),
      ),
    ],
    async action(values) {
      const { user = "", vhost = "", exchange } = { ...known, ...values };
      const patterns = Object.fromEntries(kind.accesses.map(([access]) => [access, values[access]]));
      await put(kind.collection + path`/${vhost}/${user}`, { ...patterns, exchange });
      return `Saved the ${kind.noun}.`;
    },
  });
}

/** @param {Kind} kind @param {Permission} permission */
function revoke(kind, permission) {
  const { user, vhost, exchange } = permission;
  const route = () =>
    kind.collection + path`/${vhost}/${user}` + (exchange === undefined ? "" : path`/${exchange}`);
  confirm({
    title: `Remove this ${kind.noun}?`,
    verb: "Remove",
    subject: permission,
    consequence:
      exchange === undefined
        ? `${user} will lose all access to ${vhost}.`
        : `${user} may then use any routing key on ${exchange}.`,
    action: () => remove(route()).then(() => `Removed the ${kind.noun}.`),
  });
}

/** @param {string} route Of a user or a vhost. @returns {Promise<Permission[][]>} */
export const loadPermissions = (route) =>
  Promise.all(KINDS.map((kind) => get(`${route}/${kind.collection}`)));

/** @param {Holder} holder @param {Permission[][]} lists */
export function permissionCards(holder, lists) {
  return KINDS.map((kind, index) => {
    const other = (/** @type {Permission} */ { user, vhost }) =>
      holder.user ? link(vhost, "vhosts", vhost) : link(user, "users", user);
    const actions = (/** @type {Permission} */ it) =>
      h(
        "div.actions",
        {},
        button("Edit", () => grant(kind, it), "small"),
        button("Remove", () => revoke(kind, it), "small danger"),
      );
    /** @type {(Column<Permission> | false)[]} */
    const columns = [
      { title: holder.user ? "Vhost" : "User", cell: (it) => h("div.tagged", {}, other(it), ownerBadge(it)) },
      kind === KINDS[1] && { title: "Exchange", cell: (it) => it.exchange },
      ...kind.accesses.map(([access]) => ({
        title: capital(access),
        cell: (/** @type {Permission} */ it) => (it[access] ? code(it[access]) : muted("empty")),
      })),
      { title: "", numeric: true, cell: actions },
    ];
    return card(
      kind.title,
      table(lists[index], columns, kind.whenEmpty),
      button(`Set ${kind.noun}`, () => grant(kind, holder), "small"),
    );
  });
}
