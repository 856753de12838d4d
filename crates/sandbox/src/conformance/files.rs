use tokio::io::AsyncReadExt;

use super::{Fixture, sh, state};
use crate::{EntryKind, Error, FileProblem, LineRange, SandboxConfig, State};

pub async fn awkward_paths_are_just_paths(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    for path in
        ["a b/c d", "it's \"quoted\"", "-rf", "$(touch x)", "*", "~", "€/名前", "back\\slash"]
    {
        assert!(sandbox.write_file(path, path).await.unwrap().created, "{path}");
        assert_eq!(
            sandbox.read_text(format!("{}/{path}", sandbox.workspace())).await.unwrap(),
            path
        );
        assert_eq!(sandbox.exec_args(["cat", &format!("./{path}")]).await.unwrap().stdout, path);
    }
    assert_eq!(sandbox.list_dir(".").await.unwrap().items.len(), 8);
}

pub async fn a_path_may_hold_a_newline(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    sandbox.write_file("two\nlines", "x").await.unwrap();
    assert_eq!(sandbox.list_dir(".").await.unwrap().items[0].name, "two\nlines");
    assert_eq!(sh(&sandbox, "cat two?lines").await, "x");
}

pub async fn a_big_binary_file_streams_both_ways(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    let content: Vec<u8> = (0..=250).collect::<Vec<u8>>().repeat(40_000);
    let written = sandbox.upload("big", std::io::Cursor::new(content.clone())).await.unwrap();
    assert_eq!(written.bytes, 10_040_000);
    assert!(sandbox.read_file("big").await.unwrap() == content);

    let (mut part, mut reader) =
        (Vec::new(), sandbox.open_range("big", 9_000_000, Some(300)).await.unwrap());
    reader.read_to_end(&mut part).await.unwrap();
    assert_eq!((&part[..], reader.entry().size), (&content[9_000_000..][..300], 10_040_000));
}

pub async fn a_failed_upload_leaves_the_old_file(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    sandbox.write_file("file", "old").await.unwrap();
    let chunks = [Ok(&b"half"[..]), Err(std::io::Error::other("the source broke"))];
    let source = tokio_util::io::StreamReader::new(futures_util::stream::iter(chunks));
    assert!(
        sandbox.upload("file", source).await.unwrap_err().to_string().contains("the source broke")
    );
    assert_eq!(sandbox.read_text("file").await.unwrap(), "old");
}

pub async fn file_errors_are_typed_and_name_the_path(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    let error = sandbox.read_file("missing").await.unwrap_err();
    assert!(
        matches!(&error, Error::File { problem: FileProblem::NotFound, message, .. } if message.contains("missing"))
    );
    sandbox.write_file("folder/file", "a a").await.unwrap();
    assert!(sandbox.read_file("folder").await.unwrap_err().is_bad_input());
    assert!(sandbox.write_file("folder", "").await.unwrap_err().is_bad_input());
    assert!(sandbox.edit_file("folder/file", "a", "b").await.unwrap_err().is_bad_input());
    assert!(sandbox.grep("(").await.unwrap_err().is_bad_input());
    assert_eq!(sandbox.read_text("folder/file").await.unwrap(), "a a");
}

pub async fn files_are_listed_searched_and_edited(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    sandbox.write_file("src/a.rs", "one\r\ntwo\r\nthree\r\n").await.unwrap();
    sandbox.write_file("b.txt", "two\n").await.unwrap();
    let listing = sandbox.list_dir(".").await.unwrap().items;
    let listing: Vec<_> = listing.iter().map(|entry| (&*entry.name, entry.kind)).collect();
    assert_eq!(listing, [("b.txt", EntryKind::File), ("src", EntryKind::Directory)]);
    assert_eq!(sandbox.glob("**/*.rs").await.unwrap().items, ["src/a.rs"]);
    let found = sandbox.grep("t.o").glob("*.rs").await.unwrap().items;
    assert_eq!(
        found.iter().map(|found| (&*found.path, found.line)).collect::<Vec<_>>(),
        [("src/a.rs", 2)]
    );
    assert!(sandbox.grep("two").limit(1).await.unwrap().truncated);

    assert_eq!(sandbox.edit_file("src/a.rs", "two\nthree", "2\n3").await.unwrap().line, 2);
    assert_eq!(sandbox.read_text("src/a.rs").await.unwrap(), "one\r\n2\r\n3\r\n");
    let lines = sandbox.read_lines("src/a.rs", LineRange::new(2, 1)).await.unwrap();
    assert_eq!((&*lines.lines[0].text, lines.more), ("2", true));

    let saved = sandbox.save_text("src/a.rs", "é\n").await.unwrap();
    assert_eq!((saved.created, saved.line_ends.as_deref()), (false, Some("CRLF")));
    assert_eq!(sandbox.read_text("src/a.rs").await.unwrap(), "é\r\n");
    sandbox.write_file("src/a.rs", "as given\n").await.unwrap();
    assert_eq!(sandbox.read_text("src/a.rs").await.unwrap(), "as given\n");
}

pub async fn folders_are_made_and_removed(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    sandbox.make_dir("-a b/empty").await.unwrap();
    sandbox.write_file("-a b/file", "").await.unwrap();
    sandbox.remove("-a b/empty").await.unwrap();
    assert!(sandbox.remove("-a b/empty").await.unwrap_err().is_not_found());
    sandbox.remove("-a b").await.unwrap_err();
    assert_eq!(sandbox.list_dir("-a b").await.unwrap().items.len(), 1);
    sandbox.remove_all("-a b").await.unwrap();
    assert_eq!(sandbox.list_dir(".").await.unwrap().items, []);
}

pub async fn sleep_keeps_the_workspace_and_the_home_folder(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    sh(&sandbox, "echo work >file; echo home >$HOME/file").await;
    sandbox.sleep().await.unwrap();
    assert_eq!((state(&sandbox).await, fixture.sandboxes().awake_count()), (State::Asleep, 0));
    assert_eq!(sh(&sandbox, "cat file $HOME/file").await, "work\nhome\n");
    sandbox.delete().await.unwrap();
    assert_eq!(sandbox.exec("true").await.unwrap_err(), Error::NotFound(sandbox.id().into()));
    sandbox.delete().await.unwrap();
}

pub async fn a_fork_has_its_own_copy_also_on_another_kind(fixture: &Fixture) {
    let setup = "echo once >>setups";
    let origin = fixture.create(fixture.config().setup(setup)).await;
    sh(&origin, "mkdir -p a/empty; echo 'echo ran' >a/run; chmod +x a/run; ln -s a/run link; echo home >$HOME/h").await;
    let local = origin.fork(SandboxConfig::local().setup(setup)).await.unwrap();
    let back = local.fork(fixture.config().setup("echo other >>setups")).await.unwrap();
    origin.write_file("a/run", "changed").await.unwrap();
    let look = "test -d a/empty && test -L link && test -x a/run && cat link $HOME/h setups";
    let reruns_setup = fixture.sandboxes().profile(origin.kind()).forks_rerun_setup;
    let setups = "once\n".repeat(if reruns_setup { 2 } else { 1 });
    assert_eq!(sh(&local, look).await, format!("echo ran\nhome\n{setups}"));
    assert_eq!(sh(&back, look).await, format!("echo ran\nhome\n{setups}other\n"));
}
