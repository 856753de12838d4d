//! Takes rustdoc's place in `cargo test --doc`, and lists a crate's public API instead of running its examples.
//!
//! Cargo passes the crate's source, features and built dependencies, so nothing is compiled that the tests have not.
//! `API_CRATES` names the crates to list, and each gets a `NAME.txt` in `API_FOLDER`.

use std::collections::HashSet;
use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Marks that no program can rely on, or that come and go with any private field.
const UNPROMISED: [&str; 5] = [
    "::Freeze for",
    "UnsafeUnpin for",
    "UnwindSafe for",
    "StructuralPartialEq for",
    "TrivialClone for",
];

/// Modules of the standard library whose items need no introduction.
const FAMILIAR: [&str; 11] = [
    "boxed", "clone", "cmp", "convert", "default", "hash", "marker", "option", "result", "string",
    "vec",
];

fn main() -> Result<(), Box<dyn Error>> {
    let mut given = env::args().skip(1);
    let mut arguments = Vec::new();
    while let Some(argument) = given.next() {
        match argument.as_str() {
            "--test" => {}
            "--test-run-directory" | "--test-args" => drop(given.next()),
            _ => arguments.push(argument),
        }
    }
    let values = |flag| arguments.windows(2).filter(move |it| it[0] == flag).map(|it| &*it[1]);
    let name = values("--crate-name").next().ok_or("run this with `cargo xtask api`")?;
    if !env::var("API_CRATES")?.split(' ').any(|wanted| wanted == name) {
        return Ok(());
    }

    let folder = PathBuf::from(env::var("API_FOLDER")?);
    let mut rustdoc = Command::new("rustdoc");
    rustdoc.args(&arguments).args([
        "-Zunstable-options",
        "--output-format=json",
        "--cap-lints=allow",
    ]);
    // Set for Cargo, it would have most dependencies built again.
    if !rustdoc.arg("-o").arg(&folder).env("RUSTC_BOOTSTRAP", "1").status()?.success() {
        return Err(format!("rustdoc failed on {name}").into());
    }
    let features = values("--cfg").filter_map(|it| it.strip_prefix("feature="));
    let mut lines: Vec<_> = features.map(|feature| format!("feature {feature}\n")).collect();
    let items = items(&folder.join(format!("{name}.json")))
        .map_err(|cause| format!("{cause}; the API is listed with Rust 1.95: use `cargo +1.95`"))?;
    lines.extend(items.iter().map(|item| shortened(item, name) + "\n"));
    Ok(std::fs::write(folder.join(format!("{name}.txt")), lines.concat())?)
}

/// All public items, but not the methods that come with a trait.
fn items(json: &Path) -> public_api::Result<Vec<String>> {
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    let mut trait_impls = HashSet::new();
    for item in api.items() {
        let text = item.to_string();
        if text.trim_start_matches("unsafe ").starts_with("impl") && text.contains(" for ") {
            trait_impls.insert(item.id());
        }
    }
    let listed = api.items().filter_map(|item| {
        let text = item.to_string();
        let is_implied = item.parent_id().is_some_and(|parent| trait_impls.contains(&parent))
            && !text.starts_with("pub type");
        (!is_implied && !UNPROMISED.iter().any(|mark| text.contains(mark))).then_some(text)
    });
    Ok(listed.collect())
}

/// Drops the modules from familiar paths, and from those into our other crates, where they are private.
fn shortened(item: &str, own: &str) -> String {
    let ends_path = |letter: char| !letter.is_alphanumeric() && !matches!(letter, '_' | ':');
    let shorten = |path: &str| {
        let parts: Vec<&str> = path.split("::").collect();
        let name = parts.iter().position(|part| part.starts_with(char::is_uppercase));
        match (&parts[..], name.map(|at| parts[at..].join("::"))) {
            (["core" | "alloc", module, ..], Some(name)) if FAMILIAR.contains(module) => name,
            ([first, ..], Some(name)) if first.starts_with("outboard") && *first != own => {
                format!("{first}::{name}")
            }
            _ => path.to_owned(),
        }
    };
    item.split_inclusive(ends_path).map(shorten).collect()
}
