// The box that goes to any page, queue or exchange by name.

import { href } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h, render, valueOf } from "../lib/dom.js";
import { modal } from "./dialog.js";
import { empty, exchangeName, muted } from "./parts.js";

/** @typedef {{label: string, remark: string, target: string}} Place */

const MOST_OF_A_KIND = 6;
const TYPING_PAUSE_MS = 150;

/** @param {string} name @returns {Promise<Place[]>} */
async function search(name) {
  const query = { name, page: 1, page_size: MOST_OF_A_KIND, columns: "vhost,name" };
  const lists = ["queue", "exchange"].map(async (kind) => {
    /** @type {Paged<Named>} */
    const { items } = await get(`${kind}s`, query);
    return items.map(({ vhost, name }) => {
      const label = exchangeName(name);
      return { label, remark: `${kind} in ${vhost}`, target: href(`${kind}s`, vhost, label) };
    });
  });
  return (await Promise.all(lists)).flat();
}

/** @param {Place[]} pages */
export function openJump(pages) {
  const dialog = modal("Go to", "jump");
  let [places, chosen, typed, timer, whenEmpty] = [pages, 0, "", 0, ""];

  function oninput(/** @type {Event} */ event) {
    const name = (typed = valueOf(event));
    places = pages.filter((page) => page.label.toLowerCase().includes(name.toLowerCase()));
    [chosen, whenEmpty] = [0, "Searching…"];
    draw();
    clearTimeout(timer);
    if (name) timer = setTimeout(() => addMatches(name), TYPING_PAUSE_MS);
  }

  async function addMatches(/** @type {string} */ name) {
    const found = await search(name).catch(() => null);
    if (name !== typed) return;
    places = [...places.filter((place) => pages.includes(place)), ...(found ?? [])];
    whenEmpty = found ? "Nothing has that name." : "The search failed.";
    draw();
  }

  function visit(/** @type {Place} */ place) {
    dialog.close();
    location.hash = place.target;
  }

  function onkeydown(/** @type {KeyboardEvent} */ event) {
    const step = event.key === "ArrowDown" ? 1 : event.key === "ArrowUp" ? -1 : 0;
    if (!places.length || (!step && event.key !== "Enter")) return;
    event.preventDefault();
    if (!step) return visit(places[chosen]);
    chosen = (chosen + step + places.length) % places.length;
    draw();
    dialog.querySelector(`#place-${chosen}`)?.scrollIntoView({ block: "nearest" });
  }

  function draw() {
    const options = places.map((place, index) => {
      const props = { id: `place-${index}`, role: "option", "aria-selected": String(index === chosen) };
      return h("li", { ...props, onclick: () => visit(place) }, place.label, muted(place.remark));
    });
    const label = "Page, queue or exchange";
    const aria = {
      "aria-controls": "places",
      "aria-expanded": "true",
      "aria-activedescendant": `place-${chosen}`,
    };
    render(dialog, [
      h("input", { role: "combobox", "aria-label": label, placeholder: label, ...aria, oninput, onkeydown }),
      h("ul", { id: "places", role: "listbox" }, options),
      !places.length && empty(whenEmpty),
    ]);
  }

  draw();
  dialog.showModal();
}
