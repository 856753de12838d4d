// Images from the API. They need the token, so they are fetched and then shown from memory.

import { inertBlob, request } from "../api/client.js";
import { h } from "../dom.js";
import { describe } from "./notices.js";

/** @import {Attachment} from "../api/types.js" */
/** @import {Feed} from "../session/feed.js" */

/**
 * @param {Attachment[]} images
 * @param {Feed} feed
 * @param {AbortSignal} signal
 */
export function attachments(images, feed, signal) {
  const shown = images.map(({ id, media_type, width, height }) => {
    return picture(`${feed.path}/attachments/${id}`, media_type, signal, { width, height });
  });
  const notes = images.map(({ note }, index) => {
    return note && h("p", "muted", `Image ${index + 1}: ${note}`);
  });
  return shown.length > 0 && h("div", {}, h("div", "pictures", shown), notes);
}

/**
 * @param {string} path
 * @param {string} mediaType
 * @param {AbortSignal} signal
 * @param {{width: number, height: number}} [size] Holds its place until it comes.
 */
export function picture(path, mediaType, signal, size) {
  const image = h("img", { ...size, "aria-label": "An image" });
  const link = h("a", { class: "picture", target: "_blank", title: "Open at full size" }, image);
  const fail = (/** @type {string} */ why) => link.replaceWith(h("p", "muted", why));
  image.onerror = () => fail("This is not an image that can be shown.");
  request(path, { signal })
    .then((response) => inertBlob(response, mediaType))
    .then((blob) => {
      if (signal.aborted) return;
      const url = URL.createObjectURL(blob);
      image.src = link.href = url;
      signal.addEventListener("abort", () => URL.revokeObjectURL(url));
    })
    .catch((error) => fail(`The image did not load. ${describe(error)}`));
  return link;
}
