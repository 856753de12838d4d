//! Internal to Outboard: runs fx's WebAssembly module in an interpreter.
