/** @import {Journal} from "./types.js" */

import { open, readFile } from "node:fs/promises";
import { dirname } from "node:path";

import { Engine } from "./engine.js";

export * from "./index.js";

/** Loads the module that lies beside this package's sources. */
export async function loadEngine() {
  const bytes = await readIfPresent(new URL("../outboard-engine.wasm", import.meta.url));
  if (!bytes) throw new Error("outboard-engine.wasm is missing; build it with `cargo xtask wasm`");
  return Engine.load(bytes);
}

/**
 * A journal in a file, synced after each line.
 * @param {string} path
 * @returns {Journal}
 */
export function fileJournal(path) {
  /** The file's size as last seen, and how much of that is whole lines. */
  let [size, whole] = [0, 0];
  return {
    async load() {
      const bytes = (await readIfPresent(path)) ?? Buffer.alloc(0);
      // A crash can leave half a line, which nobody was told was stored.
      [size, whole] = [bytes.length, bytes.lastIndexOf("\n") + 1];
      if (whole === 0 && !'{"records":'.startsWith(bytes.toString("utf8", 0, 11))) {
        throw new Error(`${path} is not a journal; choose another file`);
      }
      return bytes.toString("utf8", 0, whole).split("\n").slice(0, -1);
    },
    async append(line) {
      const file = await open(path, "a", 0o600);
      try {
        if ((await file.stat()).size !== size) {
          throw new Error(`another process has written to ${path}; restore the session`);
        }
        if (whole < size) await file.truncate(whole);
        await file.appendFile(`${line}\n`);
        await file.datasync();
      } finally {
        await file.close();
      }
      if (whole === 0) await syncFolder(dirname(path));
      size = whole = whole + Buffer.byteLength(line) + 1;
    },
  };
}

/** @param {string | URL} path */
async function readIfPresent(path) {
  try {
    return await readFile(path);
  } catch (error) {
    if (/** @type {NodeJS.ErrnoException} */ (error).code !== "ENOENT") throw error;
  }
}

/**
 * A new file is durable only once its folder is. Windows can't sync a folder.
 * @param {string} path
 */
async function syncFolder(path) {
  if (process.platform === "win32") return;
  const folder = await open(path);
  await folder.sync().finally(() => folder.close());
}
