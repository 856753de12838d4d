//! Which module may import from which, and what the runtime must not know.

use std::path::{Path, PathBuf};

/// Lowest first. A module may import only from those before it.
const RUNTIME: &str = "clock ids shutdown stored budget command lease placement hooks tree store tasks model journal \
    state tools harness agent admission mailbox runtime runner supervisor";
const OUTBOARD: &str = "input locks memory images info list tool mcp harness agent sandboxes secrets backend executor \
    idempotency cluster session upkeep handle builder unstable";

/// Harnesses, kinds of sandbox and the cluster. The kinds `local` and `memory` are everyday words, and are kept out
/// with the crate that defines them.
const PLUGINS: [&str; 11] = [
    "claude",
    "codex",
    "fx",
    "vercel",
    "docker",
    "kubernetes",
    "e2b",
    "cluster",
    "postgres",
    "postgresql",
    "outboard_sandbox",
];

fn source_of(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src")
}

/// A file's text, or that of all files in a folder.
fn read(path: &Path) -> String {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| read(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path).unwrap(),
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The names that follow `crate::`, alone or in braces. Comments and a file's own tests don't count.
fn imports(source: &str) -> Vec<String> {
    let mut in_tests = false;
    let code = source.lines().filter(|line| {
        in_tests = (in_tests || *line == "mod tests {") && *line != "}";
        !in_tests && !line.trim_start().starts_with("//")
    });
    let code: String = code.collect();
    let names = code.split("crate::").skip(1).flat_map(|rest| {
        let list = rest.strip_prefix('{').map_or(rest, |list| list.split(';').next().unwrap());
        let count = if rest.starts_with('{') { usize::MAX } else { 1 };
        list.split(',').filter_map(|path| words(path).next()).take(count)
    });
    names.map(str::to_owned).collect()
}

/// The modules above `module` that `source` imports from, directly or by a name that `lib` re-exports.
fn upward_imports(order: &str, lib: &str, module: &str, source: &str) -> Vec<String> {
    let defines = |above: &str, name: &str| {
        let exports = lib.split("pub use ").skip(1).map(|rest| rest.split(';').next().unwrap());
        let mut exports = exports.filter_map(|path| {
            path.trim_start_matches("crate::").strip_prefix(above)?.strip_prefix("::")
        });
        above == name || exports.any(|names| words(names).any(|word| word == name))
    };
    let (imports, above) = (imports(source), words(order).skip_while(|it| *it != module).skip(1));
    above
        .filter(|above| imports.iter().any(|name| defines(above, name)))
        .map(str::to_owned)
        .collect()
}

#[test]
fn no_module_imports_from_one_above_it() {
    let mut found = Vec::new();
    for (name, order) in [("runtime", RUNTIME), ("outboard", OUTBOARD)] {
        let lib = read(&source_of(name).join("lib.rs"));
        for path in std::fs::read_dir(source_of(name)).unwrap().map(|entry| entry.unwrap().path()) {
            let (module, source) = (path.file_stem().unwrap().to_str().unwrap(), read(&path));
            assert!(
                module == "lib" || words(order).any(|it| it == module),
                "add {name}::{module} to its table"
            );
            assert!(
                path.is_dir() || !source.contains("\nuse super::"),
                "{name}::{module} must import from `crate`"
            );
            found.extend(
                upward_imports(order, &lib, module, &source)
                    .iter()
                    .map(|above| format!("{name}::{module} uses {above}")),
            );
        }
    }
    assert_eq!(found, [] as [String; 0]);
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    let found = |source| {
        upward_imports("low middle high", "pub use crate::high::{A, Top};", "middle", source)
    };
    for source in [
        "use crate::high::A;",
        "use crate::{\n    low, high::A,\n};",
        "use crate::Top;",
        "crate::high::run()",
    ] {
        assert_eq!(found(source), ["high"], "{source}");
    }
    assert!(found("use crate::low::high;\n// crate::high").is_empty());
}

#[test]
fn the_runtime_names_no_plugin() {
    let source = read(&source_of("runtime")).to_lowercase();
    assert!(words(&source).any(|word| word == "placement"));
    let parts = words(&source).flat_map(|word| word.split('_').chain([word]));
    assert_eq!(Vec::from_iter(parts.filter(|word| PLUGINS.contains(word))), [] as [&str; 0]);
}
