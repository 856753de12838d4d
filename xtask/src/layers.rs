//! Which crate may depend on which, as `docs/architecture.md` describes it.

use std::collections::BTreeSet;

use crate::process::{self, cargo};

/// Each crate, without its prefix, and all the crates of ours that it may use outside its tests.
/// Any may use `text`.
const LAYERS: &[(&str, &[&str])] = &[
    ("text", &[]),
    ("models", &[]),
    ("engine", &["models"]),
    ("guest", &[]),
    ("sandbox", &["guest"]),
    ("store", &[]),
    ("tools", &["sandbox"]),
    ("repo", &["sandbox"]),
    ("fx", &[]),
    ("outboard", &["engine", "fx", "models", "repo", "sandbox", "store", "tools"]),
    ("server", &["outboard"]),
    ("cli", &["outboard", "server"]),
    ("wasm", &["engine", "models"]),
    ("fuzz", &[]),
    ("testkit", &[]),
    ("bench", &["outboard", "repo", "testkit"]),
];

/// The loop must run anywhere, so it may use nothing that knows sockets, clocks or chance.
const IMPURE: &[&str] = &["getrandom", "hyper", "jiff", "mio", "reqwest", "rustix", "tokio"];

/// The packages that `name` builds on, down to `depth`, with all its features on.
fn dependencies(name: &str, depth: u32) -> BTreeSet<String> {
    let package = if name == "outboard" { name.to_owned() } else { format!("outboard-{name}") };
    let mut tree = cargo();
    tree.args(["tree", "--locked", "--all-features", "--edges=normal", "--prefix=none"]);
    tree.args(["--package", &package, "--depth", &depth.to_string()]);
    let lines = process::output(&mut tree).unwrap();
    lines.lines().skip(1).filter_map(|line| line.split(' ').next()).map(str::to_owned).collect()
}

#[test]
fn each_crate_uses_only_those_that_it_may_know() {
    let folders = std::fs::read_dir(crate::root().join("crates")).unwrap();
    for name in folders.map(|folder| folder.unwrap().file_name().into_string().unwrap()) {
        let (_, allowed) = LAYERS.iter().find(|(listed, _)| *listed == name).expect(&name);
        for used in dependencies(&name, 1).iter().filter(|it| it.starts_with("outboard")) {
            let used = used.trim_start_matches("outboard-");
            assert!(used == "text" || allowed.contains(&used), "{name} uses {used}");
        }
    }
}

#[test]
fn the_loop_and_the_codecs_are_pure() {
    for name in ["models", "engine", "wasm"] {
        let used = dependencies(name, 99);
        assert!(used.contains("serde_json"), "{name}: {used:?}");
        assert!(IMPURE.iter().all(|impure| !used.contains(*impure)), "{name}: {used:?}");
    }
}
