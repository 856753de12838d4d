// Copying files and folders between this machine and a sandbox, in constant memory.

import { createWriteStream, openAsBlob } from "node:fs";
import { mkdir, readdir, rename, rm, stat } from "node:fs/promises";
import { basename, dirname, join, posix, resolve } from "node:path";
import { pipeline } from "node:stream/promises";
import { chunksOf } from "../async.js";
import { InvalidRequestError } from "../errors.js";
import type { Sandbox, Transfer } from "../sandbox.js";
import { randomId } from "../wire.js";

const CONCURRENT_FILES = 8;
/** So many paths keep a command line well below the kernel's limit. */
const PATHS_PER_COMMAND = 25;

interface FileCopy {
  from: string;
  to: string;
  isExecutable: boolean;
}

/** What a copy has to do, found by walking its source. */
class Plan {
  readonly files: FileCopy[] = [];
  readonly emptyFolders: string[] = [];
  readonly skipped: string[] = [];

  async copyFiles(copy: (file: FileCopy) => Promise<unknown>): Promise<Transfer> {
    const pending = [...this.files];
    const workers = Array.from({ length: CONCURRENT_FILES }, async () => {
      try {
        for (let file = pending.pop(); file; file = pending.pop()) await copy(file);
      } finally {
        // After a failure, the other workers start no further file.
        pending.length = 0;
      }
    });
    await Promise.allSettled(workers);
    await Promise.all(workers);
    return { files: this.files.length, skipped: this.skipped };
  }
}

export async function upload(
  sandbox: Sandbox,
  source: string,
  target: string,
  signal?: AbortSignal,
): Promise<Transfer> {
  const plan = new Plan();
  async function walk(from: string, to: string): Promise<void> {
    signal?.throwIfAborted();
    const found = await stat(from);
    if (!found.isDirectory()) {
      plan.files.push({ from, to, isExecutable: isExecutable(found.mode) });
      return;
    }
    const entries = await readdir(from, { withFileTypes: true });
    const copied = entries.filter((entry) => entry.isFile() || entry.isDirectory());
    if (copied.length === 0) plan.emptyFolders.push(to);
    for (const entry of entries) {
      const path = join(from, entry.name);
      if (entry.isFile() || entry.isDirectory()) await walk(path, posix.join(to, entry.name));
      else plan.skipped.push(path);
    }
  }
  async function runOn(paths: string[], ...command: string[]): Promise<void> {
    for (let start = 0; start < paths.length; start += PATHS_PER_COMMAND) {
      const some = paths.slice(start, start + PATHS_PER_COMMAND);
      await sandbox.exec([...command, ...some], { signal, check: true });
    }
  }

  await walk(source, target);
  const transfer = await plan.copyFiles(async ({ from, to }) =>
    sandbox.writeFile(to, await openAsBlob(from), { signal }),
  );
  const programs = plan.files.filter((file) => file.isExecutable).map((file) => file.to);
  await runOn(plan.emptyFolders, "mkdir", "-p", "--");
  await runOn(programs, "chmod", "--", "+x");
  return transfer;
}

/** Links are left out, since one from a sandbox could point at any file of this machine. */
export async function download(
  sandbox: Sandbox,
  source: string,
  target: string,
  signal?: AbortSignal,
): Promise<Transfer> {
  const plan = new Plan();
  async function walk(folder: string, local: string): Promise<void> {
    const entries = await sandbox.listDir(folder, { signal }).toArray();
    await mkdir(local, { recursive: true });
    for (const { name, kind, mode } of entries) {
      const [from, to] = [posix.join(folder, name), join(local, name)];
      if (name !== basename(to)) plan.skipped.push(from);
      else if (kind === "directory") await walk(from, to);
      else if (kind === "file") plan.files.push({ from, to, isExecutable: isExecutable(mode) });
      else plan.skipped.push(from);
    }
  }

  if (await isFolder(sandbox, source, signal)) {
    await walk(source, resolve(target));
  } else {
    await mkdir(dirname(target), { recursive: true });
    plan.files.push({ from: source, to: target, isExecutable: false });
  }
  return plan.copyFiles((file) => downloadFile(sandbox, file, signal));
}

async function isFolder(sandbox: Sandbox, path: string, signal?: AbortSignal): Promise<boolean> {
  try {
    await sandbox.listDir(path, { limit: 1, signal }).page();
    return true;
  } catch (error) {
    if (error instanceof InvalidRequestError) return false;
    throw error;
  }
}

/** The file appears whole or not at all. */
async function downloadFile(sandbox: Sandbox, file: FileCopy, signal?: AbortSignal) {
  const partial = join(dirname(file.to), `.outboard-${randomId()}`);
  const chunks = chunksOf(await sandbox.openFile(file.from, { signal }));
  try {
    await pipeline(chunks, createWriteStream(partial, { mode: file.isExecutable ? 0o777 : 0o666 }));
    await rename(partial, file.to);
  } finally {
    await rm(partial, { force: true });
  }
}

function isExecutable(mode: number): boolean {
  return (mode & 0o100) !== 0;
}
