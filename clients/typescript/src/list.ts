import type { ApiRequest, Http, RequestOptions } from "./http.js";

export interface Page<T> {
  data: T[];
  /** The `after` of the next page, or null if this is the last. */
  next: string | null;
}

export interface ListOptions extends RequestOptions {
  /** Starts after this cursor, which is the `next` of a page. */
  after?: string | undefined;
  /** How many items each request fetches, up to 1000. Iteration still goes through all. */
  limit?: number | undefined;
}

/**
 * A list that fetches its pages as you iterate it.
 *
 * @example
 * for await (const session of outboard.sessions({ status: "waiting" })) console.log(session.id);
 */
export class List<T> implements AsyncIterable<T> {
  readonly #fetchPage: (after: string | undefined) => Promise<Page<T>>;

  /** @internal */
  constructor(fetchPage: (after: string | undefined) => Promise<Page<T>>) {
    this.#fetchPage = fetchPage;
  }

  /** Only the first page, with the cursor of the next. */
  page(): Promise<Page<T>> {
    return this.#fetchPage(undefined);
  }

  /** All items, of all pages. */
  async toArray(): Promise<T[]> {
    const items: T[] = [];
    for await (const item of this) items.push(item);
    return items;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<T, void> {
    let after: string | undefined;
    do {
      const page = await this.#fetchPage(after);
      yield* page.data;
      after = page.next ?? undefined;
    } while (after !== undefined);
  }
}

/** The list at a route. `check` may refuse a page, or take items out of it. */
export function listAt<T, P extends Page<T> = Page<T>>(
  http: Http,
  request: ApiRequest,
  check: (page: P) => Page<T> = (page) => page,
): List<T> {
  return new List(async (after) => {
    const query = after === undefined ? { ...request.query } : { ...request.query, after };
    return check(await http.json<P>({ ...request, query }));
  });
}
