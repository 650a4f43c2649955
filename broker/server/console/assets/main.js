// Starts the console, and follows the address and the login.

import { segments } from "./lib/address.js";
import { explain, loadSession } from "./lib/api.js";
import { find, render } from "./lib/dom.js";
import { live, redraw, refresh, show } from "./lib/live.js";
import { session, token } from "./lib/session.js";
import { loginView } from "./login.js";
import { pageAt } from "./sections.js";
import { applyTheme, onShortcut, shellView } from "./shell.js";
import { closeDialogs } from "./ui/dialog.js";

const app = /** @type {HTMLElement} */ (find("#app"));
let shownRoute = "";

function navigate() {
  if (!session.user) return;
  const names = segments();
  // Only a parameter has changed, so the page keeps its state.
  if (live.page && JSON.stringify(names) === shownRoute) {
    redraw();
    refresh();
    return;
  }
  shownRoute = JSON.stringify(names);
  closeDialogs();
  show(pageAt(names));
  scrollTo(0, 0);
  find("main")?.focus({ preventScroll: true });
}

function showLogin() {
  closeDialogs();
  show(null);
  find("#field-user")?.focus();
}

addEventListener("redraw", () => {
  document.title = live.page ? `${live.page.title} · Warren` : "Warren";
  render(app, session.user ? shellView() : loginView(navigate));
});
addEventListener("hashchange", navigate);
addEventListener("logout", showLogin);
addEventListener("keydown", onShortcut);

applyTheme();
if (token()) await loadSession().catch((error) => (session.farewell ||= explain(error)));
if (session.user) navigate();
else showLogin();
