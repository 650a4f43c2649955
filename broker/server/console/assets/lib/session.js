// Who is logged in. The tab keeps a signed token, never the password, and no cookie is used.

const TOKEN = "warren.token";
const VHOST = "warren.vhost";

export const session = {
  /** @type {{name: string, tags: string[]} | null} */
  user: null,
  /** The vhosts that the user can see. @type {string[]} */
  vhosts: [],
  /** Why the last session ended, if the user did not end it. */
  farewell: "",
};

export const token = () => sessionStorage.getItem(TOKEN);

/** @param {string} value */
export const keepToken = (value) => sessionStorage.setItem(TOKEN, value);

export function logOut(farewell = "") {
  sessionStorage.removeItem(TOKEN);
  sessionStorage.removeItem(VHOST);
  Object.assign(session, { user: null, vhosts: [], farewell });
  dispatchEvent(new Event("logout"));
}

/** The broker decides; this only hides what it would refuse. @param {Role} role */
export function may(role) {
  const tags = session.user?.tags ?? [];
  return role === "management" || tags.includes(role) || tags.includes("administrator");
}

/** The vhost that lists are narrowed to, or "" for all. */
export function chosenVhost() {
  const name = sessionStorage.getItem(VHOST) ?? "";
  return session.vhosts.includes(name) ? name : "";
}

/** @param {string} name */
export const chooseVhost = (name) => sessionStorage.setItem(VHOST, name);
