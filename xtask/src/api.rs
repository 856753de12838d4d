//! `cargo xtask api` and `cargo xtask snapshots`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use outboard_testkit::{UPDATE_SNAPSHOTS, check_snapshot};

use crate::needs::cache;
use crate::process::{self, cargo};

/// The manifest of the program that makes the listings.
pub(crate) const LISTER: &str = "xtask/api-listing/Cargo.toml";

/// Each offered crate, with the internal ones whose types it re-exports.
const OFFERED: [(&str, &[&str]); 7] = [
    ("outboard", &["outboard_providers", "outboard_runtime"]),
    ("outboard_api", &[]),
    ("outboard_client", &[]),
    ("outboard_driver", &[]),
    ("outboard_sandbox", &[]),
    ("outboard_server", &[]),
    ("outboard_tools", &[]),
];

/// Compares the public API of the offered crates with `snapshots/`.
pub(crate) fn check() -> Result<()> {
    let mut changed = Vec::new();
    for (file, listing) in listings()? {
        if let Err(changes) = check_snapshot(crate::root().join(&file), &listing) {
            eprintln!("{changes}");
            changed.push(file);
        }
    }
    ensure!(changed.is_empty(), "the API differs from {}", changed.join(", "));
    Ok(())
}

/// Rewrites the snapshots of the HTTP API, the command's help and the Rust API.
pub(crate) fn update_snapshots() -> Result<()> {
    let mut tests = cargo();
    tests.args(["test", "--workspace", "--all-features", "--test", "it", "matches_its_snapshot"]);
    process::run(tests.env(UPDATE_SNAPSHOTS, "1"))?;
    for (file, listing) in listings()? {
        fs::write(crate::root().join(file), listing)?;
    }
    Ok(())
}

/// Each snapshot's file, and what it should hold.
fn listings() -> Result<Vec<(String, String)>> {
    let built = cache()?.join("api-listing");
    let mut build = cargo();
    build.args(["build", "--quiet", "--locked", "--manifest-path", LISTER, "--target-dir"]);
    process::run(build.arg(&built))?;

    let folder = tempfile::tempdir()?;
    let names = OFFERED.iter().flat_map(|(name, sources)| sources.iter().chain([name]).copied());
    process::run(
        cargo()
            .args(["test", "--quiet", "--doc", "--workspace", "--all-features"])
            .env("RUSTDOC", built.join("debug/api-listing"))
            .env("API_CRATES", names.collect::<Vec<_>>().join(" "))
            .env("API_FOLDER", folder.path()),
    )?;

    let listing = |(name, sources): (&str, &[&str])| {
        let own = read(folder.path(), name)?;
        let mut listing = own.clone();
        for source in sources {
            let items = read(folder.path(), source)?;
            let exported = own.lines().filter(|line| line.starts_with("pub use "));
            let names = exported.filter_map(|line| line.rsplit("::").next());
            listing.extend(names.filter_map(|name| about(&format!("{source}::{name}"), &items)));
        }
        Ok((format!("snapshots/{}.txt", name.replace('_', "-")), listing))
    };
    OFFERED.into_iter().map(listing).collect()
}

fn read(folder: &Path, name: &str) -> Result<String> {
    fs::read_to_string(folder.join(format!("{name}.txt")))
        .with_context(|| format!("{name} was not listed; it needs its doctests switched on"))
}

/// The lines of a listing that define the type at `path`, its members and its traits.
fn about(path: &str, listing: &str) -> Option<String> {
    let is_about = |line: &&str| {
        let head = line.split('(').next().unwrap_or(line);
        let subject = head.rsplit_once(" for ").map_or(head, |(_, subject)| subject);
        let first = subject.split(' ').find(|word| word.starts_with("outboard"));
        let rest = first.and_then(|word| word.trim_end().strip_prefix(path));
        rest.is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
    };
    Some(listing.split_inclusive('\n').filter(is_about).collect::<String>())
        .filter(|lines| !lines.is_empty())
}

#[test]
fn a_re_exported_type_brings_its_members_and_nothing_else() {
    let own = "pub struct outboard_a::Repo\npub outboard_a::Repo::url: String\n\
               pub fn outboard_a::Repo::new(&str) -> Self\nimpl Clone for outboard_a::Repo\n";
    let others = "pub struct outboard_a::Repos\npub fn outboard_a::check(&outboard_a::Repo)\n\
                  pub outboard_a::Job::repo: outboard_a::Repo\n";
    assert_eq!(about("outboard_a::Repo", &format!("{own}{others}")).as_deref(), Some(own));
    assert_eq!(about("outboard_a::Repo", others), None);
}
