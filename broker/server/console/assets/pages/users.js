// Users.

import { go } from "../lib/address.js";
import { create, get, loadSession, logIn, path, put, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { session } from "../lib/session.js";
import { confirm, openForm } from "../ui/dialog.js";
import { checkbox, commaList, input, nameField } from "../ui/fields.js";
import { badge, button, heading, link, muted, note, ownerBadge, ownerNote, pairs } from "../ui/parts.js";
import { loadPage, pagedList } from "../ui/table.js";
import { USER_LIMITS, limitsCard } from "./limits.js";
import { loadPermissions, permissionCards } from "./permissions.js";

const TAGS = {
  management: "Uses the console in its own vhosts.",
  policymaker: "Also sets policies there.",
  monitoring: "Also sees every node and connection.",
  administrator: "Manages users, vhosts and the cluster.",
};

/** A PUT replaces the whole user, so what stays is sent again. @param {string} route */
async function presentPassword(route) {
  /** @type {User} */
  const { password_hash, hashing_algorithm, warren_previous_password_expires_at: overlap } = await get(route);
  // With the same password, the broker keeps the shorter of two overlaps.
  const longest = 30 * 86_400;
  return { password_hash, hashing_algorithm, warren_password_overlap_seconds: overlap && longest };
}

/** @param {User} [user] */
function editUser(user) {
  const secret = { type: "password", autocomplete: "new-password" };
  const otherTags = user?.tags.filter((tag) => !Object.hasOwn(TAGS, tag));
  openForm({
    title: user ? `Edit ${user.name}` : "Add a user",
    verb: "Save",
    subject: user,
    fields: () => [
      !user && h("div.wide", {}, nameField()),
      input("password", "Password", {
        ...secret,
        required: !user,
        help: user && "Leave it empty to keep the present one.",
      }),
      input("repeated", "Repeat the password", secret),
      Object.entries(TAGS).map(([tag, help]) => checkbox(tag, tag, help, user?.tags.includes(tag))),
      input("tags", "Other tags", { value: otherTags?.join(", "), help: "An application needs no tag." }),
    ],
    async action(values) {
      const [name, { password }] = [user?.name ?? values.name, values];
      if (password !== values.repeated) throw new Error("The two passwords differ.");
      const route = path`users/${name}`;
      const tags = [...Object.keys(TAGS).filter((tag) => tag in values), ...commaList(values.tags)];
      await (user ? put : create)(route, {
        tags,
        ...(password ? { password } : await presentPassword(route)),
      });
      if (name === session.user?.name) {
        // The session's token has died with the old password.
        if (password) await logIn(name, password);
        await loadSession();
      }
      go("users", name);
      return `Saved ${name}.`;
    },
  });
}

/** @param {User} user */
function deleteUser(user) {
  const isSelf = user.name === session.user?.name;
  confirm({
    title: `Delete ${user.name}?`,
    verb: "Delete",
    subject: user,
    consequence: `Its permissions go, and its connections are closed.${isSelf ? " You are logged in as this user." : ""}`,
    retype: isSelf ? user.name : undefined,
    async action() {
      await remove(path`users/${user.name}`);
      go("users");
      return `Deleted ${user.name}.`;
    },
  });
}

/** @param {User} user */
const tagBadges = (user) => user.tags.map((tag) => badge(tag, tag === "administrator" ? "warn" : "plain"));

/** @returns {Page<Paged<User>>} */
export function usersPage() {
  return {
    title: "Users",
    load: () => loadPage("users", ["name", "tags", "limits", "warren_owner"]),
    view: (users) => [
      heading(
        "Users",
        null,
        button("Add user", () => editUser(), "primary"),
      ),
      pagedList(users, "users", [
        {
          title: "Name",
          sort: "name",
          cell: (user) => h("div.tagged", {}, link(user.name, "users", user.name), ownerBadge(user)),
        },
        {
          title: "Tags",
          sort: "tags",
          cell: (user) => h("div.tagged", {}, user.tags.length ? tagBadges(user) : muted("none")),
        },
        { title: "Limits", cell: (user) => pairs(user.limits) },
      ]),
    ],
  };
}

/** @param {string} name @returns {Page<[User, Permission[][]]>} */
export function userPage(name) {
  return {
    title: name,
    load: () => Promise.all([get(path`users/${name}`), loadPermissions(path`users/${name}`)]),
    view([user, permissions]) {
      const overlap = user.warren_previous_password_expires_at;
      return [
        heading(
          name,
          ["User", tagBadges(user)],
          button("Edit", () => editUser(user)),
          button("Delete", () => deleteUser(user), "danger"),
        ),
        ownerNote(user),
        !user.password_hash && note("warn", "This user has no password."),
        !!overlap && note("warn", `Its previous password logs in until ${moment(overlap)}.`),
        permissionCards({ user: name }, permissions),
        limitsCard(path`user-limits/${name}`, USER_LIMITS, user.limits),
      ];
    },
  };
}
