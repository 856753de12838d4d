use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

async fn read(link: &Client, path: &str, offset: u64, length: Option<u64>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    link.read(path, offset, length).await?.1.read_to_end(&mut bytes).await.unwrap();
    Ok(bytes)
}

fn edit(path: &str, old: &str, new: &str) -> Edit {
    Edit { path: path.into(), old: old.into(), new: new.into(), all: false }
}

fn search(pattern: &str, path: Option<&str>, glob: Option<&str>) -> Grep {
    Grep {
        pattern: pattern.into(),
        path: path.map(Into::into),
        glob: glob.map(Into::into),
        limit: 100,
    }
}

fn window(path: &str) -> ReadLines {
    ReadLines { path: path.into(), first: 2, limit: 1, max_bytes: 100, max_line_bytes: 100 }
}

#[tokio::test]
async fn any_name_is_just_a_path() {
    let (guest, link) = Guest::linked().await;
    for name in ["-rf", "a b/'c\"/$(d)", "line\nbreak", "~/*", &"é".repeat(127)] {
        assert_eq!(
            link.write(name, None, &b"0123\n56"[..], None).await.unwrap(),
            Written { bytes: 7, created: true }
        );
        assert_eq!(guest.text(name), "0123\n56");
        assert_eq!(read(&link, name, 1, Some(2)).await.unwrap(), b"12");
        assert_eq!(read(&link, name, u64::MAX, None).await.unwrap(), b"");
        assert_eq!(link.lines(window(name)).await.unwrap().lines[0].text, "56");
    }
    let listing = link.list("", 2).await.unwrap();
    let entries: Vec<_> = listing.items.iter().map(|entry| (&*entry.name, entry.kind)).collect();
    assert_eq!(
        (entries, listing.truncated),
        (vec![("-rf", EntryKind::File), ("a b", EntryKind::Directory)], true)
    );
    link.make_dir("a b/empty").await.unwrap();
    assert!(link.remove("a b", false, None).await.is_err());
    link.remove("a b", true, None).await.unwrap();
    fault(link.stat("a b").await, FaultKind::NotFound);
    fault(link.remove("", true, None).await, FaultKind::Invalid);
    fault(read(&link, "a\0b", 0, None).await, FaultKind::Invalid);
}

#[tokio::test]
async fn a_large_file_goes_both_ways_in_constant_memory() {
    let (guest, link) = Guest::linked().await;
    let size = 64 << 20;
    assert_eq!(
        link.write("big", None, tokio::io::repeat(7).take(size), None).await.unwrap().bytes,
        size
    );
    let (entry, mut download) = link.read("big", 0, None).await.unwrap();
    run(&link, "echo more >>big").await;
    assert_eq!(
        (entry.size, tokio::io::copy(&mut download, &mut tokio::io::sink()).await.unwrap()),
        (size, size)
    );
    let status = std::fs::read_to_string(format!("/proc/{}/status", guest.process.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    assert!(peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() < 32 << 10, "{peak}");

    let (_, mut download) = link.read("big", 0, None).await.unwrap();
    link.close();
    assert!(
        tokio::io::copy(&mut download, &mut tokio::io::sink()).await.is_err(),
        "a cut download is not a short one"
    );
}

#[tokio::test]
async fn writes_and_edits_keep_modes_and_links() {
    let (guest, link) = Guest::linked().await;
    run(&link, "echo one >real; chmod 751 real; ln -s real soft; echo longer >first; ln first hard; ln -s new/file dangling").await;
    for name in ["soft", "hard", "dangling"] {
        link.write(name, None, &b"two"[..], None).await.unwrap();
        link.edit(edit(name, "two", "three"), None).await.unwrap();
    }
    assert_eq!(["real", "first", "new/file"].map(|name| guest.text(name)), ["three"; 3]);
    link.write("script", Some(0o4700), &b""[..], None).await.unwrap();
    assert_eq!(
        run(&link, "stat -c %a real script; readlink soft; find -name '.outboard*'").await,
        "751\n700\nreal\n"
    );
}

#[tokio::test]
async fn a_cut_upload_changes_nothing_and_a_finished_write_or_edit_is_not_repeated() {
    let (guest, link) = Guest::linked().await;
    run(&link, "printf old >file").await;
    let (mut source, content) = tokio::io::duplex(64);
    source.write_all(b"half").await.unwrap();
    let cut = async {
        eventually(async || (run(&link, "cat .outboard* || true").await == "half").then_some(()))
            .await;
        link.close();
    };
    assert!(tokio::join!(link.write("file", None, content, once(&link, "write")), cut).0.is_err());

    let link = guest.link(1).await.unwrap();
    assert_eq!(run(&link, "ls -A; cat file").await, "file\nold");
    for _ in 0..2 {
        link.write("file", None, &b"a"[..], once(&link, "write")).await.unwrap();
        link.edit(edit("file", "a", "ab"), once(&link, "edit")).await.unwrap();
        assert_eq!(guest.text("file"), "ab");
    }
}

#[tokio::test]
async fn pipes_devices_and_folders_are_refused_without_waiting() {
    let (_guest, link) = Guest::linked().await;
    run(&link, "mkfifo pipe .gitignore; mkdir folder; echo x >file").await;
    for name in ["pipe", "folder"] {
        fault(link.write(name, None, &b"x"[..], None).await, FaultKind::Invalid);
        fault(link.edit(edit(name, "a", "b"), None).await, FaultKind::Invalid);
    }
    for name in ["pipe", "folder", "/dev/zero"] {
        fault(read(&link, name, 0, None).await, FaultKind::Invalid);
        fault(link.lines(window(name)).await, FaultKind::Invalid);
    }
    fault(link.grep(search("x", Some("pipe"), None)).await, FaultKind::Invalid);
    assert_eq!(link.grep(search("x", None, None)).await.unwrap().items.len(), 1);
}

const TREE: &str = r"mkdir -p src/deep build .git; echo build >.gitignore
    echo needle | tee src/a.rs src/deep/b.rs build/c.rs .git/d .hidden >/dev/null
    printf 'x\r\nneedle\r\n' >crlf.txt; printf '\377\376n\0e\0e\0d\0l\0e\0\r\0\n\0' >wide.txt; printf '\0\1\nneedle\n' >binary";

#[tokio::test]
async fn grep_reads_text_however_saved_and_skips_what_is_ignored() {
    let (_guest, link) = Guest::linked().await;
    run(&link, TREE).await;
    for (path, glob, expected) in [
        (None, None, ".hidden:1 crlf.txt:2 src/a.rs:1 src/deep/b.rs:1 wide.txt:1"),
        (None, Some("*.rs"), "src/a.rs:1 src/deep/b.rs:1"),
        (None, Some("!src"), ".hidden:1 crlf.txt:2 wide.txt:1"),
        (Some("src"), Some("deep/*"), "src/deep/b.rs:1"),
        (Some("./src/"), Some("src/*.rs"), "src/a.rs:1"),
        (Some("build"), None, "build/c.rs:1"),
        (Some("build/c.rs"), None, "build/c.rs:1"),
    ] {
        let found = link.grep(search("^needle$", path, glob)).await.unwrap();
        assert!(
            !found.truncated && found.items.iter().all(|found| found.text == "needle"),
            "{found:?}"
        );
        let places: Vec<_> =
            found.items.iter().map(|found| format!("{}:{}", found.path, found.line)).collect();
        assert_eq!(places.join(" "), expected, "{path:?} {glob:?}");
    }
    assert!(link.grep(Grep { limit: 4, ..search("needle", None, None) }).await.unwrap().truncated);
    fault(link.grep(search("(", None, None)).await, FaultKind::Invalid);
    fault(link.grep(search("x", Some("missing"), None)).await, FaultKind::NotFound);

    link.write("long", None, format!("{0}pin{0}", "€".repeat(100_000)).as_bytes(), None)
        .await
        .unwrap();
    let text = link.grep(search("pin", None, None)).await.unwrap().items.remove(0).text;
    assert!(
        text.starts_with("…€") && text.contains("pin") && text.ends_with("€…") && text.len() < 500,
        "{text}"
    );
}

#[tokio::test]
async fn an_inner_ignore_file_overrides_an_outer_one_which_holds_below_it() {
    let (_guest, link) = Guest::linked().await;
    let rules =
        r"printf '\357\273\277*.log\r\n/top.txt\r\n' >.gitignore; echo '!kept.log' >a/.gitignore";
    run(
        &link,
        &format!(
            "mkdir -p a clone/.git; {rules}; touch {{.,a,clone}}/{{kept.log,top.txt}} a/x.log"
        ),
    )
    .await;
    for (pattern, expected) in [
        ("*.{log,txt}", "a/kept.log a/top.txt clone/kept.log clone/top.txt"),
        ("a/*.log", "a/kept.log"),
    ] {
        assert_eq!(
            link.glob(Glob { pattern: pattern.into(), limit: 9 }).await.unwrap().items.join(" "),
            expected
        );
    }
}

#[tokio::test]
async fn glob_finds_files_at_the_depth_that_the_pattern_says() {
    let (guest, link) = Guest::linked().await;
    run(&link, TREE).await;
    for (pattern, expected) in [
        ("*.rs", "src/a.rs src/deep/b.rs"),
        ("src/*.rs", "src/a.rs"),
        ("./*.{txt,rs}", "crlf.txt wide.txt"),
        ("**/deep/*", "src/deep/b.rs"),
        ("build/**", "build/c.rs"),
        ("missing/*", ""),
        (guest.path("src/a.rs").to_str().unwrap(), "src/a.rs"),
    ] {
        assert_eq!(
            link.glob(Glob { pattern: pattern.into(), limit: 9 }).await.unwrap().items.join(" "),
            expected
        );
    }
    fault(link.glob(Glob { pattern: "[".into(), limit: 9 }).await, FaultKind::Invalid);
}

#[tokio::test]
async fn a_folder_is_copied_to_another_guest_with_modes_links_and_empty_folders() {
    let ((_source, from), (_copy, to)) = (Guest::linked().await, Guest::linked().await);
    let long = "n".repeat(200);
    let make = format!(
        "mkdir -p empty a/{long}; seq 200000 >a/{long}/f; chmod 751 a/*/f; chmod 700 empty; mkfifo pipe"
    );
    run(
        &from,
        &format!(
            "{make}; ln -s a/{long}/f near; ln -s /absent far; echo $'x' >$'\\xff'; echo rc >~/.rc"
        ),
    )
    .await;
    for root in [Root::Workspace, Root::Home] {
        to.unpack(root.clone(), from.pack(root, Vec::new()).await.unwrap()).await.unwrap();
    }
    let describe = "find . ! -type p -printf '%p %y %m %l\\n' | sort | cat -v; cksum near ~/.rc | cut -d' ' -f1";
    assert_eq!(run(&to, describe).await, run(&from, describe).await);
    assert!(
        to.unpack(
            Root::Workspace,
            from.pack(Root::Workspace, Vec::new()).await.unwrap().take(100_000)
        )
        .await
        .is_err()
    );
}
