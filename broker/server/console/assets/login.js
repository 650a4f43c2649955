// The form that is shown until someone has logged in.

import { explain, loadSession, logIn } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { redraw } from "./lib/live.js";
import { session } from "./lib/session.js";
import { inlineForm, input } from "./ui/fields.js";
import { problem } from "./ui/parts.js";

const REFUSALS = new Map([
  ["Login failed", "Wrong user name or password, or a user who may log in only on the broker's own machine."],
  ["Not management user", "This user has no tag that allows the console, such as management."],
]);

/** @param {() => void} onLogin */
export function loginView(onLogin) {
  async function submit(/** @type {Values} */ { user, password }) {
    session.farewell = "";
    try {
      await logIn(user, password);
      await loadSession();
      onLogin();
    } catch (error) {
      session.farewell = REFUSALS.get(explain(error)) ?? explain(error);
      redraw();
    }
  }
  const form = inlineForm(
    submit,
    input("user", "User name", { required: true, autocomplete: "username", autocapitalize: "none" }),
    input("password", "Password", { required: true, type: "password", autocomplete: "current-password" }),
    problem(session.farewell),
    h("button.primary", {}, "Log in"),
  );
  const brand = h("h1.brand", {}, h("img", { src: "icon.svg", alt: "" }), "Warren");
  return h("main.login", {}, brand, h("div.card", {}, form));
}
