//! The licences of all that is compiled into the binary and its guest.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process::{self, cargo};

const PREFACE: &str = "\
Outboard contains the crates below. Each text follows the names of those that come with it.

It also contains Rust's standard library (MIT OR Apache-2.0) and SQLite (public domain).

The guest, the program that Outboard puts in each sandbox, is linked statically with the C library
of its build. On Linux that is the GNU C Library (LGPL-2.1-or-later), whose source and licence are
at https://www.gnu.org/software/libc/. To link another, build Outboard from its source.
";

/// For crates that name their licence but come without its text, in order of preference.
const STANDARD_TEXTS: [(&str, &str); 2] = [
    ("Apache-2.0", "These are used under the Apache License 2.0, which is in the file LICENSE."),
    (
        "MIT",
        "These are used under the MIT License, whose terms are in this file. The copyright is their authors'.",
    ),
];

const NOTICE_NAMES: [&str; 6] =
    ["licence", "license", "unlicense", "copying", "copyright", "notice"];

pub(super) fn text(target: &str) -> Result<String> {
    let mut tree = cargo();
    tree.args(["tree", "--locked", "--all-features", "--edges=normal,no-proc-macro"]);
    tree.args(["-p", "outboard-cli", "-p", "outboard-guest", "--prefix=none", "--target", target]);
    let tree = process::output(&mut tree)?;
    let linked: BTreeSet<_> = tree.lines().map(|line| line.split(" (").next()).collect();

    let mut metadata = cargo();
    metadata.args(["metadata", "--locked", "--all-features", "--format-version=1"]);
    let metadata = process::output(metadata.args(["--filter-platform", target]))?;
    let metadata: Value = serde_json::from_str(&metadata)?;

    let mut users_by_text: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for package in metadata["packages"].as_array().context("Cargo listed no packages")? {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        let name = format!("{} v{}", field("name"), field("version"));
        if package["source"].is_null() || !linked.contains(&Some(name.as_str())) {
            continue;
        }
        let mut user = format!("{name} ({})", field("license"));
        let mut texts = Vec::new();
        for file in notices_in(&Path::new(field("manifest_path")).with_file_name(""))? {
            texts.push(String::from_utf8_lossy(&fs::read(file)?).replace('\r', "").trim().into());
        }
        if texts.is_empty() {
            let standard = STANDARD_TEXTS.iter().find(|(id, _)| field("license").contains(id));
            texts.extend(standard.map(|(_, text)| (*text).to_owned()));
            ensure!(!texts.is_empty(), "{user} has no licence file; add its text to {}", file!());
            let authors = package["authors"].as_array().into_iter().flatten();
            user.extend(authors.filter_map(Value::as_str).map(|author| format!(", {author}")));
        }
        for text in texts {
            users_by_text.entry(text).or_default().insert(format!("{user}\n"));
        }
    }
    let mut sections: Vec<_> = users_by_text
        .into_iter()
        .map(|(text, users)| format!("\n{:=<80}\n{}\n{text}\n", "", String::from_iter(users)))
        .collect();
    sections.sort();
    Ok(PREFACE.to_owned() + &sections.concat())
}

/// Code that a crate has taken in may keep its own licence in a folder.
fn notices_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if entry.file_type()?.is_dir() {
            if !["benches", "examples", "tests"].contains(&&*name) {
                found.extend(notices_in(&entry.path())?);
            }
        } else if NOTICE_NAMES.iter().any(|start| name.starts_with(start)) && !name.ends_with(".rs")
        {
            found.push(entry.path());
        }
    }
    Ok(found)
}
