// Line charts over time.

import { h } from "../lib/dom.js";
import { clock, compact, count, moment, rate } from "../lib/format.js";
import { redraw } from "../lib/live.js";
import { card, sideBySide } from "./parts.js";

/** @typedef {import("../lib/history.js").History} History */
/** @typedef {import("../lib/history.js").Point} Point */

const SHORTEST_SPAN_MS = 60_000;
const HOURS_MS = 7_200_000;

/** Where the pointer is, as a share of that chart's width. @type {{title: string, share: number} | null} */
let pointer = null;

/** A round number that halves well. @param {number} highest */
function ceiling(highest) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
  return ([1, 2, 4, 6, 8].find((step) => step * unit >= Math.max(highest, 2)) ?? 10) * unit;
}

/** @param {Point[]} points @param {number} time */
function nearest(points, time) {
  return points.reduce(
    (best, it) => (Math.abs(it.time - time) < Math.abs(best.time - time) ? it : best),
    points[0],
  );
}

/** @param {string} title @param {History} history @param {string[]} names @param {(value?: number) => string} format */
function chart(title, history, names, format) {
  const series = names.map((name) => history.points(name));
  const all = series.flat();
  const end = all.length ? Math.max(...all.map((point) => point.time)) : Date.now();
  const start = Math.min(end - SHORTEST_SPAN_MS, ...all.map((point) => point.time));
  const top = ceiling(Math.max(0, ...all.map((point) => point.value)));
  const x = (/** @type {number} */ time) => (((time - start) / (end - start)) * 100).toFixed(2);
  const share = pointer?.title === title ? pointer.share : null;
  const readAt = start + (share ?? 1) * (end - start);

  const lines = series.map((points, index) => {
    if (!points.length) return null;
    const line = points.map(({ time, value }) => `${x(time)},${(100 - (value / top) * 100).toFixed(2)}`);
    const area = `M${x(points[0].time)},100L${line.join("L")}V100Z`;
    const paths = [h("path.area", { d: area }), h("path.line", { d: `M${line[0]}L${line.join("L")}` })];
    return h("g", { class: `series-${index}` }, paths);
  });
  const plot = h(
    "svg",
    {
      viewBox: "0 0 100 100",
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `Chart of ${title}`,
      onpointermove(/** @type {PointerEvent} */ event) {
        const box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
        pointer = { title, share: (event.clientX - box.left) / box.width };
        redraw();
      },
      onpointerleave() {
        pointer = null;
        redraw();
      },
    },
    h("path.grid", { d: "M0,0H100M0,50H100M0,100H100" }),
    lines.reverse(),
    share !== null && h("path.cursor", { d: `M${x(readAt)},0V100` }),
  );
  const legend = names.map((name, index) =>
    h("li", { class: `series-${index}` }, name, h("b", {}, format(nearest(series[index], readAt)?.value))),
  );
  const when = end - start > HOURS_MS ? moment : clock;
  const labels = (/** @type {string[]} */ texts) => texts.map((label) => h("span", {}, label));
  const scale = h("div.scale", {}, labels([top, top / 2, 0].map(compact)));
  const times = h("div.times", {}, labels([when(start), share === null ? "" : when(readAt), when(end)]));
  return card(title, h("div.chart", {}, scale, plot, times, h("ul.legend", {}, legend)));
}

/** @param {History} history @param {Lengths} lengths @param {MessageStats | undefined} stats */
export function recordTraffic(history, lengths, stats) {
  history.addLevel("Ready", lengths.messages_ready, lengths.messages_ready_details);
  history.addLevel("Unacked", lengths.messages_unacknowledged, lengths.messages_unacknowledged_details);
  history.addRate("Published", stats?.publish_details);
  history.addRate("Delivered", stats?.deliver_get_details);
  history.addRate("Acked", stats?.ack_details);
  history.addRate("Redelivered", stats?.redeliver_details);
}

/** @param {History} history */
export function trafficCharts(history) {
  return sideBySide(
    chart("Queued messages", history, ["Ready", "Unacked"], count),
    chart("Message rates", history, ["Published", "Delivered", "Acked", "Redelivered"], rate),
  );
}
