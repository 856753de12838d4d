//! Which crate may depend on which, as `docs/architecture.md` describes it.

use std::collections::BTreeSet;

use crate::process::{self, cargo};

/// Each crate, without its prefix, and all the crates of ours that it may use outside its tests.
/// Any may use `text` and `api`.
const LAYERS: &[(&str, &[&str])] = &[
    ("text", &[]),
    ("api", &[]),
    ("client", &[]),
    ("models", &[]),
    ("engine", &["models"]),
    ("store", &[]),
    ("runtime", &["engine", "models", "store"]),
    ("guest", &[]),
    ("driver", &["guest"]),
    ("sandbox-docker", &["driver"]),
    ("sandbox-e2b", &["driver"]),
    ("sandbox-kubernetes", &["driver"]),
    ("sandbox-local", &["driver", "guest"]),
    ("sandbox-memory", &["driver", "guest"]),
    ("sandbox", &["driver", "guest", "sandbox-*"]),
    ("tools", &["sandbox"]),
    ("repo", &["sandbox"]),
    ("providers", &["engine", "models", "runtime", "sandbox", "tools"]),
    ("harness-cli", &["engine", "models", "providers", "runtime", "sandbox", "tools"]),
    ("harness-fx", &["engine", "models", "providers", "runtime"]),
    ("cluster", &["engine", "runtime", "sandbox", "store"]),
    ("outboard", &["*"]),
    ("server", &["outboard"]),
    ("cli", &["client", "outboard", "server"]),
    ("wasm", &["engine", "models"]),
    ("fuzz", &[]),
    ("testkit", &[]),
    ("bench", &["outboard", "repo", "testkit"]),
];

/// The loop must run anywhere, so it may use nothing that knows sockets or chance.
const IMPURE: &[&str] = &["getrandom", "hyper", "mio", "reqwest", "rustix", "tokio"];

/// The packages that `name` builds on with those `features`, down to `depth`.
fn dependencies(name: &str, features: &str, depth: u32) -> BTreeSet<String> {
    let package = if name == "outboard" { name.to_owned() } else { format!("outboard-{name}") };
    let mut tree = cargo();
    tree.args(["tree", "--locked", features, "--edges=normal", "--prefix=none"]);
    tree.args(["--package", &package, "--depth", &depth.to_string()]);
    let lines = process::output(&mut tree).unwrap();
    lines.lines().skip(1).filter_map(|line| line.split(' ').next()).map(str::to_owned).collect()
}

#[test]
fn each_crate_uses_only_those_that_it_may_know() {
    let folders = std::fs::read_dir(crate::root().join("crates")).unwrap();
    for name in folders.map(|folder| folder.unwrap().file_name().into_string().unwrap()) {
        let (_, allowed) = LAYERS.iter().find(|(listed, _)| *listed == name).expect(&name);
        let all = dependencies(&name, "--all-features", 1);
        for used in all.iter().filter(|it| it.starts_with("outboard")) {
            let used = used.trim_start_matches("outboard-");
            let matches = |pattern: &&str| match pattern.strip_suffix('*') {
                Some(prefix) => used.starts_with(prefix),
                None => used == *pattern,
            };
            assert!(allowed.iter().chain(&["api", "text"]).any(matches), "{name} uses {used}");
        }
    }
}

#[test]
fn the_loop_and_the_codecs_are_pure() {
    for name in ["api", "models", "engine", "wasm"] {
        let used = dependencies(name, "--all-features", 99);
        assert!(used.contains("serde_json"), "{name}: {used:?}");
        assert!(IMPURE.iter().all(|impure| !used.contains(*impure)), "{name}: {used:?}");
    }
}

#[test]
fn without_features_the_library_has_no_docker_client_and_no_image_codecs() {
    let all = dependencies("outboard", "--all-features", 99);
    let least = dependencies("outboard", "--no-default-features", 99);
    for heavy in ["outboard-sandbox-docker", "image", "png"] {
        assert!(all.contains(heavy) && !least.contains(heavy), "{heavy}");
    }
}
