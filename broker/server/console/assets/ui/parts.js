// The small pieces that pages are made of.

import { href, hrefWith, parameter } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { text } from "../lib/format.js";

/** @param {string} title @param {Child} subtitle @param {Child[]} actions */
export function heading(title, subtitle, ...actions) {
  return h(
    "header.heading",
    {},
    h("div", {}, h("h1", {}, title), h("div.subtitle", {}, subtitle)),
    h("div.actions", {}, actions),
  );
}

/** @param {string} title @param {Child} content @param {Child[]} actions */
export function card(title, content, ...actions) {
  const head = h("header", {}, h("h2", {}, title), h("div.actions", {}, actions));
  return h("section.card", { key: title, "aria-label": title }, head, content);
}

/** @param {Child[]} cards */
export const sideBySide = (...cards) => h("div.side-by-side", {}, cards);

/** @param {string} label @param {() => unknown} onclick @param {string} [look] `primary`, `danger`, `small` */
export const button = (label, onclick, look) => h("button", { type: "button", class: look, onclick }, label);

/** @param {Child} label @param {Tone} tone @param {string} [title] */
export const badge = (label, tone = "plain", title) => h("span.badge", { class: tone, title }, label);

/** @param {string} state */
export function stateBadge(state) {
  return badge(state, state === "running" ? "good" : ["flow", "blocked"].includes(state) ? "warn" : "bad");
}

/** @param {Tone} tone @param {Child[]} content */
export const note = (tone, ...content) => h("p.note", { class: tone }, content);

/** @param {string} message */
export const problem = (message) => message && h("p.note.bad", { role: "alert" }, message);

/** @param {Child[]} content */
export const muted = (...content) => h("span.muted", {}, content);

/** @param {string} message */
export const empty = (message) => h("p.empty", {}, message);

/** @param {unknown} value */
export const code = (value) => h("code", {}, value === "" ? '""' : text(value));

/** @param {Child} label @param {string[]} names */
export const link = (label, ...names) => h("a", { href: href(...names) }, label);

/** @param {Named} queue */
export const queueLink = ({ vhost, name }) => link(name, "queues", vhost, name);

/** URLs and permissions have a name for the default exchange. @param {string} name */
export const exchangeName = (name) => name || "amq.default";

/** @param {Named} exchange */
export const exchangeLink = ({ vhost, name }) =>
  link(exchangeName(name), "exchanges", vhost, exchangeName(name));

/** @param {Owned} object */
export function ownerBadge({ warren_owner }) {
  return warren_owner && badge("manifest", "accent", `Owned by ${warren_owner}`);
}

/** @param {Owned | undefined} object */
export function ownerNote(object) {
  const advice = ". Make changes there: the operator undoes those made here.";
  return object?.warren_owner && note("accent", "A manifest owns this: ", code(object.warren_owner), advice);
}

/** @param {Table | undefined} table */
export function pairs(table) {
  const pair = (/** @type {[string, unknown]} */ [name, value]) =>
    h("li", {}, muted(name, ": "), code(value));
  return h("ul.pairs", {}, Object.entries(table ?? {}).map(pair));
}

/** @param {([string, Child] | false)[]} rows Those with no value are left out. */
export function facts(rows) {
  const given = rows.filter((row) => row !== false).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    {},
    given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** @param {([string, Child, Child?] | false)[]} figures Each a name, a value and a remark. */
export function stats(...figures) {
  const tiles = figures.map(
    (figure) =>
      figure &&
      h(
        "div",
        { role: "group", "aria-label": figure[0] },
        h("span", {}, figure[0]),
        h("strong", {}, figure[1]),
        h("small", {}, figure[2]),
      ),
  );
  return h("div.stats", {}, tiles);
}

/** @param {number} share @param {Child} caption @param {Tone} [tone] By default it warns as it fills. */
export function meter(share, caption, tone = share >= 1 ? "bad" : share > 0.8 ? "warn" : "accent") {
  const fill = h("i", { class: tone, style: { width: `${Math.min(share || 0, 1) * 100}%` } });
  return h("div.meter", {}, h("span", {}, caption), h("div", {}, fill));
}

/** The first is the default. @param {string[]} names */
export function currentTab(names) {
  return names.find((name) => name.toLowerCase() === parameter("tab")) ?? names[0];
}

/** @param {string[]} names */
export function tabs(names) {
  const tab = (/** @type {string} */ name) => {
    const target = hrefWith({ tab: name.toLowerCase(), page: "" });
    return h("a", { href: target, "aria-current": name === currentTab(names) && "true" }, name);
  };
  return h("nav.tabs", { "aria-label": "Sections" }, names.map(tab));
}
