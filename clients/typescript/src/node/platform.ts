import type { Platform } from "../platform.js";
import { PrivateServer } from "./private-server.js";
import { download, upload } from "./transfer.js";

export const platform: Platform = {
  privateServer: (options) => new PrivateServer(options),
  upload,
  download,
  // Otherwise `fetch` keeps all of the body in memory, in case it has to follow a redirect.
  uploadInit: { redirect: "error", window: null },
};
