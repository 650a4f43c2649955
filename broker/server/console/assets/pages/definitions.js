// Exporting and importing definitions. Files pass through untouched, so their numbers stay exact.

import { explain, loadSession, path, send } from "../lib/api.js";
import { find, h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { redraw } from "../lib/live.js";
import { session } from "../lib/session.js";
import { confirm } from "../ui/dialog.js";
import { inlineForm, input, select } from "../ui/fields.js";
import { card, heading, note, problem, sideBySide } from "../ui/parts.js";

/** @param {string} vhost */
const routeOf = (vhost) => (vhost ? path`definitions/${vhost}` : "definitions");

/** @param {string} name @param {string} label */
const scopeField = (name, label) => select(name, label, [["", "The whole cluster"], ...session.vhosts]);

/** @returns {Page<null>} */
export function definitionsPage() {
  let [failure, warnings] = ["", /** @type {string[]} */ ([])];

  async function download(/** @type {Values} */ { exported }) {
    try {
      const href = URL.createObjectURL(await (await send("GET", routeOf(exported))).blob());
      const download = `warren-definitions-${new Date().toISOString().slice(0, 10)}.json`;
      Object.assign(document.createElement("a"), { href, download }).click();
      URL.revokeObjectURL(href);
      failure = "";
    } catch (error) {
      failure = explain(error);
    }
    redraw();
  }

  function upload(/** @type {Values} */ { imported }) {
    const file = /** @type {HTMLInputElement} */ (find("#field-file")).files?.[0];
    confirm({
      title: `Import ${file?.name}?`,
      verb: "Import",
      consequence: `It replaces the users, permissions, policies and limits that it names, in ${imported || "the whole cluster"}.`,
      async action() {
        const answer = await send("POST", routeOf(imported), { body: file });
        warnings = answer.status === 200 ? ((await answer.json()).warnings ?? []) : [];
        await loadSession();
        return warnings.length ? `Imported, with ${counted(warnings.length, "warning")}.` : "Imported.";
      },
    });
  }

  /** @param {string} label @param {string} remark */
  const ending = (label, remark) => [
    h("p.wide.muted", {}, remark),
    h("div.actions.wide", {}, h("button.primary", {}, label)),
  ];

  return {
    title: "Definitions",
    load: async () => null,
    view: () => [
      heading("Definitions", "Topology, users and policies as RabbitMQ's JSON, without messages."),
      h(
        "div",
        {},
        problem(failure),
        warnings.map((warning) => note("warn", warning)),
      ),
      sideBySide(
        card(
          "Export",
          inlineForm(
            download,
            scopeField("exported", "Export from"),
            ending("Download", "The whole cluster's file holds password hashes."),
          ),
        ),
        card(
          "Import",
          inlineForm(
            upload,
            scopeField("imported", "Import into"),
            input("file", "File", { type: "file", accept: ".json", required: true }),
            ending("Import…", "Nothing is deleted, and a file with a mistake changes nothing."),
          ),
        ),
      ),
    ],
  };
}
