// Sending dead letters back to where they died. The page drives the broker's steps, so leaving it stops them.

import { explain, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, counted } from "../lib/format.js";
import { parseTable } from "../lib/json.js";
import { live, redraw, refresh } from "../lib/live.js";
import { confirm } from "../ui/dialog.js";
import { inlineForm, input, select } from "../ui/fields.js";
import { button, card, code, facts, muted, note, problem } from "../ui/parts.js";

const REASONS = ["rejected", "expired", "maxlen", "delivery_limit"];
const MOST_PROBLEMS = 20;

class Run {
  replayed = 0;
  skipped = 0;
  failed = 0;
  /** @type {string[]} */
  problems = [];
  /** @type {{batch?: string, from?: unknown}} */
  place = {};
  /** @type {"running" | "stopping" | "stopped" | "done"} */
  state = "stopped";
  failure = "";

  /** @param {string} route @param {Table} request @param {number} most */
  constructor(route, request, most) {
    this.route = route;
    this.request = request;
    this.most = most;
  }

  async proceed() {
    const page = live.page;
    [this.state, this.failure] = ["running", ""];
    try {
      while (this.state === "running" && live.page === page) {
        redraw();
        await this.#step();
      }
    } catch (error) {
      this.failure = explain(error);
    }
    if (!this.isDone) this.state = "stopped";
    redraw();
    refresh();
  }

  get isDone() {
    return this.state === "done";
  }

  stop() {
    this.state = "stopping";
    redraw();
  }

  async #step() {
    const limit = Number.isFinite(this.most) ? this.most - this.replayed : undefined;
    const step = await post(this.route, { ...this.request, ...this.place, limit });
    this.replayed += step.replayed;
    this.skipped += step.skipped;
    this.failed += step.failed;
    this.problems = [...new Set([...this.problems, ...step.problems])].slice(0, MOST_PROBLEMS);
    this.place = { batch: step.batch ?? undefined, from: step.next };
    if (step.next == null || this.replayed >= this.most) this.state = "done";
  }
}

/** @param {Run} run */
function controls(run) {
  if (run.state === "stopping") return muted("Stopping…");
  if (run.state === "running") return button("Stop", () => run.stop(), "small");
  return run.state === "stopped" && button("Resume", () => run.proceed(), "small");
}

/** @param {Run} run */
function troubles(run) {
  return [problem(run.failure), run.problems.map((text) => note("warn", text))];
}

/** @param {Run} run */
function progressCard(run) {
  const bar = h("progress", {
    max: run.most,
    value: run.isDone ? run.most : run.replayed,
    "aria-label": "Progress",
  });
  const status = h(
    "p",
    { role: "status" },
    `${run.isDone ? "Finished. " : ""}Replayed ${count(run.replayed)} of ${count(run.most)}.`,
  );
  const details = facts([
    ["Skipped", count(run.skipped)],
    ["Failed", count(run.failed)],
    ["Batch", run.place.batch && code(run.place.batch)],
  ]);
  return card("Replay", [h("div.padded", {}, status, bar, troubles(run)), details], controls(run));
}

/** @param {Named} queue @returns {() => Child} */
export function replayPanel({ vhost, name }) {
  /** @type {Run | null} */
  let run = null;
  let [failure, rate] = ["", /** @type {number | undefined} */ (undefined)];

  function countMatches(/** @type {Values} */ values) {
    try {
      if (run?.state === "running" || run?.state === "stopping") throw new Error("Stop the run below first.");
      const filter = {
        reason: values.reason || undefined,
        queue: values.origin || undefined,
        routing_key: values.key || undefined,
        headers: values.headers ? parseTable(values.headers, "Headers") : undefined,
      };
      [failure, rate] = ["", Number(values.rate) || undefined];
      run = new Run(
        path`warren/queues/${vhost}/${name}/replay`,
        { ...filter, dry_run: true },
        Number(values.most) || Infinity,
      );
      run.proceed();
    } catch (error) {
      failure = explain(error);
      redraw();
    }
  }

  function ask(/** @type {Run} */ trial) {
    confirm({
      title: `Replay ${counted(trial.replayed, "message")}?`,
      verb: "Replay",
      consequence: `Each goes back to the queue that it died in, and then leaves ${name}. Stay on this page until the end.`,
      async action() {
        run = new Run(trial.route, { ...trial.request, dry_run: false, rate }, trial.replayed);
        run.proceed();
        return "The replay has begun.";
      },
    });
  }

  function trialCard(/** @type {Run} */ trial) {
    const verdict = `${trial.isDone ? "" : "So far, "}${counted(trial.replayed, "message")} would be replayed, and ${count(trial.skipped)} skipped.`;
    const start = trial.isDone && trial.replayed > 0 && button("Replay…", () => ask(trial), "primary");
    return card(
      "Matches",
      h("div.padded", {}, h("p", { role: "status" }, verdict), troubles(trial), start),
      controls(trial),
    );
  }

  return () => {
    const form = inlineForm(
      countMatches,
      select("reason", "Reason", [["", "Any"], ...REASONS]),
      input("origin", "Died in queue", { placeholder: "any" }),
      input("key", "Routing key", { placeholder: "any" }),
      input("headers", "Headers", { placeholder: '{"tenant": "a"}' }),
      input("most", "At most", { type: "number", min: 1, placeholder: "all" }),
      input("rate", "Messages a second", { type: "number", min: 1, placeholder: "no limit" }),
      h("div.actions.wide", {}, h("button", {}, "Count matches"), muted("Nothing moves until you confirm.")),
    );
    return [
      card("Send dead letters back", form),
      problem(failure),
      run && (run.request.dry_run ? trialCard(run) : progressCard(run)),
    ];
  };
}
