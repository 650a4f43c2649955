// The cluster at a glance.

import { parameter, setParameters } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, counted, rate } from "../lib/format.js";
import { History, sampling } from "../lib/history.js";
import { refresh } from "../lib/live.js";
import { may } from "../lib/session.js";
import { recordTraffic, trafficCharts } from "../ui/chart.js";
import { card, heading, link, stats } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { healthColumns, nodeTroubles } from "./nodes.js";
import { QUEUE_FIELDS, queueColumns } from "./queues.js";

const SPANS = [
  { label: "2 min", age: 120, step: 5 },
  { label: "10 min", age: 600, step: 5 },
  { label: "1 hour", age: 3600, step: 60 },
  { label: "1 day", age: 86_400, step: 600 },
];

const chosenSpan = () => SPANS.find((span) => String(span.age) === parameter("span")) ?? SPANS[1];

function spanChooser() {
  const buttons = SPANS.map((span) => {
    const onclick = () => {
      setParameters({ span: span.age });
      refresh();
    };
    return h(
      "button",
      { type: "button", "aria-pressed": String(span === chosenSpan()), onclick },
      span.label,
    );
  });
  return h("div.segments", { role: "group", "aria-label": "Span of the charts" }, buttons);
}

/** @returns {Page<{overview: Overview, nodes: BrokerNode[], longest: Queue[], history: History}>} */
export function overviewPage() {
  let kept = new History(chosenSpan().age);
  return {
    title: "Overview",
    async load() {
      const { age, step } = chosenSpan();
      const history = (kept = kept.seconds === age ? kept : new History(age));
      const query = {
        page: 1,
        page_size: 5,
        sort: "messages",
        sort_reverse: true,
        columns: QUEUE_FIELDS.join(),
      };
      /** @type {[Overview, BrokerNode[], Paged<Queue>]} */
      const [overview, nodes, queues] = await Promise.all([
        get("overview", may("monitoring") ? sampling(age, step) : {}),
        may("monitoring") ? get("nodes") : [],
        get("queues", query),
      ]);
      recordTraffic(history, overview.queue_totals, overview.message_stats);
      return { overview, nodes, history, longest: queues.items.filter((queue) => queue.messages) };
    },
    view({ overview, nodes, longest, history }) {
      const { queue_totals: lengths, message_stats: traffic, object_totals: totals } = overview;
      const subtitle = `${overview.cluster_name} · Warren ${overview.warren_version}`;
      return [
        heading("Overview", subtitle, may("monitoring") && spanChooser()),
        h("div", {}, nodes.map(nodeTroubles)),
        stats(
          ["Ready", count(lengths.messages_ready), `${count(lengths.messages_unacknowledged)} unacked`],
          ["Published", rate(traffic?.publish_details?.rate)],
          ["Delivered", rate(traffic?.deliver_get_details?.rate)],
          ["Queues", link(count(totals.queues), "queues"), `${count(totals.exchanges)} exchanges`],
          ["Consumers", count(totals.consumers)],
          may("monitoring") && [
            "Connections",
            link(count(totals.connections), "connections"),
            counted(totals.channels, "channel"),
          ],
        ),
        trafficCharts(history),
        card("Longest queues", table(longest, queueColumns(), "No queue holds a message.")),
        may("monitoring") && card("Nodes", table(nodes, healthColumns(), "")),
      ];
    },
  };
}
