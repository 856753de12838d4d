// Reading a session's events.

import type { WaitingCall } from "./calls.js";
import { EVENT_TYPES } from "./generated/tables.js";
import type { Delta, EventPage, SessionEvent, SessionInfo } from "./generated/types.js";
import type { Http } from "./http.js";
import { type List, listAt } from "./list.js";
import { followStream, HEARTBEAT, type Heartbeat } from "./sse.js";
import { type Query, route } from "./wire.js";

/** A stored event, or a piece of live text that is never stored. */
export type Update = SessionEvent | Delta;

const PAGE_SIZE = 200;

export class EventLog {
  readonly #http: Http;
  readonly #session: string;
  readonly #signal: AbortSignal | undefined;

  constructor(http: Http, session: string, signal?: AbortSignal) {
    this.#http = http;
    this.#session = session;
    this.#signal = signal;
  }

  info(): Promise<SessionInfo> {
    return this.#http.json({ path: route`/v1/sessions/${this.#session}`, signal: this.#signal });
  }

  list(query: Query): List<SessionEvent> {
    return listAt<SessionEvent>(this.#http, this.#request(query), ({ data, next }) => ({
      data: data.filter(isKnown),
      next,
    }));
  }

  /** Each event after `after`, once and in order, across any number of connections. */
  async *follow(after: number): AsyncGenerator<Update | Heartbeat, void> {
    let cursor = after;
    const request = () => this.#request({ after: cursor });
    for await (const update of followStream<Update>(this.#http, request)) {
      if (update === HEARTBEAT || update.type === "delta") {
        yield update;
      } else {
        cursor = update.seq ?? cursor;
        if (isKnown(update)) yield update;
      }
    }
  }

  /** The events of the session's latest turn, up to `info.lastSeq`. */
  async latestTurn(info: SessionInfo): Promise<SessionEvent[]> {
    const events: SessionEvent[] = [];
    let before: string | number | null = info.lastSeq + 1;
    while (before !== null) {
      const page: EventPage = await this.#http.json(this.#request({ before, limit: PAGE_SIZE }));
      const ofTurn = page.data.filter((event) => event.turn === info.turn);
      events.unshift(...ofTurn);
      before = ofTurn.length === page.data.length ? page.next : null;
    }
    return events.filter(isKnown);
  }

  /** The calls that wait for an answer now, with those of subagents. */
  async waiting(): Promise<WaitingCall[]> {
    const info = await this.info();
    return info.status === "idle" ? [] : this.waitingAfter(await this.latestTurn(info));
  }

  /** The calls that these events of one turn leave waiting, with those of subagents. */
  async waitingAfter(events: SessionEvent[]): Promise<WaitingCall[]> {
    const calls = new Map<string, WaitingCall>();
    const children = new Map<string, string>();
    for (const event of events) {
      if (event.type === "turn.ended") return [];
      if (event.type === "tool.waiting") calls.set(event.call, waitingCall(event));
      if (event.type === "tool.approved" || event.type === "tool.finished")
        calls.delete(event.call);
      if (event.type === "subagent.started") children.set(event.call, event.child);
      if (event.type === "subagent.finished") children.delete(event.call);
    }
    const ofChildren = [...children.values()].map((child) => this.of(child).waiting());
    return [...calls.values(), ...(await Promise.all(ofChildren)).flat()];
  }

  /** Whether nothing has answered or cancelled a call since it began to wait. */
  async isWaiting({ call, seq }: WaitingCall): Promise<boolean> {
    for await (const event of this.list({ after: seq, limit: PAGE_SIZE })) {
      if (event.type === "turn.ended") return false;
      const isAnswer = event.type === "tool.approved" || event.type === "tool.finished";
      if (isAnswer && event.call === call) return false;
    }
    return true;
  }

  /** The log of another session, such as a subagent. */
  of(session: string): EventLog {
    return new EventLog(this.#http, session, this.#signal);
  }

  #request(query: Query) {
    return { path: route`/v1/sessions/${this.#session}/events`, query, signal: this.#signal };
  }
}

function isKnown(event: SessionEvent): boolean {
  return EVENT_TYPES.has(event.type);
}

export function waitingCall({ session, call, seq, name, input, on }: WaitingCall): WaitingCall {
  return { session, call, seq, name, input, on };
}
