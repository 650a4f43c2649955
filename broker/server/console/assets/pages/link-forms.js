// Adding and deleting shovels, federation upstreams and sets of upstreams.

import { create, path, remove } from "../lib/api.js";
import { parseInteger, parseTable } from "../lib/json.js";
import { confirm, openForm } from "../ui/dialog.js";
import { commaList, foldout, input, nameField, select, textarea, vhostField } from "../ui/fields.js";

const URI_HELP =
  "As in amqps://user:password@host/vhost. Without a host, as in amqp:///vhost, it is this cluster.";
const NUMBERS = [
  "reconnect-delay",
  "src-prefetch-count",
  "prefetch-count",
  "max-hops",
  "expires",
  "message-ttl",
];

/** @param {string} component @param {{vhost: string, name: string}} named */
const routeOf = (component, { vhost, name }) => path`parameters/${component}/${vhost}/${name}`;

/** @param {string} name @param {string} label @param {string} help */
const number = (name, label, help) => input(name, label, { type: "number", min: 1, help });

/** @param {string} prefetchKey */
const deliveryFields = (prefetchKey) =>
  foldout("Delivery", false, [
    select("ack-mode", "Acknowledge", ["on-confirm", "on-publish", "no-ack"], {
      help: "Only on-confirm loses no message when the link is cut.",
    }),
    number(prefetchKey, "Prefetch", "The most messages on their way at once."),
    number("reconnect-delay", "Reconnect after", "Seconds."),
  ]);

const otherKeys = () =>
  foldout(
    "Other",
    false,
    textarea("other-keys", "Other keys", { help: "A JSON object, added to the above." }),
  );

/** A field is named after its key. One that is left empty is not sent. @param {Values} fields @returns {Table} */
function valueOf({ "other-keys": others, ...fields }) {
  const given = Object.entries(fields).filter(([key, typed]) => typed && !["name", "vhost"].includes(key));
  const entries = given.map(([key, typed]) => [key, NUMBERS.includes(key) ? parseInteger(typed) : typed]);
  return { ...parseTable(others, "Other keys"), ...Object.fromEntries(entries) };
}

/** @param {string} component @param {Values} values @param {unknown} value */
async function add(component, { vhost, name }, value) {
  await create(routeOf(component, { vhost, name }), { value });
  return `Added ${name}.`;
}

/** @param {"src" | "dest"} end @param {string} title @param {string} kind */
function endFields(end, title, kind = "queue") {
  const isSource = end === "src";
  return foldout(title, true, [
    input(`${end}-uri`, `${title} URI`, { required: true, help: URI_HELP }),
    select(`${end}-kind`, `${title} type`, ["queue", "exchange"]),
    input(`${end}-${kind}`, `${title} ${kind}`, {
      required: true,
      maxlength: 255,
      help: kind === "queue" && "It is declared if it is missing.",
    }),
    kind === "exchange" &&
      input(`${end}-exchange-key`, isSource ? "Binding key" : "Routing key", {
        maxlength: 255,
        help: !isSource && "By default each message's own.",
      }),
  ]);
}

export function addShovel() {
  openForm({
    title: "Add a shovel",
    verb: "Add",
    fields: (values) => [
      nameField(),
      vhostField(),
      endFields("src", "Source", values["src-kind"]),
      endFields("dest", "Destination", values["dest-kind"]),
      select("stop", "Stop", [
        ["never", "Never"],
        ["queue-length", "After the queue's present messages"],
        ["count", "After a number of messages"],
      ]),
      values.stop === "count" && input("count", "Messages", { type: "number", min: 1, required: true }),
      deliveryFields("src-prefetch-count"),
      otherKeys(),
    ],
    action({ stop, count, ...values }) {
      const value = valueOf({ ...values, "src-kind": "", "dest-kind": "" });
      if (stop !== "never") value["src-delete-after"] = stop === "count" ? parseInteger(count) : stop;
      return add("shovel", values, value);
    },
  });
}

export function addUpstream() {
  openForm({
    title: "Add an upstream",
    verb: "Add",
    fields: () => [
      nameField(),
      vhostField(),
      input("uri", "URI", { required: true, help: URI_HELP }),
      foldout("Exchanges", true, [
        input("exchange", "Upstream exchange", { help: "By default the federated exchange's name." }),
        number("max-hops", "Most hops", "The links that a message may cross. The default is 1."),
        number(
          "expires",
          "Keep the backlog for",
          "Milliseconds for which the upstream waits for a cut link.",
        ),
        number("message-ttl", "Message lifetime", "Milliseconds for which a message waits there."),
      ]),
      foldout(
        "Queues",
        true,
        input("queue", "Upstream queue", { help: "By default the federated queue's name." }),
      ),
      deliveryFields("prefetch-count"),
      otherKeys(),
    ],
    action: (values) => add("federation-upstream", values, valueOf(values)),
  });
}

export function addUpstreamSet() {
  openForm({
    title: "Add a set of upstreams",
    verb: "Add",
    fields: () => [
      nameField(),
      vhostField(),
      input("upstreams", "Upstreams", { required: true, help: "With commas between them." }),
    ],
    action(values) {
      const members = commaList(values.upstreams).map((upstream) => ({ upstream }));
      return add("federation-upstream-set", values, members);
    },
  });
}

/** @type {Record<string, string>} */
const CONSEQUENCES = {
  shovel: "It stops at once. What it has not taken from a source queue stays there.",
  "federation-upstream": "Its links stop, and messages that wait for them on the upstream may be deleted.",
  "federation-upstream-set": "The links of the policies that name it stop. Its upstreams stay.",
};

/** @param {Parameter<unknown>} parameter */
export function deleteParameter(parameter) {
  const { component, name } = parameter;
  confirm({
    title: `Delete ${name}?`,
    verb: "Delete",
    subject: parameter,
    consequence: CONSEQUENCES[component],
    action: () => remove(routeOf(component, parameter)).then(() => `Deleted ${name}.`),
  });
}
