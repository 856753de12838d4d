// Requests to the public API, and the token that they carry.

import { recall, remember } from "../preferences.js";

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer.
   * @param {string} message
   * @param {number} [retrySeconds] Set if the server had no room, and so did nothing.
   */
  constructor(status, message, retrySeconds = 0) {
    super(message);
    this.status = status;
    this.retrySeconds = retrySeconds;
  }
}

/** Fires `change` on signing in or out. */
export const account = Object.assign(new EventTarget(), {
  token: recall("token"),
  wasRefused: false,
});

let clockSkew = 0;

/** The time on the server's clock, which events are stamped by. */
export function serverNow() {
  return Date.now() + clockSkew;
}

/** @param {string} token */
export async function signIn(token) {
  const wrong = new ApiError(401, "That is not this server's token.");
  if (!/^[ -~]+$/.test(token)) throw wrong;
  await request("agents?limit=1", { token }).catch((error) => {
    throw error.status === 401 ? wrong : error;
  });
  setToken(token);
}

/** @param {string} code From a sign-in link. It works once. */
export async function redeem(code) {
  const options = { method: "POST", token: encodeURIComponent(code) || "none" };
  setToken((await (await request("../console/sign-in", options)).json()).token);
}

/**
 * @param {string | null} token
 * @param {boolean} [wasRefused]
 */
export function setToken(token, wasRefused = false) {
  Object.assign(account, { token, wasRefused });
  remember("token", token);
  account.dispatchEvent(new Event("change"));
}

/**
 * @typedef {object} Options
 * @property {string} [method]
 * @property {unknown} [body]
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 * @property {string} [token] To try, in place of the account's.
 */

const MAX_ATTEMPTS = 8;

/**
 * A request for which the server has no room is sent again when the server says.
 * @param {string} path After `/v1/`.
 * @param {Options} [options]
 */
export async function request(path, options = {}) {
  for (let attempt = 1; ; attempt++) {
    try {
      return await requestOnce(path, options);
    } catch (error) {
      const seconds = error instanceof ApiError ? error.retrySeconds : 0;
      if (!seconds || attempt === MAX_ATTEMPTS) throw error;
      await new Promise((resolve) => setTimeout(resolve, seconds * 1000 * (1 + Math.random())));
    }
  }
}

/**
 * @param {string} path
 * @param {Options} options
 */
async function requestOnce(path, { method, body, headers, signal, token }) {
  const used = token ?? account.token;
  const response = await fetch(`v1/${path}`, {
    method,
    signal,
    cache: "no-store",
    headers: { ...headers, authorization: `Bearer ${used}` },
    body: body === undefined ? undefined : JSON.stringify(body),
  }).catch((error) => {
    if (signal?.aborted) throw error;
    throw new ApiError(0, "The server did not answer. Check that it is running, and try again.");
  });
  // The header is only good to a second, so a small difference counts as none.
  const skew = Date.parse(response.headers.get("date") ?? "") + 500 - Date.now();
  clockSkew = Math.abs(skew) > 3000 ? skew : 0;
  if (response.ok) return response;

  if (response.status === 401 && !token && used && used === account.token) setToken(null, true);
  const answer = await response.json().catch(() => null);
  const message = answer?.error?.message ?? `The server answered ${response.status}. Try again.`;
  const hadNoRoom = ["overloaded", "too_many_streams"].includes(answer?.error?.code);
  const retrySeconds = hadNoRoom ? Number(response.headers.get("retry-after")) || 1 : 0;
  throw new ApiError(response.status, message, retrySeconds);
}

/**
 * @param {string} path
 * @param {AbortSignal} [signal]
 */
export async function get(path, signal) {
  return (await request(path, { signal })).json();
}

/** Later than this, the same request is more likely a new wish than another try. */
const RETRY_MS = 60_000;
/** @type {{identity: string, key: string, at: number} | null} The last POST, if its outcome is unknown. */
let unanswered = null;

/**
 * Trying again after a failure reuses the idempotency key, so that nothing is done twice.
 * @param {string} path
 * @param {unknown} [body]
 */
export async function post(path, body = {}) {
  const identity = JSON.stringify([path, body]);
  const retried = unanswered?.identity === identity && Date.now() - unanswered.at < RETRY_MS;
  const key = (retried && unanswered?.key) || crypto.getRandomValues(new Uint32Array(4)).join("-");
  unanswered = null;
  try {
    const headers = { "idempotency-key": key };
    return await (await request(path, { method: "POST", body, headers })).json();
  } catch (error) {
    const isRefusal = error instanceof ApiError && error.status >= 400 && error.status < 500;
    if (!isRefusal) unanswered = { identity, key, at: Date.now() };
    throw error;
  }
}

/**
 * An answer's bytes, under a type that no browser runs. A `blob:` URL has this page's origin.
 * @param {Response} response
 * @param {string} [imageType] Kept only if it names a raster image.
 */
export async function inertBlob(response, imageType = "") {
  const isRaster = /^image\/(png|jpeg|gif|webp)$/.test(imageType);
  const type = isRaster ? imageType : "application/octet-stream";
  return new Blob([await response.blob()], { type });
}
