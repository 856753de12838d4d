use outboard_sandbox::conformance::Fixture;

use super::{User, WITH_LFS};
use crate::commands::run;

/// LFS set up for the user, and for the repository alone.
fn set_ups() -> [String; 2] {
    [
        WITH_LFS.to_owned(),
        WITH_LFS.replace("install; git init -q", "version; git init -q; git lfs install --local"),
    ]
}

pub(crate) async fn lfs_works_on_a_read_only_repository(fixture: &Fixture) {
    for set_up in set_ups() {
        let user = User::new(fixture);
        // With a new time, git has to ask the filter.
        user.sh(&format!("{set_up}; touch a.bin"));
        let before = user.sh("find .git -type f | sort");
        let sandbox = user.sandbox(fixture, false).await;
        assert_eq!(run(&sandbox, "exec 2>&1; git status -s && git diff").await, "");
        let changed = run(&sandbox, "echo two >a.bin; git diff").await;
        assert_eq!(user.sh("find .git -type f | sort"), before);
        assert!(changed.contains("+oid sha256:") && changed == user.sh("git diff"), "{changed}");
        assert_eq!(
            run(&sandbox, "rm -r ~/.outboard/lfs; git cat-file --filters HEAD:a.bin").await,
            "one"
        );
        assert_eq!(fixture.events.warnings(&sandbox), [""; 0]);
    }
}

pub(crate) async fn lfs_works_in_a_subfolder_and_a_worktree(fixture: &Fixture) {
    let user = User::new(fixture);
    user.sh(&format!("mkdir web; echo one >web/b.bin; {WITH_LFS}; git worktree add -q ../other"));
    for dir in [user.path("project/web"), user.path("other")] {
        let sandbox = fixture.create(fixture.config().dir(dir)).await;
        let changed =
            run(&sandbox, "exec 2>&1; for f in *.bin; do echo two >$f; done; git diff").await;
        assert!(changed.starts_with("diff ") && changed.contains("+oid sha256:"), "{changed}");
    }
}

pub(crate) async fn a_commit_stores_a_pointer_and_an_object_that_the_user_finds(fixture: &Fixture) {
    for set_up in set_ups() {
        let user = User::new(fixture);
        user.sh(&set_up);
        let sandbox = user.sandbox(fixture, true).await;
        run(&sandbox, "echo second >a.bin; git commit -qam b").await;
        assert!(user.sh("git show HEAD:a.bin").starts_with("version https://git-lfs"));
        assert_eq!(
            user.sh("git lfs fsck >&2; rm a.bin; git checkout -q a.bin; cat a.bin"),
            "second"
        );
    }
}

#[cfg(target_os = "linux")]
pub(crate) async fn git_lfs_is_found_outside_the_systems_folders(fixture: &Fixture) {
    let user = User::new(fixture);
    user.sh(&format!(
        "{WITH_LFS}; mkdir ~/bin; cp $(command -v git-lfs) ~/bin; touch a.bin ~/bin/private"
    ));
    let path = format!("{}:{}", user.path("home/bin"), std::env::var("PATH").unwrap());
    user.set_variables(fixture, &[("PATH", &path)]);
    let sandbox = user.sandbox(fixture, false).await;
    // This machine has another among the system's, so that is taken off the path.
    let work = "mkdir ~/only; ln -s $(command -v git ls) ~/only; \
        PATH=~/only:$(echo $PATH | tr : '\\n' | grep lfs); git status -s; ls ${PATH#*:}";
    assert_eq!(run(&sandbox, work).await, "git-lfs");
}
