// Compiles the tests into build/, since Node.js 20 reads neither types nor `await using`, and runs
// them against dist/. An argument picks the files whose names start with it.

import { spawnSync } from "node:child_process";
import { readdirSync, rmSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));
const names = readdirSync("tests").filter(
  (name) => name.endsWith(".test.ts") && name.startsWith(process.argv[2] ?? ""),
);

rmSync("build", { recursive: true, force: true });
buildSync({
  entryPoints: names.map((name) => `tests/${name}`),
  outdir: "build",
  bundle: true,
  packages: "external",
  platform: "node",
  format: "esm",
  target: "node20",
  sourcemap: "inline",
});

const flags = ["--enable-source-maps", "--test", "--test-reporter=spec", "--test-concurrency=2"];
const files = names.map((name) => `build/${name.replace(/ts$/, "js")}`);
const { status } = spawnSync(process.execPath, [...flags, "--test-timeout=300000", ...files], {
  stdio: "inherit",
});
process.exitCode = status ?? 1;
