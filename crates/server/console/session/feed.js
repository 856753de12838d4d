// One session, live: where it stands, and its newest events. Earlier ones load on demand.

import { get } from "../api/client.js";
import { follow } from "../api/live.js";
import { Log } from "./log.js";

/** @import {Page, Session, SessionEvent} from "../api/types.js" */

const PAGE = 200;
/** The least time between two requests for where the session stands. */
const REFRESH_MS = 200;

/** Fires `change`, once a frame at most. */
export class Feed extends EventTarget {
  log = new Log();
  /** @type {{id: string, text: string, isQueued: boolean}[]} Sent from here, and not yet delivered. */
  pending = [];
  #signal;
  #isAnnounced = false;
  /** @type {"no" | "yes" | "again"} */
  #refreshing = "no";
  /** @type {Promise<void> | null} */
  #loading = null;

  /**
   * @param {string} id
   * @param {AbortSignal} signal
   */
  static async open(id, signal) {
    const feed = new Feed(await get(`sessions/${id}`, signal), signal);
    await feed.loadEarlier();
    feed.log.missOutput();
    return feed;
  }

  /**
   * @param {Session} info
   * @param {AbortSignal} signal
   */
  constructor(info, signal) {
    super();
    this.info = info;
    this.path = `sessions/${info.id}`;
    this.sandboxPath = `sandboxes/${info.sandbox.id}`;
    this.#signal = signal;
  }

  get isBusy() {
    return this.info.status === "running" || this.info.status === "waiting";
  }

  /**
   * Fails if the session is deleted.
   * @param {"session" | "extra"} purpose
   * @param {AbortSignal} signal
   */
  follow(purpose, signal) {
    /** @param {Parameters<Log["add"]>[0]} update */
    const onItem = (update) => {
      this.log.add(update);
      if (update.type !== "delta" && update.seq > this.info.last_seq) this.refresh();
      this.announce();
    };
    return follow({
      path: () => `${this.path}/events?after=${this.log.lastSeq}`,
      purpose,
      signal,
      onItem,
      onPoll: (/** @type {Page<SessionEvent>} */ page) => page.data.forEach(onItem),
      onPause: () => this.log.missOutput(),
    });
  }

  loadEarlier(limit = PAGE) {
    const load = async () => {
      const before = this.log.events[0]?.seq ?? this.info.last_seq + 1;
      const page = await get(`${this.path}/events?before=${before}&limit=${limit}`, this.#signal);
      this.log.addEarlier(page.data);
      this.log.isWhole = page.next === null;
      this.announce();
    };
    this.#loading ??= load().finally(() => {
      this.#loading = null;
    });
    return this.#loading;
  }

  /** @param {Session} info Ignored if it is older than what is known. */
  adopt(info) {
    if (info.last_seq < this.info.last_seq) return;
    this.info = info;
    this.announce();
  }

  async refresh() {
    const isFirst = this.#refreshing === "no";
    this.#refreshing = "again";
    while (isFirst && this.#refreshing === "again" && !this.#signal.aborted) {
      this.#refreshing = "yes";
      try {
        this.adopt(await get(this.path, this.#signal));
      } catch {
        // The stream reports an outage, and the list of sessions catches up after it.
      }
      await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    }
    if (isFirst) this.#refreshing = "no";
  }

  announce() {
    if (this.#isAnnounced) return;
    this.#isAnnounced = true;
    requestAnimationFrame(() => {
      this.#isAnnounced = false;
      this.pending = this.pending.filter(({ id }) => !this.log.delivered.has(id));
      this.dispatchEvent(new Event("change"));
    });
  }
}
