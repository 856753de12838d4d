//! What the pages name: other pages, files, commands, flags and variables.

use std::fs;
use std::path::Path;

use outboard_testkit::Steps;

use super::pages::Page;
use super::{new_env, not_run, pages, root};

/// Asserts that `wrong` finds nothing on any page.
#[track_caller]
fn assert_none(what: &str, wrong: impl Fn(&Page) -> Vec<&str>) {
    let on = |page: &Page| wrong(page).iter().map(|it| format!("{}: {it}", page.path)).collect();
    let found: Vec<String> = pages().iter().flat_map::<Vec<_>, _>(on).collect();
    assert!(found.is_empty(), "{what}: {found:#?}");
}

/// Inline code, and the commands in blocks that are not run.
fn code(page: &Page) -> impl Iterator<Item = &str> {
    let lines = page.blocks.iter().flat_map(|block| block.text.lines());
    let commands =
        lines.filter(|line| not_run::has(line)).filter_map(|line| line.split(" #").next());
    page.spans.iter().map(String::as_str).chain(commands)
}

/// The text of all files beneath a folder of the repository, but for these tests.
fn sources(folder: &Path) -> String {
    let entries = fs::read_dir(root().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let text = |path: std::path::PathBuf| match path.is_dir() {
        true => sources(&path),
        false => fs::read_to_string(path).unwrap_or_default(),
    };
    entries.filter(|path| !path.ends_with("manual")).map(text).collect()
}

#[test]
fn links_lead_to_files_and_headings_that_exist() {
    assert_none("these lead nowhere", |page| {
        let resolves = |link: &str| {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let here = root().join(&page.path);
            let target = if file.is_empty() { here } else { here.with_file_name(file) };
            let Ok(target) = target.canonicalize() else { return false };
            let is_target =
                |page: &&Page| root().join(&page.path).canonicalize().unwrap() == target;
            let mut anchors = pages().iter().filter(is_target).flat_map(|page| &page.anchors);
            anchor.is_empty() || anchors.any(|found| found == anchor)
        };
        let links = page.links.iter().map(String::as_str);
        links.filter(|link| !link.starts_with("https://") && !resolves(link)).collect()
    });
}

#[test]
fn the_readme_links_to_every_page() {
    let (readme, others) = pages().split_last().unwrap();
    for page in others {
        assert!(readme.links.contains(&page.path), "{}", page.path);
    }
}

#[test]
fn the_files_that_are_named_exist() {
    const FOLDERS: [&str; 8] =
        [".ci/", "crates/", "deploy/", "docker/", "examples/", "hosts/", "scripts/", "xtask/"];
    assert_none("there are no such files", |page| {
        let words = code(page).flat_map(str::split_whitespace).map(|it| it.trim_end_matches('*'));
        let paths = words.filter(|word| FOLDERS.iter().any(|folder| word.starts_with(folder)));
        paths.filter(|path| !root().join(path).exists()).collect()
    });
}

#[test]
fn the_variables_that_are_named_are_read_somewhere() {
    let folders = ["clients/python/src", "crates", "deploy", "scripts", "xtask"];
    let sources = folders.map(|folder| sources(folder.as_ref())).concat();
    assert_none("nothing reads these", |page| {
        let words = page.text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("OUTBOARD_") && !sources.contains(word)).collect()
    });
}

#[test]
fn cargo_commands_name_chores_packages_examples_and_tests_that_exist() {
    let usage = fs::read_to_string(root().join("xtask/src/main.rs")).unwrap();
    let is_sound = |command: &str| {
        let words: Vec<_> = command.split_whitespace().take_while(|word| *word != "--").collect();
        let after = |flag| words.windows(2).find(|pair| pair[0] == flag).map(|pair| pair[1]);
        if after("xtask").is_some_and(|chore| !usage.contains(&format!("\n  {chore} "))) {
            return false;
        }
        let Some(package) = after("-p") else { return true };
        let folder = match package {
            "xtask" => root().join(package),
            _ => root().join("crates").join(package.trim_start_matches("outboard-")),
        };
        let has_example = |name| folder.join(format!("examples/{name}.rs")).exists();
        let last = words[words.len() - 1];
        let is_filter = words.contains(&"test") && last != package && !last.starts_with('-');
        folder.exists()
            && after("--example").is_none_or(has_example)
            && (!is_filter || sources(&folder).contains(last))
    };
    assert_none("these cannot work", |page| {
        code(page).filter(|code| code.contains("cargo ") && !is_sound(code)).collect()
    });
}

/// The parser reads from the left, so it gets to a last `--help` only if all before it is right.
#[tokio::test]
async fn commands_in_the_text_are_parsed() {
    let env = new_env(Steps::new()).await;
    for span in pages().iter().flat_map(|page| &page.spans) {
        let mut parts = span.split(['|', '(', ')']).map(str::trim);
        let Some(command) = parts.find_map(|part| part.strip_prefix("outboard ")) else { continue };
        let words = command.split_whitespace().take_while(|word| !["--", "…"].contains(word));
        let ran = env.run(words.chain(["--help"])).await;
        assert!(ran.code == Some(0) && !ran.stdout.is_empty(), "{span}: {}", ran.stderr);
    }
}

#[tokio::test]
async fn the_flags_in_the_tables_exist() {
    const PAGES: [&str; 5] = ["cli", "chat", "configuration", "console", "mcp"];
    let env = new_env(Steps::new()).await;
    let (mut pending, mut helps) = (vec![String::new()], String::new());
    while let Some(command) = pending.pop() {
        let help = env.run(command.split_whitespace().chain(["--help"])).await.succeeded().stdout;
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names = listed.map_while(|line| line.strip_prefix("  ")?.split(' ').next());
        let names = names.filter(|name| !["", "help"].contains(name));
        pending.extend(names.map(|name| format!("{command} {name}")));
        helps += &help;
    }
    fn flags(text: &str) -> impl Iterator<Item = &str> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        words.filter(|word| word.starts_with("--") && word.len() > 2)
    }
    assert_none("there are no such flags", |page| {
        let is_ours = PAGES.iter().any(|name| page.path == format!("docs/{name}.md"));
        let named = page.spans.iter().filter(|_| is_ours).flat_map(|span| flags(span));
        named.filter(|flag| flags(&helps).all(|known| known != *flag)).collect()
    });
}
