import { closeSync, existsSync, openSync, readSync } from "node:fs";
import { delimiter, join } from "node:path";
import { StartError } from "../errors.js";
import { environmentVariable } from "../platform.js";
import { folder } from "./folder.cjs";

/** The `outboard` program: OUTBOARD_BINARY, else this package's own, else one on the PATH. */
export function findBinary(): string {
  const platform = platformName();
  const packaged = folder && join(folder, "../../../native", platform, "outboard");
  const found =
    environmentVariable("OUTBOARD_BINARY") ??
    (packaged && existsSync(packaged) ? packaged : findOnPath());
  if (found) return found;
  throw new StartError(
    "no_binary",
    `this copy of outboard-sdk has no \`outboard\` program for ${platform}; set OUTBOARD_URL to ` +
      "a server that runs elsewhere, or OUTBOARD_BINARY to a program built for this machine",
  );
}

/** Such as `linux-x64`. A program that is linked with glibc does not run on Alpine. */
function platformName(): string {
  const musl = `/lib/ld-musl-${process.arch === "arm64" ? "aarch64" : "x86_64"}.so.1`;
  const isMusl = existsSync("/etc/alpine-release") && existsSync(musl);
  return `${process.platform}-${process.arch}${isMusl ? "-musl" : ""}`;
}

/** Scripts are passed over, since this package's own command is one and would find itself. */
function findOnPath(): string | undefined {
  const folders = environmentVariable("PATH")?.split(delimiter).filter(Boolean) ?? [];
  if (process.platform === "win32") return undefined;
  return folders.map((folder) => join(folder, "outboard")).find(isNativeProgram);
}

function isNativeProgram(path: string): boolean {
  let file: number | undefined;
  try {
    file = openSync(path, "r");
    const start = Buffer.alloc(2);
    return readSync(file, start) === 2 && start.toString() !== "#!";
  } catch {
    return false;
  } finally {
    if (file !== undefined) closeSync(file);
  }
}
