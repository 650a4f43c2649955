// Tables, and lists that the server filters, sorts and cuts into pages.

import { parameter, setParameters } from "../lib/address.js";
import { ApiError, get } from "../lib/api.js";
import { h, valueOf } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { refresh } from "../lib/live.js";
import { chosenVhost, session } from "../lib/session.js";
import { empty } from "./parts.js";

const PAGE_SIZE = 50;
const TYPING_PAUSE_MS = 200;

/** @param {Record<string, string | number>} changes */
function change(changes) {
  setParameters(changes);
  refresh();
}

/** One page, as the address asks for it. @param {string} route @param {string[]} [columns] @returns {Promise<Paged<any>>} */
export async function loadPage(route, columns) {
  const sort = parameter("sort");
  const query = {
    page: parameter("page") || 1,
    page_size: PAGE_SIZE,
    name: parameter("name"),
    use_regex: parameter("regex"),
    sort: sort.replace(/^-/, ""),
    sort_reverse: sort.startsWith("-") || null,
    columns: columns?.join(),
  };
  const address = location.hash;
  try {
    return await get(route, query);
  } catch (error) {
    // The list has shrunk.
    if (!(error instanceof ApiError && error.code === "page_out_of_range")) throw error;
    if (location.hash === address) setParameters({ page: "" });
    return get(route, { ...query, page: 1 });
  }
}

/** @template Row @param {Column<Row>} column @param {boolean} isSortable */
function header({ title, sort, numeric }, isSortable) {
  const props = { scope: "col", class: numeric && "numeric" };
  if (!sort || !isSortable) return h("th", props, title);
  const order = parameter("sort") === sort ? "ascending" : parameter("sort") === `-${sort}` && "descending";
  const isNextDescending = order ? order === "ascending" : numeric;
  const onclick = () => change({ sort: isNextDescending ? `-${sort}` : sort, page: "" });
  return h("th", { ...props, "aria-sort": order }, h("button", { type: "button", onclick }, title));
}

/** @template Row @param {Row[]} rows @param {(Column<NoInfer<Row>> | false)[]} columns @param {string} whenEmpty */
export function table(rows, columns, whenEmpty, isSortable = false) {
  if (!rows.length) return empty(whenEmpty);
  const shown = columns.filter((column) => column !== false);
  const line = (/** @type {Row} */ row) => {
    const { vhost, name, time } = /** @type {Table} */ (row);
    const cells = shown.map(({ cell, numeric }) => h("td", { class: numeric && "numeric" }, cell(row)));
    return h("tr", { key: name === undefined ? null : JSON.stringify([vhost, name, time]) }, cells);
  };
  const headers = shown.map((column) => header(column, isSortable));
  const whole = h("table", {}, h("thead", {}, h("tr", {}, headers)), h("tbody", {}, rows.map(line)));
  return h("div.scrolls", {}, whole);
}

let typing = 0;

/** @param {string} noun */
export function filterBox(noun) {
  const oninput = (/** @type {Event} */ event) => {
    setParameters({ name: valueOf(event), page: "" });
    clearTimeout(typing);
    typing = setTimeout(refresh, TYPING_PAUSE_MS);
  };
  const [label, isRegex] = [`Filter ${noun}`, Boolean(parameter("regex"))];
  const onclick = () => change({ regex: isRegex ? "" : "true", page: "" });
  const toggle = { type: "button", onclick, title: "Regular expression", "aria-label": "Regular expression" };
  return h(
    "div.filter",
    {},
    h("input", {
      type: "search",
      "aria-label": label,
      placeholder: label,
      value: parameter("name"),
      oninput,
    }),
    h("button", { ...toggle, "aria-pressed": String(isRegex) }, ".*"),
  );
}

/** @param {Paged<unknown>} paged */
export function pager({ page, page_count }) {
  // Not `disabled`, which would drop the keyboard's focus at either end.
  const step = (/** @type {string} */ label, /** @type {number} */ to) => {
    const exists = to >= 1 && to <= page_count;
    const onclick = () => exists && change({ page: to });
    return h("button.small", { type: "button", "aria-disabled": String(!exists), onclick }, label);
  };
  const position = `Page ${count(page)} of ${count(page_count)}`;
  return page_count > 1 && h("div.pager", {}, position, step("Previous", page - 1), step("Next", page + 1));
}

/** @template Row @param {Paged<Row>} paged @param {string} noun @param {(Column<NoInfer<Row>> | false)[]} columns */
export function pagedList(paged, noun, columns) {
  const { filtered_count: found, total_count: total } = paged;
  const tally = found === total ? `${count(total)} in all` : `${count(found)} of ${count(total)}`;
  return h(
    "section.card",
    { "aria-label": `List of ${noun}` },
    h("header", {}, filterBox(noun), h("span.muted.tally", {}, tally), pager(paged)),
    table(paged.items, columns, total ? `No ${noun} match the filter.` : `There are no ${noun}.`, true),
  );
}

/** Left out where every row would say the same. @returns {Column<{vhost: string}> | false} */
export function vhostColumn() {
  return (
    session.vhosts.length > 1 && !chosenVhost() && { title: "Vhost", sort: "vhost", cell: (row) => row.vhost }
  );
}

/** @template {string} Field @param {string} title @param {Field} field @returns {Column<{[F in Field]?: number | null}>} */
export function countColumn(title, field) {
  const cell = (/** @type {{[F in Field]?: number | null}} */ row) =>
    h("span", { class: !row[field] && "muted" }, count(row[field]));
  return { title, sort: field, numeric: true, cell };
}
