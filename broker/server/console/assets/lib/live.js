// Keeps the page on the screen current.

const INTERVAL_MS = 5000;
/** A slow answer lengthens the pause, so that a tab takes at most a fifth of the time of a busy node. */
const PAUSE_PER_WORK = 4;

export const live = {
  /** @type {Page | null} */
  page: null,
  /** @type {unknown} */
  data: undefined,
  /** @type {unknown} */
  error: null,
  isPaused: false,
};

let latest = 0;
let timer = 0;

export const redraw = () => void dispatchEvent(new Event("redraw"));

/** @param {Page | null} page */
export function show(page) {
  Object.assign(live, { page, data: undefined, error: null });
  redraw();
  return refresh();
}

export async function refresh() {
  clearTimeout(timer);
  const [turn, page, start] = [++latest, live.page, performance.now()];
  if (!page) return;
  let outcome;
  try {
    outcome = { data: await page.load(), error: null };
  } catch (error) {
    outcome = { error };
  }
  if (turn !== latest) return;
  Object.assign(live, outcome);
  timer = setTimeout(poll, Math.max(INTERVAL_MS, PAUSE_PER_WORK * (performance.now() - start)));
  redraw();
}

function poll() {
  if (!document.hidden && !live.isPaused) refresh();
}

export function togglePause() {
  live.isPaused = !live.isPaused;
  redraw();
  poll();
}

document.addEventListener("visibilitychange", poll);
