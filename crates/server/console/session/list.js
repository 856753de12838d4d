// The sessions that are nobody's subagent, kept current.

import { follow } from "../api/live.js";
import { within } from "../dom.js";

/** @import {Page, Session} from "../api/types.js" */

const STEP = 100;
const MOST = 1000;

/** Fires `change`. */
export class SessionList extends EventTarget {
  /** @type {Session[] | null} */
  sessions = null;
  hasMore = false;
  lastTurn = "";
  /** @type {unknown} */
  error = null;
  #limit = 0;
  #signal;
  #following;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    super();
    this.#signal = signal;
    this.#following = within(signal);
    this.showMore();
  }

  get canShowMore() {
    return this.hasMore && this.#limit < MOST;
  }

  showMore() {
    this.#limit = Math.min(MOST, this.#limit + STEP);
    this.#follow();
  }

  /** @param {string} reason Why their last turn ended; empty for all sessions. */
  keepOnly(reason) {
    this.lastTurn = reason;
    this.#follow();
  }

  #follow() {
    const condition = this.lastTurn && `&last_turn=${this.lastTurn}`;
    this.#following.abort();
    this.#following = within(this.#signal);
    follow({
      path: () => `sessions?roots_only=true&limit=${this.#limit}${condition}`,
      purpose: "list",
      signal: this.#following.signal,
      onItem: (/** @type {Page<Session>} */ page) => {
        this.#set({ sessions: page.data, hasMore: page.next !== null, error: null });
      },
    }).catch((error) => this.#set({ error }));
  }

  /** @param {Partial<SessionList>} fields */
  #set(fields) {
    Object.assign(this, fields);
    this.dispatchEvent(new Event("change"));
  }
}
