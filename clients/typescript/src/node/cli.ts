#!/usr/bin/env node
// The `outboard` command of this package: it runs the native program in its own place.

import { spawn } from "node:child_process";
import { constants } from "node:os";
import { isatty } from "node:tty";
import { findBinary } from "./binary.js";

try {
  run(findBinary(), process.argv.slice(2));
} catch (error) {
  fail(error as Error);
}

function run(binary: string, args: string[]): void {
  const child = spawn(binary, args, { stdio: "inherit" });
  const hasTerminal = [0, 1, 2].some(isatty);
  for (const signal of ["SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP"] as const) {
    // A terminal sends these two to the child itself, and a second Ctrl-C would mean "quit now".
    const isFromKeyboard = hasTerminal && (signal === "SIGINT" || signal === "SIGQUIT");
    process.on(signal, () => isFromKeyboard || child.kill(signal));
  }
  child.on("error", fail);
  child.on("exit", (code, signal) => {
    if (!signal) process.exit(code);
    // Ending by the same signal tells a shell script that it was interrupted.
    process.exitCode = 128 + constants.signals[signal];
    process.removeAllListeners(signal);
    process.kill(process.pid, signal);
  });
}

function fail(error: Error): never {
  console.error(`error: ${error.message}`);
  process.exit(1);
}
