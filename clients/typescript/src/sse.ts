import { createParser } from "eventsource-parser";
import { anySignal, backoff, chunksOf, sleep, startTimer } from "./async.js";
import { UnreachableError } from "./errors.js";
import { type ApiRequest, type Http, unexpectedAnswer } from "./http.js";
import { decodeJson } from "./wire.js";

/** Comes when a stream opens, and whenever the server shows that a quiet one is alive. */
export const HEARTBEAT = Symbol("heartbeat");
export type Heartbeat = typeof HEARTBEAT;

const MEDIA_TYPE = "text/event-stream";
/** The server sends a comment far more often than this. */
const SILENCE_SECONDS = 60;

/** The items of one connection. It ends alike whether the connection is closed or breaks. */
export async function* readStream<T>(
  http: Http,
  request: ApiRequest,
): AsyncGenerator<T | Heartbeat, void> {
  const connection = new AbortController();
  const signal = anySignal(request.signal, http.closed);
  const body = await http.send(
    {
      ...request,
      init: { headers: { accept: MEDIA_TYPE } },
      signal: anySignal(signal, connection.signal),
    },
    async (response) => {
      const isStream = response.headers.get("content-type")?.startsWith(MEDIA_TYPE);
      if (!isStream || !response.body) throw unexpectedAnswer(response);
      return response.body;
    },
  );

  const items: (T | Heartbeat)[] = [HEARTBEAT];
  const parser = createParser({
    onEvent: ({ data }) => items.push(decodeJson<T>(data)),
    onComment: () => items.push(HEARTBEAT),
  });
  const chunks = chunksOf(body.pipeThrough(new TextDecoderStream()));
  try {
    for (;;) {
      for (const item of items.splice(0)) {
        signal.throwIfAborted();
        yield item;
      }
      const cancelTimer = startTimer(SILENCE_SECONDS, () => connection.abort());
      const chunk = await chunks.next().catch(() => undefined);
      cancelTimer();
      signal.throwIfAborted();
      if (!chunk || chunk.done) return;
      parser.feed(chunk.value);
    }
  } finally {
    connection.abort();
  }
}

/** A stream without end. `request` is called for each connection, to say where to go on. */
export async function* followStream<T>(
  http: Http,
  request: () => ApiRequest,
): AsyncGenerator<T | Heartbeat, never> {
  for (let failures = 0; ; failures++) {
    const next = request();
    for await (const item of readStream<T>(http, next)) {
      if (item !== HEARTBEAT) failures = 0;
      yield item;
    }
    await sleep(backoff(failures), anySignal(next.signal, http.closed));
  }
}

/** For a stream that cannot be picked up again. */
export function brokenStream(what: string): UnreachableError {
  return new UnreachableError(`the connection to Outboard broke during ${what}; check what it did`);
}
