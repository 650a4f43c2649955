// The points of a page's charts: the broker's samples, or where it has none, what each refresh saw.

/** @typedef {{time: number, value: number}} Point */

const MAX_POINTS = 2000;

export class History {
  /** @type {Map<string, Point[]>} */
  #series = new Map();

  /** @param {number} seconds How far back it goes. */
  constructor(seconds) {
    this.seconds = seconds;
  }

  /** @param {string} name */
  points(name) {
    return this.#series.get(name) ?? [];
  }

  /** @param {string} name @param {number | undefined} value @param {Details | undefined} details */
  addLevel(name, value, details) {
    this.#add(name, sampled(details), value);
  }

  /** @param {string} name @param {Details | undefined} details Its samples are running totals. */
  addRate(name, details) {
    const totals = sampled(details);
    const rates = totals.slice(1).map(({ time, value }, index) => {
      const before = totals[index];
      return { time, value: Math.max(0, ((value - before.value) * 1000) / (time - before.time || 1)) };
    });
    this.#add(name, rates, details?.rate);
  }

  /** @param {string} name @param {Point[]} samples @param {number | undefined} present */
  #add(name, samples, present) {
    const fresh = samples.length || present == null ? samples : [{ time: Date.now(), value: present }];
    if (!fresh.length) return;
    const oldest = fresh[fresh.length - 1].time - this.seconds * 1000;
    const points = [...this.points(name).filter((point) => point.time < fresh[0].time), ...fresh];
    this.#series.set(name, points.filter((point) => point.time >= oldest).slice(-MAX_POINTS));
  }
}

/** Oldest first. @param {Details | undefined} details */
function sampled(details) {
  return (details?.samples ?? [])
    .map(({ sample, timestamp }) => ({ time: timestamp, value: sample }))
    .reverse();
}

/** The query that asks for samples. @param {number} age @param {number} step Both in seconds. */
export function sampling(age, step) {
  return { lengths_age: age, lengths_incr: step, msg_rates_age: age, msg_rates_incr: step };
}
