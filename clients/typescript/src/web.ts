import { OutboardError, StartError } from "./errors.js";
import type { Platform } from "./platform.js";

/** Browsers and edge runtimes, which have no processes and no files. */
export const platform: Platform = {
  privateServer() {
    throw new StartError(
      "no_binary",
      "only Node.js can start a private server; pass the `url` of an `outboard serve`",
    );
  },
  upload: needsNode,
  download: needsNode,
  uploadInit: {},
  slowInit: () => ({}),
};

async function needsNode(): Promise<never> {
  throw new OutboardError(
    "unsupported",
    "upload() and download() need Node.js; use writeFile() and readFile()",
  );
}
