// The list of exchanges, and adding one.

import { go } from "../lib/address.js";
import { create, path, scoped } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { parseTable } from "../lib/json.js";
import { openForm } from "../ui/dialog.js";
import { checkbox, choiceCards, input, nameField, textarea, vhostField } from "../ui/fields.js";
import { badge, button, exchangeLink, heading, ownerBadge, pairs } from "../ui/parts.js";
import { loadPage, pagedList, vhostColumn } from "../ui/table.js";

const TYPES = {
  direct: "To the bindings whose key equals the message's.",
  topic: "By patterns of dotted words, such as orders.*.eu.",
  fanout: "To every binding.",
  headers: "By the message's headers.",
  "x-consistent-hash": "To one binding, chosen by a hash. Its key is its weight.",
};

function addExchange() {
  openForm({
    title: "Add an exchange",
    verb: "Add",
    fields: () => [
      nameField(),
      vhostField(),
      choiceCards("type", "Type", Object.entries(TYPES), "direct"),
      checkbox("durable", "Durable", "Clients must declare it the same way.", true),
      checkbox("auto_delete", "Auto-delete", "It goes when its last binding does."),
      checkbox("internal", "Internal", "Only other exchanges may send to it."),
      input("alternate", "Alternate exchange", { help: "Gets the messages that no binding matches." }),
      textarea("arguments", "Other arguments", { help: "A JSON object." }),
    ],
    async action(values) {
      const { vhost, name, type, alternate } = values;
      await create(path`exchanges/${vhost}/${name}`, {
        type,
        durable: "durable" in values,
        auto_delete: "auto_delete" in values,
        internal: "internal" in values,
        arguments: {
          ...parseTable(values.arguments, "Other arguments"),
          ...(alternate && { "alternate-exchange": alternate }),
        },
      });
      go("exchanges", vhost, name);
      return `Added ${name}.`;
    },
  });
}

/** @param {Exchange} exchange */
export function exchangeBadges(exchange) {
  return [
    !exchange.durable && badge("not durable"),
    exchange.auto_delete && badge("auto-delete"),
    exchange.internal && badge("internal"),
    exchange.policy && badge(`policy ${exchange.policy}`, "good"),
  ];
}

/** @returns {Page<Paged<Exchange>>} */
export function exchangesPage() {
  return {
    title: "Exchanges",
    load: () => loadPage(scoped("exchanges")),
    view: (exchanges) => [
      heading("Exchanges", null, button("Add exchange", addExchange, "primary")),
      pagedList(exchanges, "exchanges", [
        {
          title: "Name",
          sort: "name",
          cell: (it) => h("div.tagged", {}, exchangeLink(it), exchangeBadges(it), ownerBadge(it)),
        },
        vhostColumn(),
        { title: "Type", sort: "type", cell: (exchange) => exchange.type },
        { title: "Arguments", cell: (exchange) => pairs(exchange.arguments) },
      ]),
    ],
  };
}
