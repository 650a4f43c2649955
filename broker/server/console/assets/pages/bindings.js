// Listing, adding and removing bindings.

import { path, post, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { parseTable } from "../lib/json.js";
import { confirm, openForm } from "../ui/dialog.js";
import { input, select, textarea } from "../ui/fields.js";
import { button, card, code, exchangeLink, link, muted, ownerBadge, pairs } from "../ui/parts.js";
import { routeLabel } from "../ui/route-map.js";
import { table } from "../ui/table.js";

/** @typedef {import("../ui/route-map.js").End} End */

export const MOST_BINDINGS = 500;

/** @param {Binding} binding @returns {End} */
export const sourceEnd = (binding) => ({
  kind: "exchange",
  name: binding.source,
  label: routeLabel(binding),
});

/** @param {Route} route @returns {End} */
export const targetEnd = (route) => ({
  kind: route.destination_type,
  name: route.destination,
  label: routeLabel(route),
});

/** @param {string} vhost @param {Route} route */
export function destinationLink(vhost, { destination, destination_type: kind }) {
  return h("div.tagged", {}, link(destination, `${kind}s`, vhost, destination), muted(kind));
}

/** @param {string} vhost @param {{source: string, destination: string, destination_type: string}} ends */
function between(vhost, { source, destination, destination_type }) {
  return path`bindings/${vhost}/e/${source}/${destination_type[0]}/${destination}`;
}

/** @param {string} vhost @param {{source?: string, destination?: string, destination_type?: string}} known */
export function bind(vhost, known) {
  openForm({
    title: "Add a binding",
    verb: "Bind",
    fields: () => [
      !known.source && input("source", "From exchange", { required: true }),
      !known.destination && [
        input("destination", "To", { required: true }),
        select("destination_type", "Which is", [
          ["queue", "a queue"],
          ["exchange", "an exchange"],
        ]),
      ],
      input("key", "Routing key", {
        help: "On a topic exchange, * is one word and # is any number of them.",
      }),
      textarea("arguments", "Arguments", {
        help: 'A JSON object, such as {"x-match": "any", "region": "eu"} on a headers exchange.',
      }),
    ],
    async action({ source, destination, destination_type, key, arguments: table }) {
      const body = { routing_key: key, arguments: parseTable(table, "Arguments") };
      await post(between(vhost, { source, destination, destination_type, ...known }), body);
      return "Added the binding.";
    },
  });
}

/** @param {Binding} binding */
function unbind(binding) {
  const route = () => between(binding.vhost, binding) + path`/${binding.properties_key}`;
  confirm({
    title: "Remove this binding?",
    verb: "Unbind",
    subject: binding,
    consequence: `${binding.source} will no longer route "${routeLabel(binding)}" to ${binding.destination}.`,
    action: () => remove(route()).then(() => "Removed the binding."),
  });
}

/** @param {string} title @param {Binding[]} bindings @param {Child} [action] */
export function bindingsCard(title, bindings, action, total = bindings.length) {
  /** @type {Column<Binding>[]} */
  const columns = [
    { title: "From", cell: ({ vhost, source }) => exchangeLink({ vhost, name: source }) },
    {
      title: "Routing key",
      cell: (binding) => h("div.tagged", {}, code(binding.routing_key), ownerBadge(binding)),
    },
    { title: "Arguments", cell: (binding) => pairs(binding.arguments) },
    { title: "To", cell: (binding) => destinationLink(binding.vhost, binding) },
    {
      title: "",
      numeric: true,
      cell: (binding) => binding.source && button("Unbind", () => unbind(binding), "small danger"),
    },
  ];
  const cut = total > MOST_BINDINGS && muted(`The first ${MOST_BINDINGS} of ${count(total)}`);
  return card(title, table(bindings.slice(0, MOST_BINDINGS), columns, "There are no bindings."), cut, action);
}
