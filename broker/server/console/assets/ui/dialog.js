// Forms and questions over the page, and the notice that follows them.

import { explain } from "../lib/api.js";
import { find, h, render } from "../lib/dom.js";
import { refresh } from "../lib/live.js";
import { input, valuesOf } from "./fields.js";
import { button, ownerNote, problem } from "./parts.js";

const NOTICE_MS = 6000;
let noticeTimer = 0;

/** @param {string} message */
export function notify(message) {
  const place = /** @type {HTMLElement} */ (find("#notice"));
  render(place, h("p", {}, message));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => render(place, []), NOTICE_MS);
}

/** The browser keeps the focus inside it, closes it on Escape, and then gives the focus back. @param {string} label @param {string} look */
export function modal(label, look) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.className = look;
  dialog.ariaLabel = label;
  dialog.onclose = () => dialog.remove();
  return dialog;
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/**
 * @typedef {object} Form
 * @property {string} title
 * @property {string} verb The label of its button.
 * @property {(values: Values) => Child} fields Drawn again at each input. At first there are no values.
 * @property {(values: Values) => Promise<string>} action Gives the notice. What it throws shows in the form.
 * @property {Owned} [subject]
 * @property {boolean} [isDangerous]
 */

/** @param {Form} form */
export function openForm({ title, verb, fields, action, subject, isDangerous }) {
  const dialog = modal(title, isDangerous ? "narrow" : "");
  let [values, failure, isBusy] = [/** @type {Values} */ ({}), "", false];

  function oninput(/** @type {Event} */ event) {
    values = valuesOf(event.currentTarget);
    draw();
  }

  async function onsubmit(/** @type {Event} */ event) {
    event.preventDefault();
    if (isBusy) return;
    [failure, isBusy] = ["", true];
    oninput(event);
    try {
      notify(await action(values));
      dialog.close();
      refresh();
    } catch (error) {
      [failure, isBusy] = [explain(error), false];
      if (dialog.open) draw();
      else notify(failure);
    }
  }

  function draw() {
    const submit = h(
      "button",
      { class: isDangerous ? "danger solid" : "primary", "aria-disabled": `${isBusy}` },
      verb,
    );
    const buttons = h(
      "div.actions",
      {},
      button("Cancel", () => dialog.close()),
      submit,
    );
    const body = h("div.fields", {}, ownerNote(subject), fields(values));
    const footer = h("footer", {}, problem(failure), buttons);
    render(dialog, h("form", { oninput, onsubmit }, h("h2", {}, title), body, footer));
  }

  // The browser cannot point at a wrong field that is folded away.
  const unfold = (/** @type {Event} */ event) =>
    /** @type {Element} */ (event.target).closest("details")?.setAttribute("open", "");
  dialog.addEventListener("invalid", unfold, true);
  draw();
  dialog.showModal();
  // The browser would choose the box around the fields, when it scrolls.
  /** @type {HTMLElement} */ (dialog.querySelector("input, select, textarea, button")).focus();
}

/**
 * Asks before something is destroyed. Cancel has the focus, unless there is a field.
 * @param {Omit<Form, "fields" | "isDangerous"> & {consequence: string, retype?: string, more?: Child}} question
 */
export function confirm({ consequence, retype, more, action, ...form }) {
  openForm({
    ...form,
    isDangerous: true,
    fields: () => [
      h("p.wide", {}, consequence),
      retype !== undefined && input("retyped", "Type its name to confirm", { required: true }),
      more,
    ],
    async action(values) {
      if (retype !== undefined && values.retyped !== retype) throw new Error(`Its name is ${retype}.`);
      return action(values);
    },
  });
}
