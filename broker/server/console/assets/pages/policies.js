// Policies and operator policies.

import { create, path, put, remove, scoped } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { QUEUE_TYPES } from "../lib/queue-keys.js";
import { may } from "../lib/session.js";
import { confirm, openForm } from "../ui/dialog.js";
import { input, nameField, select, vhostField } from "../ui/fields.js";
import { KeyFields } from "../ui/key-fields.js";
import { button, code, currentTab, heading, note, ownerBadge, pairs, tabs } from "../ui/parts.js";
import { loadPage, pagedList, vhostColumn } from "../ui/table.js";

/** @typedef {{noun: string, collection: string, holder: "policy" | "operator", role: Role, about: string}} Kind */

/** @type {Record<string, Kind>} */
const KINDS = {
  Policies: {
    noun: "policy",
    collection: "policies",
    holder: "policy",
    role: "policymaker",
    about: "A queue or exchange follows one policy: of those that match, the one with the highest priority.",
  },
  "Operator policies": {
    noun: "operator policy",
    collection: "operator-policies",
    holder: "operator",
    role: "administrator",
    about: "An operator policy sets bounds that a queue's own policy cannot pass.",
  },
};

/** The queue types that each `apply-to` reaches. @type {Record<string, QueueType[]>} */
const TARGETS = {
  quorum_queues: ["quorum"],
  classic_queues: ["classic"],
  streams: ["stream"],
  queues: QUEUE_TYPES,
  exchanges: [],
  all: QUEUE_TYPES,
};

/** The keys that federate. A policy has at most one. @type {Record<string, {label: string, help: string}>} */
const FEEDS = {
  "federation-upstream": { label: "Upstream", help: "The name of one in this vhost." },
  "federation-upstream-set": { label: "Set of upstreams", help: "The set all has every upstream." },
};

/** @param {string} key @param {string} firstKey @param {unknown} firstName */
function feedFields(key, firstKey, firstName) {
  const choices = Object.entries(FEEDS).map(
    ([key, { label }]) => /** @type {[string, string]} */ ([key, label]),
  );
  const value = key === firstKey ? firstName : "";
  return [
    select("feed", "Federate from", [["", "Not set"], ...choices], { value: firstKey }),
    key && input(key, FEEDS[key].label, { required: true, value, help: FEEDS[key].help, aside: code(key) }),
  ];
}

/** @param {Kind} kind @param {{vhost: string, name: string}} policy */
const routeOf = (kind, { vhost, name }) => kind.collection + path`/${vhost}/${name}`;

/** @param {Kind} kind @param {Policy} [policy] */
function editPolicy(kind, policy) {
  const { "alternate-exchange": alternate, ...definition } = policy?.definition ?? {};
  const firstFeed = Object.keys(FEEDS).find((key) => key in definition) ?? "";
  const firstFeedName = definition[firstFeed];
  delete definition[firstFeed];
  const feedOf = (/** @type {Values} */ values) => values.feed ?? firstFeed;
  const firstTarget = policy?.["apply-to"] ?? "quorum_queues";
  const targetOf = (/** @type {Values} */ values) => values.target ?? firstTarget;
  const keysOf = (/** @type {Values} */ values) =>
    new KeyFields(kind.holder, TARGETS[targetOf(values)], definition);
  const hasExchanges = (/** @type {string} */ target) =>
    kind.holder === "policy" && ["exchanges", "all"].includes(target);
  const targets = Object.keys(TARGETS).filter(
    (it) => it === firstTarget || kind.holder === "policy" || it !== "exchanges",
  );
  openForm({
    title: policy ? `Edit ${policy.name}` : `New ${kind.noun}`,
    verb: "Save",
    subject: policy,
    fields: (values) => [
      !policy && [nameField(), vhostField()],
      input("pattern", "Pattern", {
        required: true,
        value: policy?.pattern,
        help: "A regular expression. Anchor it, as in ^orders\\.",
      }),
      select("target", "Applies to", targets, { value: firstTarget }),
      input("priority", "Priority", { type: "number", required: true, value: String(policy?.priority ?? 0) }),
      (hasExchanges(targetOf(values)) || alternate !== undefined) &&
        input("alternate", "Alternate exchange", {
          value: alternate,
          help: "Gets what no binding of an exchange matches.",
        }),
      kind.holder === "policy" &&
        (targetOf(values) !== "streams" || firstFeed) &&
        feedFields(feedOf(values), firstFeed, firstFeedName),
      TARGETS[targetOf(values)].length > 1 &&
        note("warn", "A key meant for another type can make a queue skip the whole policy."),
      keysOf(values).view(values),
    ],
    async action(values) {
      const named = policy ?? { vhost: values.vhost, name: values.name };
      await (policy ? put : create)(routeOf(kind, named), {
        pattern: values.pattern,
        "apply-to": targetOf(values),
        priority: Number(values.priority),
        definition: {
          ...keysOf(values).read(values),
          ...(values.alternate && { "alternate-exchange": values.alternate }),
          ...(values.feed && { [values.feed]: values[values.feed] }),
        },
      });
      return `Saved ${named.name}.`;
    },
  });
}

/** @param {Kind} kind @param {Policy} policy */
function deletePolicy(kind, policy) {
  confirm({
    title: `Delete ${policy.name}?`,
    verb: "Delete",
    subject: policy,
    consequence: "What follows it loses these settings at once, and takes the next policy that matches.",
    action: () => remove(routeOf(kind, policy)).then(() => `Deleted ${policy.name}.`),
  });
}

/** @returns {Page<[Kind, Paged<Policy>]>} */
export function policiesPage() {
  return {
    title: "Policies",
    async load() {
      const kind = KINDS[currentTab(Object.keys(KINDS))];
      return [kind, await loadPage(scoped(kind.collection))];
    },
    view([kind, policies]) {
      const actions = (/** @type {Policy} */ policy) =>
        h(
          "div.actions",
          {},
          button("Edit", () => editPolicy(kind, policy), "small"),
          button("Delete", () => deletePolicy(kind, policy), "small danger"),
        );
      return [
        heading(
          "Policies",
          kind.about,
          may(kind.role) && button(`Add ${kind.noun}`, () => editPolicy(kind), "primary"),
        ),
        tabs(Object.keys(KINDS)),
        pagedList(policies, "policies", [
          {
            title: "Name",
            sort: "name",
            cell: (policy) => h("div.tagged", {}, policy.name, ownerBadge(policy)),
          },
          vhostColumn(),
          { title: "Pattern", cell: (policy) => code(policy.pattern) },
          { title: "Applies to", sort: "apply-to", cell: (policy) => policy["apply-to"] },
          { title: "Priority", sort: "priority", numeric: true, cell: (policy) => policy.priority },
          { title: "Definition", cell: (policy) => pairs(policy.definition) },
          may(kind.role) && { title: "", numeric: true, cell: actions },
        ]),
      ];
    },
  };
}
