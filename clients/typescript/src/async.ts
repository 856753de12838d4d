// Small helpers for signals, timers and ordering.

/** The longest delay that `setTimeout` takes. With more, it fires at once. */
const MAX_DELAY_MS = 2 ** 31 - 1;

export function anySignal(...signals: (AbortSignal | undefined)[]): AbortSignal {
  return AbortSignal.any(signals.filter((signal) => signal !== undefined));
}

/** Calls `action` after `seconds`, if that is given. Returns a function that cancels it. */
export function startTimer(seconds: number | undefined, action: () => void): () => void {
  if (seconds === undefined || seconds * 1000 > MAX_DELAY_MS) return () => {};
  const timer = setTimeout(action, seconds * 1000);
  return () => clearTimeout(timer);
}

export async function sleep(seconds: number, signal?: AbortSignal): Promise<void> {
  let cancel = () => {};
  const elapsed = new Promise<void>((resolve) => {
    cancel = startTimer(seconds, resolve);
  });
  await abortable(elapsed, signal).finally(cancel);
}

/** Stops waiting for `promise` when `signal` aborts. The work itself goes on. */
export function abortable<T>(promise: Promise<T>, signal?: AbortSignal): Promise<T> {
  if (!signal) return promise;
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    promise.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

/** Seconds to wait after so many failures in a row, with jitter. */
export function backoff(failures: number): number {
  return Math.min(2, 0.05 * 2 ** failures) * (0.75 + Math.random() / 4);
}

/** Runs tasks one at a time, in the order given. */
export class SerialQueue {
  #last: Promise<unknown> = Promise.resolve();

  run<T>(task: () => Promise<T>): Promise<T> {
    const result = this.#last.then(task);
    this.#last = result.catch(() => {});
    return result;
  }
}

/** Safari cannot iterate a `ReadableStream` by itself. Leaving the loop cancels the stream. */
export async function* chunksOf<T>(stream: ReadableStream<T>): AsyncGenerator<T, void> {
  const reader = stream.getReader();
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
  } finally {
    reader.cancel().catch(() => {});
  }
}
