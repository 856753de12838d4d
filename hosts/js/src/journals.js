/** @import {Journal} from "./types.js" */

/**
 * A journal in an array, which it appends to.
 * @param {string[]} [lines]
 * @returns {Journal}
 */
export function memoryJournal(lines = []) {
  return { load: async () => [...lines], append: async (line) => void lines.push(line) };
}

/**
 * A journal in the browser's IndexedDB, as a database of this name.
 * @param {string} name
 * @returns {Journal}
 */
export function indexedDbJournal(name) {
  /** Lines are keyed by position, so a second tab's append fails instead of mixing two histories. */
  let length = 0;

  /**
   * @template T
   * @param {IDBTransactionMode} mode
   * @param {(lines: IDBObjectStore) => IDBRequest<T>} act
   * @returns {Promise<T>}
   */
  async function transact(mode, act) {
    /** @type {IDBDatabase} */
    const database = await new Promise((resolve, reject) => {
      const opening = indexedDB.open(name);
      opening.onupgradeneeded = () => opening.result.createObjectStore("lines");
      opening.onsuccess = () => resolve(opening.result);
      opening.onerror = () => reject(opening.error);
    });
    try {
      return await new Promise((resolve, reject) => {
        const transaction = database.transaction("lines", mode, { durability: "strict" });
        const request = act(transaction.objectStore("lines"));
        transaction.oncomplete = () => resolve(request.result);
        transaction.onabort = () => {
          const cause = transaction.error;
          const isTaken = cause?.name === "ConstraintError";
          const problem = `another page has written to the journal ${name}; restore the session`;
          reject(isTaken ? new Error(problem, { cause }) : cause);
        };
      });
    } finally {
      database.close();
    }
  }

  return {
    async load() {
      const lines = await transact("readonly", (store) => store.getAll());
      length = lines.length;
      return lines;
    },
    async append(line) {
      await transact("readwrite", (store) => store.add(line, length));
      length += 1;
    },
  };
}
