// Follows a route for as long as it is wanted, through outages.
//
// A browser opens six connections to an origin, for all its tabs together, and further requests
// wait. So streams share four slots, a hidden tab gives up its own, and without one a route is polled.

import { within } from "../dom.js";
import { ApiError, get, request } from "./client.js";
import { sseParser } from "./sse.js";

const SLOTS = { list: [0], session: [1, 2], extra: [3] };
const POLL_MS = 1000;
const LONGEST_RETRY_MS = 4000;
/** The server sends a comment far more often than this. */
const SILENCE_MS = 60_000;

/** Fires `change` when the server stops or starts answering. */
export const connection = Object.assign(new EventTarget(), { isBroken: false });

/**
 * @typedef {object} Following
 * @property {() => string} path Asked anew for each request, so that it can say where to go on.
 * @property {keyof typeof SLOTS} purpose
 * @property {AbortSignal} signal
 * @property {(item: any) => void} onItem Takes each item of a stream.
 * @property {(answer: any) => void} [onPoll] Takes each polled answer, if those differ from items.
 * @property {() => void} [onPause] Hears that a stream has ended, so that something may be missed.
 */

/**
 * Ends when `signal` aborts, and fails when the server refuses the request.
 * @param {Following} following
 */
export async function follow(following) {
  const { path, purpose, signal, onItem, onPoll = onItem, onPause } = following;
  let failures = 0;
  const answered = () => {
    failures = 0;
    report(false);
  };
  while (!signal.aborted) {
    let wait = 250;
    try {
      if (document.hidden) {
        wait = 3_600_000;
      } else if (!(await withSlot(SLOTS[purpose], () => stream(following, answered)))) {
        onPoll(await get(path(), signal));
        answered();
        wait = POLL_MS;
      }
    } catch (error) {
      if (signal.aborted) return;
      const status = error instanceof ApiError ? error.status : 0;
      if (status >= 400 && status < 500 && status !== 429) throw error;
      if (!document.hidden && purpose !== "extra") report(true);
      wait = Math.min(LONGEST_RETRY_MS, 250 * 2 ** failures++);
    }
    onPause?.();
    await pause(wait, signal);
  }
}

/**
 * @param {Following} following
 * @param {() => void} answered
 */
async function stream({ path, signal, onItem }, answered) {
  const attempt = within(signal);
  const end = () => attempt.abort();
  let watchdog = setTimeout(end, SILENCE_MS);
  document.addEventListener("visibilitychange", end, { signal: attempt.signal });
  try {
    const headers = { accept: "text/event-stream" };
    const { body } = await request(path(), { headers, signal: attempt.signal });
    answered();
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    const parse = sseParser();
    for (let part = await reader?.read(); part?.value; part = await reader?.read()) {
      clearTimeout(watchdog);
      watchdog = setTimeout(end, SILENCE_MS);
      for (const item of parse(part.value)) onItem(item);
    }
  } finally {
    clearTimeout(watchdog);
    end();
  }
}

/** Stands in for the Web Locks API, which a page on plain HTTP has only on loopback. */
const takenHere = new Set();

/**
 * Does `work` in one of these slots, and says whether one was free.
 * @param {number[]} slots
 * @param {() => Promise<void>} work
 */
async function withSlot(slots, work) {
  for (const slot of slots) {
    if (takenHere.has(slot)) continue;
    takenHere.add(slot);
    /** @param {unknown} isFree */
    const use = async (isFree) => Boolean(isFree) && work().then(() => true);
    const attempt = navigator.locks?.request(`stream ${slot}`, { ifAvailable: true }, use);
    if (await (attempt ?? use(true)).finally(() => takenHere.delete(slot))) return true;
  }
  return false;
}

/**
 * Waits, but not past a change in the tab's visibility.
 * @param {number} milliseconds
 * @param {AbortSignal} parent
 */
function pause(milliseconds, parent) {
  const waiting = within(parent);
  const { signal } = waiting;
  const timer = setTimeout(() => waiting.abort(), milliseconds);
  document.addEventListener("visibilitychange", () => waiting.abort(), { signal });
  return new Promise((resolve) => {
    if (signal.aborted) resolve(null);
    signal.addEventListener("abort", resolve);
  }).finally(() => clearTimeout(timer));
}

/** @param {boolean} isBroken */
function report(isBroken) {
  if (connection.isBroken === isBroken) return;
  connection.isBroken = isBroken;
  connection.dispatchEvent(new Event("change"));
}
