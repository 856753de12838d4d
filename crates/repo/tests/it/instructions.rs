//! Instruction files, which must read alike from a mirror and from a `dir`.

use outboard_repo::{Instructions, Prepared};

use crate::fixture::World;

/// Commits the project and reads the root's instructions, or those on the way to a path, from both sources.
async fn read(world: &World, touched: Option<&str>) -> Vec<Instructions> {
    world.commit(&[]);
    let mut results = Vec::new();
    for (repo, dir) in [(Some(&world.repo()), None), (None, Some(&*world.project))] {
        let Prepared { origin, instructions: at_root, .. } =
            world.workspaces.prepare(repo, dir).await.unwrap();
        results.push(match touched {
            Some(path) => world.workspaces.instructions_for(&origin, path).await,
            None => at_root,
        });
    }
    assert_eq!(results[0], results[1]);
    results.remove(0)
}

async fn keys(world: &World, touched: Option<&str>) -> Vec<String> {
    read(world, touched).await.into_iter().map(|file| file.key).collect()
}

#[tokio::test]
async fn both_files_are_read_unless_one_is_a_copy_of_the_other_or_links_to_it() {
    let world = World::with(&[("AGENTS.md", "Use tabs.\n"), ("CLAUDE.md", "Be brief.\n")]);
    let texts: Vec<_> = read(&world, None).await.into_iter().map(|file| file.text).collect();
    assert_eq!(
        texts,
        [
            "# Instructions from AGENTS.md\n\nUse tabs.",
            "# Instructions from CLAUDE.md\n\nBe brief."
        ]
    );
    world.write("CLAUDE.md", "\u{feff}Use tabs.\r\n\r\n");
    assert_eq!(keys(&world, None).await, ["AGENTS.md"]);
    world.sh("ln -sf CLAUDE.md AGENTS.md");
    assert_eq!(keys(&world, None).await, ["CLAUDE.md"]);
}

#[tokio::test]
async fn any_letter_case_and_usual_encoding_is_read() {
    let world = World::with(&[]);
    world.write(
        "Agents.MD",
        "Café\r\nau lait\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    world.write("claude.md", b"Na\xefve");
    let files = read(&world, None).await;
    assert_eq!(files[0].text, "# Instructions from Agents.MD\n\nCafé\nau lait");
    assert_eq!(files[1].text, "# Instructions from claude.md\n\nNaïve");
}

#[tokio::test]
async fn imports_are_followed_in_order_once_each_and_only_so_deep() {
    let world = World::with(&[
        ("AGENTS.md", "See @docs/a.md, not `@code.md`, ask @ada. Then @1.md"),
        ("CLAUDE.md", "@AGENTS.md"),
        ("docs/a.md", "@b.md @../AGENTS.md"),
        ("docs/b.md", "@a.md"),
        ("code.md", "never"),
    ]);
    (1..=7).for_each(|n| world.write(&format!("{n}.md"), format!("@{}.md", n + 1)));
    let expected = [
        "AGENTS.md",
        "docs/a.md",
        "docs/b.md",
        "1.md",
        "2.md",
        "3.md",
        "4.md",
        "5.md",
        "CLAUDE.md",
    ];
    assert_eq!(keys(&world, None).await, expected);
}

#[tokio::test]
async fn links_and_imports_that_leave_or_lead_to_no_regular_file_are_not_followed() {
    let world = World::with(&[("../outside/AGENTS.md", "outside"), ("real/in.md", "inside")]);
    let outside = world.path("outside/AGENTS.md").display().to_string();
    let mentions = "@../outside/AGENTS.md @out/AGENTS.md @absolute @loop @pipe @real @.git/config @alias/in.md";
    world.write("CLAUDE.md", format!("@{outside} {mentions}"));
    world.sh(&format!(
        "ln -s ../outside/AGENTS.md AGENTS.md; ln -s ../outside out; ln -s {outside} absolute"
    ));
    world.sh("ln -s loop loop; ln -s real alias; mkfifo pipe");
    assert_eq!(keys(&world, None).await, ["CLAUDE.md", "real/in.md"]);
    for path in ["out/a", "../outside/a", &outside] {
        assert_eq!(keys(&world, Some(path)).await, [""; 0], "{path}");
    }
}

#[tokio::test]
async fn oversized_files_are_cut_with_a_note_and_binary_ones_are_named() {
    let world =
        World::with(&[("AGENTS.md", &format!("@a @b @c @d @logo.png {}", "é".repeat(1 << 20)))]);
    ["a", "b", "c", "d"].iter().for_each(|name| world.write(name, name.repeat(100_000)));
    world.write("logo.png", b"\x89PNG\0\0\0\x01");
    let files = read(&world, None).await;
    assert!(
        files[0]
            .text
            .ends_with("é\n\n[Cut here: the file is too long. Read AGENTS.md for the rest.]")
    );
    assert!((65_000..66_000).contains(&files[0].text.len()));
    assert!(files[4].text.ends_with("Read d for the rest.]") && files[5].text.contains("binary"));
    assert!(files.iter().map(|file| file.text.len()).sum::<usize>() < 200_000);
}

#[tokio::test]
async fn subfolders_add_their_instructions_on_the_way_to_a_touched_path() {
    let world = World::with(&[
        ("AGENTS.md", "root"),
        ("a/AGENTS.md", "a"),
        ("a/b/c/claude.md", "c"),
        ("z/AGENTS.md", "z"),
    ]);
    for path in ["a/b/c/new/file.rs", "/workspace/a/b/c", "./z/../a//b/c/file.rs"] {
        assert_eq!(keys(&world, Some(path)).await, ["a/AGENTS.md", "a/b/c/claude.md"], "{path}");
    }
    assert_eq!(keys(&world, Some("README.md")).await, [""; 0]);

    let Prepared { origin, .. } =
        world.workspaces.prepare(None, Some(&world.project)).await.unwrap();
    let files = world
        .workspaces
        .instructions_for(&origin, world.project.join("z/file").to_str().unwrap())
        .await;
    assert_eq!(files[0].text, "# Instructions from z/AGENTS.md, for work in z/\n\nz");
}
