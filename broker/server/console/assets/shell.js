// What surrounds every page: the navigation, the top bar and the shortcuts.

import { href, segments, setParameters } from "./lib/address.js";
import { ApiError, explain, loadSession } from "./lib/api.js";
import { find, h, valueOf } from "./lib/dom.js";
import { live, redraw, refresh, togglePause } from "./lib/live.js";
import { chooseVhost, chosenVhost, logOut, session } from "./lib/session.js";
import { allowedSections } from "./sections.js";
import { openJump } from "./ui/jump.js";
import { button, empty, heading, problem } from "./ui/parts.js";

const THEME = "warren.theme";

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "system";
}

function jump() {
  openJump(allowedSections().map(({ label, route }) => ({ label, remark: "page", target: href(route) })));
}

/** @param {KeyboardEvent} event */
export function onShortcut(event) {
  if (!session.user || find("dialog[open]")) return;
  const isTyping = /** @type {Element} */ (event.target).matches("input, textarea, select");
  const isJump = event.key === "k" && (event.ctrlKey || event.metaKey);
  if (!isJump && (event.key !== "/" || isTyping)) return;
  event.preventDefault();
  const filter = !isJump && find("input[type=search]");
  if (filter) filter.focus();
  else jump();
}

function navigation() {
  const current = segments()?.[0] ?? "";
  const groups = [...Map.groupBy(allowedSections(), (section) => section.group)].map(([group, sections]) => [
    h("span.group", {}, group),
    sections.map(({ route, label, icon }) => {
      const picture = h("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: icon }));
      return h("a", { href: href(route), "aria-current": route === current && "page" }, picture, label);
    }),
  ]);
  const brand = h("div.brand", {}, h("img", { src: "icon.svg", alt: "" }), "Warren");
  return h("nav.sidebar", { "aria-label": "Pages" }, brand, groups);
}

function vhostChooser() {
  const onchange = (/** @type {Event} */ event) => {
    chooseVhost(valueOf(event));
    setParameters({ page: "" });
    refresh();
  };
  // Vhosts come and go, and listing them at each refresh would be costly. A failure shows on the page.
  const onfocus = () => loadSession().then(redraw, refresh);
  const options = session.vhosts.map((name) => h("option", { key: name, value: name }, name));
  const props = { "aria-label": "Vhost of lists", value: chosenVhost(), onchange, onfocus };
  return h("select", props, h("option", { value: "" }, "All vhosts"), options);
}

function themeChooser() {
  const onchange = (/** @type {Event} */ event) => {
    localStorage.setItem(THEME, valueOf(event));
    applyTheme();
  };
  const options = ["System", "Light", "Dark"].map((name) =>
    h("option", { value: name.toLowerCase() }, `${name} theme`),
  );
  return h(
    "select",
    { "aria-label": "Theme", value: document.documentElement.dataset.theme, onchange },
    options,
  );
}

function topBar() {
  const [state, tone] = live.isPaused ? ["Paused", "warn"] : live.error ? ["Stale", "bad"] : ["Live", "good"];
  const title = live.isPaused ? "Resume refreshing" : "Pause refreshing";
  return h(
    "header.top-bar",
    {},
    h("button.search", { type: "button", onclick: jump }, "Go to…", h("kbd", {}, "Ctrl K")),
    vhostChooser(),
    h("button.pulse", { type: "button", title, onclick: togglePause }, h("i", { class: tone }), state),
    themeChooser(),
    h("span.user", {}, session.user?.name),
    button("Log out", () => logOut()),
  );
}

function content() {
  const { page, data, error } = live;
  if (!page) return null;
  if (error instanceof ApiError && error.status === 404) {
    return heading(page.title, "This does not exist, or no longer does.");
  }
  const failure = error ? problem(explain(error)) : null;
  if (data !== undefined) return [failure, page.view(data)];
  return [failure, heading(page.title, null), !error && empty("Loading…")];
}

export function shellView() {
  const isLoading = live.data === undefined && !live.error;
  return h(
    "div.shell",
    {},
    button("Skip to the page", () => find("main")?.focus(), "skip"),
    navigation(),
    topBar(),
    h("main", { key: JSON.stringify(segments()), tabindex: -1, "aria-busy": String(isLoading) }, content()),
  );
}
