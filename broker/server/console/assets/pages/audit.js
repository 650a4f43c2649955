// The audit log.

import { h } from "../lib/dom.js";
import { moment, text } from "../lib/format.js";
import { badge, heading, muted } from "../ui/parts.js";
import { loadPage, pagedList } from "../ui/table.js";

/** @returns {Page<Paged<AuditEntry>>} */
export function auditPage() {
  return {
    title: "Audit log",
    load: () => loadPage("warren/audit"),
    view: (entries) => [
      heading(
        "Audit log",
        "Who looked at payloads, purged, deleted or changed access. The filter reads the object's name.",
      ),
      pagedList(entries, "entries", [
        { title: "Time", sort: "time", cell: (entry) => h("time", {}, moment(entry.time)) },
        { title: "User", sort: "user", cell: (entry) => entry.user },
        {
          title: "Action",
          sort: "action",
          cell: ({ action }) => badge(action, /delete|purge|missing/.test(action) ? "bad" : "plain"),
        },
        { title: "Object", sort: "name", cell: (entry) => entry.name },
        { title: "Vhost", sort: "vhost", cell: (entry) => entry.vhost },
        { title: "Detail", cell: (entry) => text(entry.detail ?? "") },
        {
          title: "From",
          sort: "address",
          cell: (it) => muted([it.address, it.protocol, it.node].filter(Boolean).join(" · ")),
        },
      ]),
    ],
  };
}
