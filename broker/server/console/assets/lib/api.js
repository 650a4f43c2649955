// Requests to the management API. URLs are relative, so that a proxy can add a prefix.

import { parse } from "./json.js";
import { chosenVhost, keepToken, logOut, session, token } from "./session.js";

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */
/** @typedef {{query?: Query, body?: unknown, headers?: Record<string, string>}} Options */

const PATIENCE_MS = 120_000;

export class ApiError extends Error {
  /** @param {number} status @param {string} code @param {string} reason */
  constructor(status, code, reason) {
    super(reason);
    this.status = status;
    this.code = code;
  }
}

/** A template tag that escapes each name. @param {TemplateStringsArray} parts @param {string[]} names */
export function path(parts, ...names) {
  // A browser resolves these even when escaped, and the request would reach another object.
  const lost = names.find((name) => /^\.{0,2}$/.test(name));
  if (lost !== undefined) throw new Error(`A browser cannot address the name "${lost}". Use warrenctl.`);
  return String.raw(parts, ...names.map(encodeURIComponent));
}

/** A collection, narrowed to the chosen vhost. @param {string} collection */
export function scoped(collection) {
  const vhost = chosenVhost();
  if (!vhost) return collection;
  const isUnderVhost = collection === "connections" || collection === "channels";
  return isUnderVhost ? path`vhosts/${vhost}/` + collection : collection + path`/${vhost}`;
}

/** @param {string} method @param {string} route @param {Options} options */
export async function send(method, route, { query = {}, body, headers } = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  const sentToken = token();
  const response = await fetch(`api/${route}${search && "?"}${search}`, {
    method,
    // So the browser neither adds a login that it remembers nor asks for one.
    credentials: "omit",
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
    headers: { authorization: `Bearer ${sentToken}`, "content-type": "application/json", ...headers },
    body: body instanceof Blob ? body : JSON.stringify(body),
  }).catch(() => {
    throw new ApiError(0, "unreachable", "The broker does not answer.");
  });
  if (response.ok) return response;
  const { error, reason } = await response.json().catch(() => ({}));
  const isShutOut = response.status === 401 && ["Login failed", "Not management user"].includes(reason);
  if (isShutOut && sentToken && sentToken === token()) logOut("Your session has ended. Log in again.");
  throw new ApiError(response.status, error, reason ?? `The server answered ${response.status}.`);
}

/** @param {string} method @param {string} route @param {Options} [options] @returns {Promise<any>} */
async function call(method, route, options) {
  const text = await (await send(method, route, options)).text();
  return text ? parse(text) : null;
}

/** @param {string} route @param {Query} [query] */
export const get = (route, query) => call("GET", route, { query });

/** @param {string} route @param {unknown} body */
export const put = (route, body) => call("PUT", route, { body });

/** @param {string} route @param {unknown} [body] */
export const post = (route, body) => call("POST", route, { body });

/** @param {string} route @param {Query} [query] */
export const remove = (route, query) => call("DELETE", route, { query });

/** A PUT replaces, so a form that adds checks first. @param {string} route @param {unknown} body */
export async function create(route, body) {
  const isTaken = await get(route, { columns: "name" }).catch((error) => {
    if (error.status !== 404) throw error;
  });
  if (isTaken) throw new Error("That name is taken.");
  await put(route, body);
}

/** A header holds bytes. @param {string} text */
export const asBytes = (text) => String.fromCodePoint(...new TextEncoder().encode(text));

/** @param {string} user @param {string} password */
export async function logIn(user, password) {
  const headers = { authorization: `Basic ${btoa(asBytes(`${user}:${password}`))}` };
  keepToken((await call("POST", "warren/session", { headers })).token);
}

export async function loadSession() {
  /** @type {[User, Vhost[]]} */
  const [user, vhosts] = await Promise.all([
    get("whoami"),
    get("vhosts", { columns: "name", disable_stats: true }),
  ]);
  if (token()) Object.assign(session, { user, vhosts: vhosts.map((vhost) => vhost.name) });
}

/** @param {unknown} error */
export const explain = (error) => (error instanceof Error ? error.message : String(error));
