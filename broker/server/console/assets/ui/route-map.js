// A picture of routes: what leads into an exchange or queue, and where it leads.

import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { count, text } from "../lib/format.js";
import { exchangeName, muted } from "./parts.js";

/**
 * @typedef {object} End
 * @property {"queue" | "exchange"} kind
 * @property {string} name
 * @property {string} label What a message needs to take this route.
 * @property {boolean} [isFallback]
 * @property {boolean} [isTaken] By a traced message. Absent if none was traced.
 */

const MOST_ENDS = 12;
const [ROW, BOX_WIDTH, BOX_HEIGHT, GAP, BEND] = [46, 190, 34, 210, 60];

/** @param {string} words @param {number} most */
const clip = (words, most) =>
  [...words].length > most ? `${[...words].slice(0, most - 1).join("")}…` : words;

/** @param {Route} route */
export function routeLabel(route) {
  const conditions = Object.entries(route.arguments).filter(([name]) => name !== "x-stream-partition-order");
  return [route.routing_key, ...conditions.map(([name, value]) => `${name}=${text(value)}`)]
    .filter(Boolean)
    .join(" ");
}

/** One for each object, with those that a trace took first. @param {End[]} ends */
function merge(ends) {
  const groups = Map.groupBy(ends, (end) => `${end.kind} ${end.name} ${end.isFallback}`);
  const merged = [...groups.values()].map((group) => {
    const taken = group.filter((end) => end.isTaken);
    const shown = taken.length ? taken : group;
    return { ...shown[0], label: shown.flatMap((end) => end.label || []).join(", ") };
  });
  return merged.sort((a, b) => Number(b.isTaken ?? 0) - Number(a.isTaken ?? 0));
}

/** @param {string} vhost @param {Pick<End, "kind" | "name">} end @param {number} x @param {number} y */
function box(vhost, { kind, name }, x, y) {
  const shown = exchangeName(name);
  return h(
    "a",
    { class: kind, href: href(`${kind}s`, vhost, shown), "aria-label": `${kind} ${shown}` },
    h("title", {}, `${kind} ${shown}`),
    h("rect", {
      x,
      y: y - BOX_HEIGHT / 2,
      width: BOX_WIDTH,
      height: BOX_HEIGHT,
      rx: kind === "queue" ? 5 : 17,
    }),
    h("text", { x: x + BOX_WIDTH / 2, y }, clip(shown, 22)),
  );
}

/** @param {Named & {kind: End["kind"]}} centre @param {End[]} sources @param {End[]} targets */
export function routeMap(centre, sources, targets) {
  const sides = [merge(sources), merge(targets)];
  const [left, right] = sides.map((ends) => ends.slice(0, MOST_ENDS));
  const hidden = sides.flat().length - left.length - right.length;
  const height = Math.max(left.length, right.length, 1) * ROW;
  const [middleX, middleY] = [left.length ? BOX_WIDTH + GAP : 0, height / 2];
  const width = middleX + BOX_WIDTH + (right.length ? GAP + BOX_WIDTH : 0);

  const draw = (/** @type {End[]} */ ends, /** @type {number} */ side) =>
    ends.map((end, index) => {
      const y = middleY + (index - (ends.length - 1) / 2) * ROW;
      const near = side > 0 ? middleX + BOX_WIDTH : middleX;
      const [turn, straight, far] = [BEND / 2, BEND, GAP].map((distance) => near + side * distance);
      const [tipX, tipY] = side > 0 ? [far, y] : [near, middleY];
      const look = [end.isFallback && "fallback", end.isTaken && "taken", end.isTaken === false && "passed"];
      return h(
        "g",
        { class: look.filter(Boolean).join(" ") },
        h("path.edge", { d: `M${near},${middleY}C${turn},${middleY} ${turn},${y} ${straight},${y}H${far}` }),
        h("path.tip", { d: `M${tipX},${tipY}l-8,-4v8z` }),
        h(
          "text.label",
          { x: (straight + far) / 2, y: y - 10 },
          h("title", {}, end.label),
          clip(end.label, 20),
        ),
        box(centre.vhost, end, side > 0 ? far : 0, y),
      );
    });
  const size = {
    width: width + 4,
    viewBox: `-2 0 ${width + 4} ${height}`,
    style: { minWidth: `${width * 0.75}px` },
  };
  const middle = h("g.centre", {}, box(centre.vhost, centre, middleX, middleY));
  const picture = h(
    "svg",
    { ...size, role: "group", "aria-label": "Picture of routes" },
    draw(left, -1),
    draw(right, 1),
    middle,
  );
  return h("div.route-map.scrolls", {}, picture, hidden > 0 && muted(`${count(hidden)} more are not drawn.`));
}
