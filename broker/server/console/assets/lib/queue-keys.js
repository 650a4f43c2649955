// The queue arguments and policy keys that have an effect, and on which types.
// broker/tests/console/test_forms.py compares this with the broker's own table.

/**
 * @typedef {object} Key
 * @property {string} name The policy key. The argument is this after `x-`, unless `argument` is given.
 * @property {string} [argument]
 * @property {string} label
 * @property {string} help
 * @property {QueueType[]} types
 * @property {"argument" | "policy" | "operator"} reach The last of these three that can hold it.
 * @property {"ms" | "bytes" | "number" | "boolean" | "exchange" | "text" | "choice"} form
 * @property {number} [min]
 * @property {number} [max]
 * @property {string[]} [choices]
 */

const TEN_YEARS = 315_360_000_000;
/** @type {QueueType[]} */
export const QUEUE_TYPES = ["classic", "quorum", "stream"];
/** @type {QueueType[]} */
const QUEUES = ["classic", "quorum"];

/** @type {Record<string, Key[]>} */
// prettier-ignore
export const KEY_GROUPS = {
  "Size and lifetime": [
    { name: "max-length", label: "Most messages", types: QUEUES, reach: "operator", form: "number", min: 0,
      help: "Counts ready messages, not those that consumers hold." },
    { name: "max-length-bytes", label: "Most bytes", types: QUEUE_TYPES, reach: "operator", form: "bytes", min: 0,
      help: "A queue counts the bodies of ready messages. A stream drops its oldest segments." },
    { name: "overflow", label: "When full", types: QUEUES, reach: "operator", form: "choice",
      choices: ["drop-head", "reject-publish", "reject-publish-dlx"],
      help: "Drop the next message in line (the default), or refuse the new one." },
    { name: "message-ttl", label: "Message lifetime", types: QUEUES, reach: "operator", form: "ms", min: 0, max: TEN_YEARS,
      help: "A message that waits longer is dead-lettered or dropped." },
    { name: "expires", label: "Delete when unused for", types: QUEUES, reach: "operator", form: "ms", min: 1, max: TEN_YEARS,
      help: "The queue and its messages go after this long with no consumer." },
    { name: "max-age", label: "Keep for", types: ["stream"], reach: "policy", form: "text",
      help: "A number and one of Y, M, D, h, m or s, such as 7D." },
    { name: "stream-max-segment-size-bytes", label: "Segment size", types: ["stream"], reach: "policy", form: "bytes",
      min: 0, max: 3_000_000_000, help: "Retention removes whole segments. The default is 500,000,000." },
  ],
  "Dead letters": [
    { name: "dead-letter-exchange", label: "Dead-letter exchange", types: QUEUES, reach: "policy", form: "exchange",
      help: "Gets what is rejected, expires or overflows. amq.default is the default exchange." },
    { name: "dead-letter-routing-key", label: "Dead-letter routing key", types: QUEUES, reach: "policy", form: "text",
      help: "Replaces the message's own key. It needs the exchange." },
    { name: "dead-letter-strategy", label: "Dead-letter strategy", types: ["quorum"], reach: "policy", form: "choice",
      choices: ["at-most-once", "at-least-once"],
      help: "at-least-once holds a dead letter until its target confirms it. It needs reject-publish." },
  ],
  Retries: [
    { name: "delivery-limit", label: "Delivery limit", types: ["quorum"], reach: "operator", form: "number",
      help: "A message that fails more often is dead-lettered. The default is 20; negative is no limit." },
    { name: "delayed-retry-type", label: "Delay retries of", types: ["quorum"], reach: "operator", form: "choice",
      choices: ["disabled", "all", "failed", "returned"],
      help: "failed: rejected, or its consumer crashed. returned: nacked or timed out." },
    { name: "delayed-retry-min", label: "First retry delay", types: ["quorum"], reach: "operator", form: "ms",
      min: 1, max: TEN_YEARS, help: "Multiplied by the delivery count. Delayed retry needs it." },
    { name: "delayed-retry-max", label: "Longest retry delay", types: ["quorum"], reach: "operator", form: "ms",
      min: 1, max: TEN_YEARS, help: "By default the same as the first." },
  ],
  Delivery: [
    { name: "single-active-consumer", label: "Single active consumer", types: QUEUES, reach: "argument", form: "boolean",
      choices: ["true", "false"], help: "One consumer gets every message, in order, while the others stand by." },
    { name: "max-priority", label: "Highest priority", types: ["classic"], reach: "argument", form: "number",
      min: 0, max: 255, help: "Messages of higher priority go first. Without it, priorities are ignored." },
    { name: "consumer-timeout", label: "Consumer timeout", types: ["quorum"], reach: "policy", form: "ms", min: 0,
      help: "A consumer that holds a message longer is cancelled. The default is 30 minutes." },
    { name: "consumer-disconnected-timeout", label: "Wait for a silent node", types: ["quorum"], reach: "policy",
      form: "ms", min: 0, help: "How long its consumers keep their messages. The default is a minute." },
    { name: "stream-filter-size-bytes", label: "Filter size", types: ["stream"], reach: "policy", form: "bytes",
      min: 16, max: 255, help: "A larger filter skips more chunks when there are many filter values." },
  ],
  Placement: [
    { name: "queue-leader-locator", label: "First leader", types: QUEUE_TYPES, reach: "policy", form: "choice",
      choices: ["client-local", "balanced"], help: "On the node that is asked (the default), or spread over the nodes." },
    { name: "quorum-initial-group-size", label: "Replicas", types: ["quorum"], reach: "argument", form: "number", min: 1,
      help: "The default is 3, which survives the loss of one node." },
    { name: "target-group-size", argument: "x-quorum-target-group-size", label: "Target replicas", types: ["quorum"],
      reach: "operator", form: "number", min: 1, help: "The group grows or shrinks to this size." },
    { name: "initial-cluster-size", label: "Replicas", types: ["stream"], reach: "policy", form: "number", min: 1,
      help: "By default one on every node." },
  ],
};

/** @param {Key} key */
export const argumentOf = (key) => key.argument ?? `x-${key.name}`;

/** @param {string} name */
export function keyNamed(name) {
  return Object.values(KEY_GROUPS)
    .flat()
    .find((key) => key.name === name);
}
