//! README.md and docs/*.md: their examples run, and what they refer to exists.

/// Makes a test of each function, which gets the blocks of one language in one section, and lists those in `COVERED`.
macro_rules! examples {
    ($($name:ident: $language:literal in $section:literal,)*) => {
        pub(super) const COVERED: &[(&str, &str)] = &[$(($section, $language)),*];

        mod example {$(
            #[tokio::test]
            async fn $name() {
                super::$name(crate::manual::Example::of($section, $language)).await;
            }
        )*}
    };
}

mod commands;
mod example;
mod not_run;
mod pages;
mod references;
mod rust;
mod rust_blocks;
mod services;
mod settings;
mod walk_through;

use outboard_testkit::Script;

use self::example::Example;
use self::pages::{Block, pages, root};
use crate::test_env::TestEnv;

/// These need the WebAssembly module, so the tests that build it read them from the page.
const RUN_BY_THE_MODULES_TESTS: &[(&str, &str)] = &[
    ("docs/portable.md#the-portable-engine", "sh"),
    ("docs/portable.md#from-javascript", "js"),
    ("docs/portable.md#calling-the-module", "json"),
];

/// Diagrams, and a drawing of a screen.
const PICTURES: &[(&str, &str)] = &[
    ("docs/architecture.md#architecture", "text"),
    ("docs/architecture.md#crates", "text"),
    ("docs/chat.md#chat", "text"),
];

#[test]
fn every_block_is_run_by_a_test_or_listed_with_the_reason_why_not() {
    let lists = [
        commands::COVERED,
        services::COVERED,
        settings::COVERED,
        walk_through::COVERED,
        RUN_BY_THE_MODULES_TESTS,
        PICTURES,
    ];
    let listed = lists.concat();
    let is_covered = |block: &Block| match &*block.language {
        "toml" => true,
        // The clients' tests run every one in Python, and type-check every one in TypeScript.
        "python" | "ts" => true,
        "rust" => rust::has_copy_of(&block.text),
        "sh" if not_run::is_all_of(&block.text) => true,
        language => listed.contains(&(&block.section, language)),
    };
    let blocks = pages().iter().flat_map(|page| &page.blocks);
    let left: Vec<_> = blocks.filter(|block| !is_covered(block)).collect();
    assert!(left.is_empty(), "no test runs these; see \"The docs\" in docs/testing.md: {left:#?}");
    for (section, language) in listed {
        let _ = Example::of(section, language);
    }
}

/// Here `doctor` and the like find no Docker daemon of the machine's, and `serve` takes a free port.
async fn new_env(script: impl Script) -> TestEnv {
    let mut env = TestEnv::new(script).await;
    env.set("DOCKER_HOST", format!("unix://{}", env.path("no-daemon").display()));
    env.config("[server]\nlisten = '127.0.0.1:0'");
    env
}
