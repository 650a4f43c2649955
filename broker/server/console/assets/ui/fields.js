// A form's fields. Each keeps what is typed into it, and `value` is only where it starts.

import { h } from "../lib/dom.js";
import { chosenVhost, session } from "../lib/session.js";

/** @typedef {{help?: Child, aside?: Child, [attribute: string]: unknown}} Options */

/** @param {string} element @param {string} name @param {string} label @param {Options} options @param {Child} [content] */
function field(element, name, label, { help, aside, ...props }, content) {
  const id = `field-${name}`;
  const common = { id, name, autocomplete: "off", spellcheck: "false", "aria-describedby": `${id}-help` };
  return h(
    "div.field",
    { key: name, class: element === "textarea" && "wide" },
    h("div", {}, h("label", { for: id }, label), aside),
    h(element, { ...common, ...props }, content),
    h("small", { id: `${id}-help` }, help),
  );
}

/** @param {string} name @param {string} label @param {Options} options */
export const input = (name, label, options = {}) => field("input", name, label, options);

/** @param {string} name @param {string} label @param {Options} options */
export const textarea = (name, label, options = {}) =>
  field("textarea", name, label, { rows: 2, ...options });

/** @param {string} name @param {string} label @param {(string | [string, string])[]} choices @param {Options} options */
export function select(name, label, choices, options = {}) {
  const entries = choices.map((choice) => {
    const [value, shown] = typeof choice === "string" ? [choice, choice] : choice;
    return h("option", { key: value, value }, shown);
  });
  return field("select", name, label, options, entries);
}

/** @param {string} name @param {string} label @param {string} help */
export function checkbox(name, label, help, checked = false) {
  const box = h("input", { type: "checkbox", name, checked });
  return h("label.check", { key: name }, box, h("span", {}, label, h("small", {}, help)));
}

/** @param {string} name @param {string} legend @param {[string, string][]} choices Values and what they mean. @param {string} first */
export function choiceCards(name, legend, choices, first) {
  const cards = choices.map(([value, help]) => {
    const radio = h("input", { type: "radio", name, value, checked: value === first });
    return h("label.check", {}, radio, h("span", {}, value, h("small", {}, help)));
  });
  return h("fieldset.choices.wide", {}, h("legend", {}, legend), cards);
}

/** @param {string} title @param {boolean} open @param {Child} fields */
export function foldout(title, open, fields) {
  return h("details.wide", { key: title, open }, h("summary", {}, title), h("div.fields", {}, fields));
}

export const nameField = () => input("name", "Name", { required: true, maxlength: 255 });

export const usualVhost = () => chosenVhost() || session.vhosts[0];

export const vhostField = () =>
  select("vhost", "Vhost", session.vhosts, { value: usualVhost(), required: true });

/** @param {EventTarget | null} form */
export function valuesOf(form) {
  return /** @type {Values} */ (Object.fromEntries(new FormData(/** @type {HTMLFormElement} */ (form))));
}

/** A form within a page. @param {(values: Values) => unknown} action @param {Child[]} content */
export function inlineForm(action, ...content) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    action(valuesOf(event.currentTarget));
  };
  return h("form.fields.padded", { onsubmit }, content);
}

/** @param {string | undefined} text */
export function commaList(text = "") {
  return text
    .split(",")
    .map((item) => item.trim())
    .filter(Boolean);
}
