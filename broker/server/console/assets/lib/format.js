// Numbers, times and values as text. An absent one is a dash.

const NONE = "–";
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const precise = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @typedef {number | null | undefined} Amount */

/** @param {unknown} value */
export const text = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

/** @param {unknown} value */
export const count = (value) =>
  typeof value === "number" ? whole.format(value) : value ? text(value) : NONE;

/** @param {number} value */
export const compact = (value) => short.format(value);

/** @param {Amount} value */
export const rate = (value) => (value == null ? NONE : `${(value < 100 ? precise : whole).format(value)}/s`);

/** @param {Amount} share */
export const percent = (share) => (share == null ? NONE : `${Math.round(share * 100)}%`);

/** @param {Amount} amount @param {string} noun */
export const counted = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @param {Amount} amount */
export function bytes(amount) {
  if (typeof amount !== "number") return NONE;
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(amount, 1)) / 10), units.length - 1);
  return `${precise.format(amount / 1024 ** power)} ${units[power]}`;
}

/** @param {Details | undefined} details */
export const byteRate = (details) => (details?.rate == null ? NONE : `${bytes(details.rate)}/s`);

/** @param {Amount} seconds */
export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds > 0 && seconds < 1) return `${whole.format(seconds * 1000)} ms`;
  if (seconds < 60) return `${precise.format(seconds)} s`;
  if (seconds < 3600) return `${precise.format(seconds / 60)} min`;
  return seconds < 172_800
    ? `${precise.format(seconds / 3600)} h`
    : `${precise.format(seconds / 86_400)} days`;
}

/** @param {number} milliseconds */
export const moment = (milliseconds) =>
  new Date(milliseconds).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {number} milliseconds */
export const clock = (milliseconds) =>
  new Date(milliseconds).toLocaleTimeString(undefined, { hourCycle: "h23" });
