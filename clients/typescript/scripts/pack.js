// Packs what `npm run build` made, with a binary for this platform, and prints the tarball's path.
//
//   node scripts/pack.js FOLDER [--binary PATH] [--notices PATH] [--gzip-level N]

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createWriteStream } from "node:fs";
import { chmod, cp, mkdir, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { pipeline } from "node:stream/promises";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { createGzip } from "node:zlib";

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    binary: { type: "string" },
    notices: { type: "string" },
    // `npm pack` always takes 9, which is too slow for tests with a debug build.
    "gzip-level": { type: "string", default: "9" },
  },
});
const root = fileURLToPath(new URL("..", import.meta.url));
const folder = resolve(positionals[0] ?? ".");
const manifest = JSON.parse(await readFile(join(root, "package.json"), "utf8"));
const tarball = join(folder, `${manifest.name}-${manifest.version}.tgz`);

const stage = await mkdtemp(join(tmpdir(), "outboard-sdk-"));
try {
  await assemble(join(stage, "package"));
  await mkdir(folder, { recursive: true });
  const owner = process.platform === "linux" ? ["--sort=name", "--owner=0", "--group=0"] : [];
  const tar = spawn("tar", [...owner, "-cf", "-", "-C", stage, "package"], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  const gzip = createGzip({ level: Number(values["gzip-level"]), chunkSize: 1 << 20 });
  const written = pipeline(tar.stdout, gzip, createWriteStream(tarball));
  const [[status]] = await Promise.all([once(tar, "exit"), written]);
  if (status !== 0) throw new Error(`tar ended with ${status}`);
  console.log(tarball);
} finally {
  await rm(stage, { recursive: true });
}

/** @param {string} target */
async function assemble(target) {
  for (const name of ["dist", "examples", "LICENSE", "README.md"]) {
    await cp(join(root, name), join(target, name), { recursive: true });
  }
  await chmod(join(target, manifest.bin.outboard), 0o755);
  const published = {
    ...manifest,
    imports: undefined,
    scripts: undefined,
    devDependencies: undefined,
  };
  await writeFile(join(target, "package.json"), `${JSON.stringify(published, null, 2)}\n`);
  if (values.notices) await cp(values.notices, join(target, "LICENSE-THIRD-PARTY"));
  if (values.binary) {
    const binary = join(target, "native", `${process.platform}-${process.arch}`, "outboard");
    await cp(values.binary, binary, { dereference: true });
    await chmod(binary, 0o755);
  }
}
