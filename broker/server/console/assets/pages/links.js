// Shovels and federation: what is set up, and what it is doing.

import { get, scoped } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, counted, text } from "../lib/format.js";
import {
  badge,
  button,
  card,
  code,
  currentTab,
  exchangeLink,
  heading,
  muted,
  note,
  ownerBadge,
  pairs,
  queueLink,
  tabs,
} from "../ui/parts.js";
import { loadPage, pagedList, table, vhostColumn } from "../ui/table.js";
import { addShovel, addUpstream, addUpstreamSet, deleteParameter } from "./link-forms.js";

const TABS = ["Shovels", "Federation"];
const MAX_ROWS = 200;

/** Every other state is a failure. @type {Record<string, Tone>} */
const TONES = { running: "good", starting: "warn", finished: "plain" };

/** @param {string} state @param {string | undefined} error */
const stateCell = (state, error) => [badge(state, TONES[state] ?? "bad"), error && h("div.cause", {}, error)];

/** @type {Column<Parameter<unknown>>} */
const NAME = { title: "Name", sort: "name", cell: (it) => h("div.tagged", {}, it.name, ownerBadge(it)) };

/** @type {Column<Parameter<unknown>>} */
const DELETE = {
  title: "",
  numeric: true,
  cell: (it) => button("Delete", () => deleteParameter(it), "small danger"),
};

/** The broker has taken the passwords out. @param {unknown} uris */
const uriList = (uris) => [uris].flat().map((uri) => h("div.uri", {}, code(uri)));

/** @param {Table} value @param {RegExp} shownElsewhere */
const settings = (value, shownElsewhere) =>
  pairs(Object.fromEntries(Object.entries(value).filter(([key]) => !shownElsewhere.test(key))));

/** @param {Table} value @param {"src" | "dest"} end */
function endCell(value, end) {
  const [queue, exchange, key] = ["queue", "exchange", "exchange-key"].map((part) => value[`${end}-${part}`]);
  const place =
    queue !== undefined
      ? [muted("queue "), text(queue)]
      : exchange !== undefined
        ? [muted("exchange "), text(exchange) || "amq.default"]
        : muted("each message's own exchange");
  return [
    h("div", {}, place, key !== undefined && [muted(" key "), code(key)]),
    uriList(value[`${end}-uri`]),
  ];
}

/** @param {Paged<Parameter<Table>>} shovels @param {ShovelState[]} states */
function shovelsView(shovels, states) {
  const stateOf = (/** @type {Named} */ { vhost, name }) =>
    states.find((it) => it.vhost === vhost && it.name === name);
  return pagedList(shovels, "shovels", [
    NAME,
    vhostColumn(),
    { title: "State", cell: (it) => stateCell(stateOf(it)?.state ?? "starting", stateOf(it)?.reason) },
    { title: "From", cell: (it) => endCell(it.value, "src") },
    { title: "To", cell: (it) => endCell(it.value, "dest") },
    {
      title: "Settings",
      cell: (it) => settings(it.value, /^(src|dest)-(uri|protocol|queue|exchange|exchange-key)$/),
    },
    { title: "Node", cell: (it) => stateOf(it)?.node },
    { title: "Moved", numeric: true, cell: (it) => count(stateOf(it)?.forwarded) },
    DELETE,
  ]);
}

/** @param {FederationLink} link */
function fedObject({ vhost, type, exchange = "", queue = "" }) {
  return [
    muted(`${type} `),
    type === "queue" ? queueLink({ vhost, name: queue }) : exchangeLink({ vhost, name: exchange }),
  ];
}

/** @param {unknown[]} rows */
const overflow = (rows) =>
  rows.length > MAX_ROWS && note("warn", `These are the first ${MAX_ROWS} of ${count(rows.length)}.`);

/** @param {Paged<Parameter<Table>>} upstreams @param {FederationLink[]} links @param {Parameter<{upstream: string}[]>[]} sets */
function federationView(upstreams, links, sets) {
  const failingFirst = links.toSorted(
    (a, b) => Number(a.status === "running") - Number(b.status === "running"),
  );
  const usage = (/** @type {Named} */ { vhost, name }) => {
    const own = links.filter((link) => link.vhost === vhost && link.upstream === name);
    const down = own.filter((link) => !TONES[link.status]).length;
    return h("div.tagged", {}, counted(own.length, "link"), down > 0 && badge(`${count(down)} down`, "bad"));
  };
  return [
    pagedList(upstreams, "upstreams", [
      NAME,
      vhostColumn(),
      { title: "URI", cell: (it) => uriList(it.value.uri) },
      { title: "Settings", cell: (it) => settings(it.value, /^uri$/) },
      { title: "Feeds", cell: usage },
      DELETE,
    ]),
    card("Links", [
      table(
        failingFirst.slice(0, MAX_ROWS),
        [
          { title: "Feeds", cell: fedObject },
          vhostColumn(),
          { title: "Upstream", cell: (link) => link.upstream },
          { title: "State", cell: (link) => stateCell(link.status, link.error) },
          { title: "Node", cell: (link) => link.node },
        ],
        "There are no links. A policy makes them, by naming an upstream or a set.",
      ),
      overflow(links),
    ]),
    card(
      "Sets of upstreams",
      [
        table(
          sets.slice(0, MAX_ROWS),
          [
            NAME,
            vhostColumn(),
            { title: "Upstreams", cell: (set) => set.value.map((it) => it.upstream).join(", ") },
            DELETE,
          ],
          "There are no sets, other than all, which has every upstream.",
        ),
        overflow(sets),
      ],
      button("Add set", addUpstreamSet, "small"),
    ),
  ];
}

/** @returns {Page<() => Child>} */
export function linksPage() {
  /** @param {string} about @param {Child} action @param {Child} content */
  const frame = (about, action, content) => [heading("Links", about, action), tabs(TABS), content];
  return {
    title: "Links",
    async load() {
      if (currentTab(TABS) === "Shovels") {
        const answers = await Promise.all([loadPage(scoped("parameters/shovel")), get(scoped("shovels"))]);
        const about = "A shovel moves messages from a queue or exchange to another, on any two brokers.";
        return () => frame(about, button("Add shovel", addShovel, "primary"), shovelsView(...answers));
      }
      const answers = await Promise.all([
        loadPage(scoped("parameters/federation-upstream")),
        get(scoped("federation-links")),
        get(scoped("parameters/federation-upstream-set")),
      ]);
      const about = "An upstream broker feeds the exchanges and queues whose policy names it.";
      return () => frame(about, button("Add upstream", addUpstream, "primary"), federationView(...answers));
    },
    view: (draw) => draw(),
  };
}
