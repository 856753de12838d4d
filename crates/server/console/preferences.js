// What the browser remembers. Where storage is blocked, it lasts until the page closes.

/** @typedef {"token" | "theme"} Name */

/** @type {Map<Name, string | null>} */
const unsaved = new Map();

/** @param {Name} name */
export function recall(name) {
  try {
    return unsaved.get(name) ?? localStorage.getItem(`outboard.${name}`);
  } catch {
    return null;
  }
}

/**
 * @param {Name} name
 * @param {string | null} value Null forgets it.
 */
export function remember(name, value) {
  try {
    if (value === null) localStorage.removeItem(`outboard.${name}`);
    else localStorage.setItem(`outboard.${name}`, value);
  } catch {
    unsaved.set(name, value);
  }
}
