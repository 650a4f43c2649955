// The part of the URL after `#`: a page, and after `?` its filter, order and tab.

/** @param {string[]} names */
export const href = (...names) => `#/${names.map(encodeURIComponent).join("/")}`;

function split() {
  const [, route, search] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { route, parameters: new URLSearchParams(search) };
}

/** `null` if they are not escaped properly. */
export function segments() {
  try {
    return split().route.split("/").filter(Boolean).map(decodeURIComponent);
  } catch {
    return null;
  }
}

/** @param {string} name */
export const parameter = (name) => split().parameters.get(name) ?? "";

/** The present address with these parameters changed. @param {Record<string, string | number>} changes */
export function hrefWith(changes) {
  const { route, parameters } = split();
  for (const [name, value] of Object.entries(changes)) {
    if (value === "") parameters.delete(name);
    else parameters.set(name, String(value));
  }
  return `#/${route}${parameters.size ? "?" : ""}${parameters}`;
}

/** Adds no entry to the history. @param {Record<string, string | number>} changes */
export const setParameters = (changes) => history.replaceState(null, "", hrefWith(changes));

/** @param {string[]} names */
export function go(...names) {
  location.hash = href(...names);
}
