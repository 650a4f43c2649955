// One exchange: its routes, and where a message would go.

import { go } from "../lib/address.js";
import { explain, get, path, post, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, counted } from "../lib/format.js";
import { parseTable } from "../lib/json.js";
import { redraw } from "../lib/live.js";
import { confirm } from "../ui/dialog.js";
import { inlineForm, input } from "../ui/fields.js";
import {
  badge,
  button,
  card,
  code,
  empty,
  exchangeName,
  heading,
  muted,
  note,
  ownerNote,
  pairs,
  problem,
  queueLink,
} from "../ui/parts.js";
import { routeLabel, routeMap } from "../ui/route-map.js";
import { table } from "../ui/table.js";
import { MOST_BINDINGS, bind, bindingsCard, destinationLink, sourceEnd, targetEnd } from "./bindings.js";
import { exchangeBadges } from "./exchanges.js";
import { publishTo } from "./publish.js";

/** @typedef {import("../ui/route-map.js").End} End */

/** @param {Exchange} exchange @param {number} bindings */
function deleteExchange(exchange, bindings) {
  confirm({
    title: `Delete ${exchange.name}?`,
    verb: "Delete",
    subject: exchange,
    consequence: `This removes ${counted(bindings, "binding")}, and publishing to it will fail. Queues keep their messages.`,
    async action() {
      await remove(path`exchanges/${exchange.vhost}/${exchange.name}`);
      go("exchanges");
      return `Deleted ${exchange.name}.`;
    },
  });
}

/** Its argument wins over its policy. @param {Exchange} exchange @returns {Promise<unknown>} */
async function loadAlternate({ vhost, policy, arguments: own }) {
  if ("alternate-exchange" in own || !policy) return own["alternate-exchange"];
  /** @type {Policy[]} */
  const policies = await get(path`policies/${vhost}`, { name: policy });
  return policies.find(({ name }) => name === policy)?.definition["alternate-exchange"];
}

/** @param {Binding[]} bindings @param {unknown} alternate @param {Trace | null} trace @returns {End[]} */
function targets(bindings, alternate, trace) {
  const step = trace?.steps[0];
  const ends = step
    ? step.bindings.map((it) => ({ ...targetEnd(it), isTaken: it.matches }))
    : bindings.map(targetEnd);
  if (typeof alternate !== "string") return ends;
  const isTaken = step && step.alternate_exchange !== null;
  return [
    ...ends,
    { kind: "exchange", name: alternate, label: "when none matches", isFallback: true, isTaken },
  ];
}

/** @param {string} vhost @param {Trace} trace */
function traceView(vhost, { queues, notes, steps }) {
  const reached = queues
    .slice(0, MOST_BINDINGS)
    .map((name, index) => [index > 0 && ", ", queueLink({ vhost, name })]);
  const verdict = queues.length
    ? note("good", `It reaches ${counted(queues.length, "queue")}: `, reached)
    : note("bad", "It reaches no queue.");
  const rows = steps.flatMap((step) => step.bindings.map((binding) => ({ ...binding, at: step.exchange })));
  const left = steps.reduce((sum, step) => sum + step.bindings_not_shown, 0);
  const fallbacks = steps.filter((step) => step.alternate_exchange !== null);
  /** @type {Column<(typeof rows)[number]>[]} */
  const columns = [
    { title: "At", cell: (row) => exchangeName(row.at) },
    { title: "Binding", cell: (row) => code(routeLabel(row)) },
    { title: "To", cell: (row) => destinationLink(vhost, row) },
    { title: "Outcome", cell: (row) => (row.matches ? badge("matches", "good") : muted(row.reason)) },
  ];
  const remarks = [
    ...fallbacks.map(
      (step) => `Nothing matches at ${step.exchange}, so it goes to ${step.alternate_exchange}.`,
    ),
    ...notes,
    ...(left ? [`${count(left)} more bindings are not shown.`] : []),
  ];
  return [
    h(
      "div.padded",
      { role: "status" },
      verdict,
      remarks.map((remark) => note("warn", remark)),
    ),
    rows.length > 0 && table(rows, columns, ""),
  ];
}

/** @param {string} vhost @param {string} name @returns {Page<[Exchange, Paged<Binding> | null, Binding[], unknown]>} */
export function exchangePage(vhost, name) {
  const isDefault = name === exchangeName("");
  /** @type {Trace | null} */
  let trace = null;
  let failure = "";

  async function runTrace(/** @type {Values} */ values) {
    try {
      const body = {
        routing_key: values["traced-key"],
        properties: { headers: parseTable(values["traced-headers"], "Headers") },
      };
      [trace, failure] = [await post(path`warren/exchanges/${vhost}/${name}/trace`, body), ""];
    } catch (error) {
      [trace, failure] = [null, explain(error)];
    }
    redraw();
  }

  function clearTrace() {
    trace = null;
    redraw();
  }

  function traceCard() {
    const form = inlineForm(
      runTrace,
      input("traced-key", "Routing key"),
      input("traced-headers", "Headers", { placeholder: '{"region": "eu"}' }),
      h("div.actions.wide", {}, h("button.primary", {}, "Trace"), muted("Nothing is published.")),
      problem(failure),
    );
    return card(
      "Where would a message go?",
      [form, trace && traceView(vhost, trace)],
      trace && button("Clear", clearTrace, "small"),
    );
  }

  return {
    title: name,
    async load() {
      const route = path`exchanges/${vhost}/${name}`;
      const exchange = await get(route);
      const outgoing = isDefault
        ? null
        : get(`${route}/bindings/source`, { page: 1, page_size: MOST_BINDINGS });
      return Promise.all([
        exchange,
        outgoing,
        isDefault ? [] : get(`${route}/bindings/destination`),
        loadAlternate(exchange),
      ]);
    },
    view([exchange, outgoing, incoming, alternate]) {
      const bindingCount = (outgoing?.total_count ?? 0) + incoming.length;
      const picture = outgoing
        ? routeMap(
            { kind: "exchange", vhost, name },
            incoming.map(sourceEnd),
            targets(outgoing.items, alternate, trace),
          )
        : empty("The default exchange sends a message to the queue that its routing key names.");
      const add = button("Add binding", () => bind(vhost, { source: name }), "small");
      return [
        heading(
          name,
          [`${exchange.type} exchange in ${vhost}`, exchangeBadges(exchange), pairs(exchange.arguments)],
          !exchange.internal && button("Publish", () => publishTo(exchange)),
          !name.startsWith("amq.") &&
            button("Delete", () => deleteExchange(exchange, bindingCount), "danger"),
        ),
        ownerNote(exchange),
        card("Routes", picture),
        traceCard(),
        outgoing && bindingsCard("Bindings", outgoing.items, add, outgoing.total_count),
        incoming.length > 0 && bindingsCard("Bindings to it", incoming),
      ];
    },
  };
}
