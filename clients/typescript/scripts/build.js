// Compiles src/ twice, for `import` and for `require`, into dist/.

import { spawnSync } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const dist = join(root, "dist");

/** Bundlers for edge runtimes may also set the `node` condition, so theirs come first. */
const PLATFORMS = {
  workerd: "./web.js",
  "edge-light": "./web.js",
  worker: "./web.js",
  browser: "./web.js",
  node: "./node/platform.js",
  default: "./web.js",
};

const BUILDS = [
  { folder: "esm", type: "module", flags: [] },
  {
    folder: "cjs",
    type: "commonjs",
    flags: ["--module", "commonjs", "--moduleResolution", "node10", "--noCheck"],
  },
];

rmSync(dist, { recursive: true, force: true });
for (const { folder, type, flags } of BUILDS) {
  const tsc = ["node_modules/typescript/bin/tsc", "--project", "tsconfig.build.json", ...flags];
  const outDir = join(dist, folder);
  const { status } = spawnSync(process.execPath, [...tsc, "--outDir", outDir], {
    cwd: root,
    stdio: "inherit",
  });
  if (status !== 0) process.exit(1);
  const scope = { type, sideEffects: false, imports: { "#platform": PLATFORMS } };
  writeFileSync(join(outDir, "package.json"), `${JSON.stringify(scope, null, 2)}\n`);
}
