//! Pi Durable, the peer of the benchmarks, and the Node.js that it needs.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::{cached, programs};
use crate::process;

/// The paths of `node`, and of the folder with Pi and our worker in it.
pub(crate) fn install() -> Result<(PathBuf, PathBuf)> {
    let node = match crate::variable("OUTBOARD_BENCH_NODE") {
        Some(given) => PathBuf::from(given),
        None => {
            let advice = "Pi needs Node.js 24; set OUTBOARD_BENCH_NODE to one";
            programs::from_conda("node-24", &["nodejs=24".into()], advice)?.join("bin/node")
        }
    };
    let source = crate::root().join("crates/bench/pi");
    let folder = cached("pi", &fs::read_to_string(source.join("package.json"))?, |folder| {
        fs::copy(source.join("package.json"), folder.join("package.json"))?;
        process::run(super::node::npm("install")?.current_dir(folder))
    })?;
    fs::copy(source.join("worker.mjs"), folder.join("worker.mjs"))?;
    Ok((node, folder))
}
