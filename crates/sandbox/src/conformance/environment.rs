//! What commands can count on, and the warnings when it is lost.

use super::{Fixture, run};
use crate::State;

const COMMIT: &str =
    "git init -q; git commit -q --allow-empty -m a; git log -1 --format='%an <%ae>'";

/// Makes a wheel with the program `greet`.
pub const WHEEL: &str = r#"python3 -c '
import zipfile
with zipfile.ZipFile("greet-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr("greet.py", "def main(): print(__file__)")
    for name, text in [
        ("METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1"),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"),
        ("entry_points.txt", "[console_scripts]\ngreet = greet:main"),
        ("RECORD", ""),
    ]:
        wheel.writestr("greet-1.dist-info/" + name, text)'"#;
pub const PIP_INSTALL: &str =
    "python3 -m pip install -q --no-index --disable-pip-version-check *.whl";

pub async fn git_commits_with_a_default_identity_until_a_command_sets_one(fixture: &Fixture) {
    fixture.start(|builder| builder.variable("GIT_AUTHOR_NAME", "Operator"));
    let sandbox = fixture.sandbox().await;
    assert_eq!(run(&sandbox, COMMIT).await, "Outboard <agent@outboard.invalid>");
    run(&sandbox, "git config --global user.name Own").await;
    sandbox.sleep().await.unwrap();
    assert_eq!(run(&sandbox, COMMIT).await, "Own <agent@outboard.invalid>");
    run(&sandbox, r"printf '[user]\nemail = own@a.test' >~/.gitconfig").await;
    assert_eq!(run(&sandbox, COMMIT).await, "Own <own@a.test>");
}

pub async fn spilled_output_outlasts_sleep_and_stays_bounded(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    let spill = async |command: &str| {
        let output = sandbox.exec(command).keep_bytes(100).spill().await.unwrap();
        output.stdout.spill().unwrap().path.clone()
    };
    let first = spill("seq 100000").await;
    sandbox.sleep().await.unwrap();
    assert_eq!(run(&sandbox, &format!("tail -1 {first}; ls -A")).await, "100000");
    for _ in 0..4 {
        spill("head -c 17000000 /dev/zero").await;
    }
    assert!(sandbox.stat(&first).await.unwrap_err().is_not_found());
    assert_eq!(fixture.events.warnings(&sandbox), [""; 0]);
}

pub async fn a_sleep_names_the_daemons_and_temporary_files_that_are_lost(fixture: &Fixture) {
    let sandbox = fixture.create(fixture.config().env("TOKEN", "hush-hush-hush")).await;
    // None of this is a loss, or the process is reported by itself.
    run(
        &sandbox,
        "cd /tmp; touch a; rm a; mkdir empty node-compile-cache; touch node-compile-cache/a",
    )
    .await;
    sandbox.spawn("sleep 600 & wait").await.unwrap();
    sandbox.sleep().await.unwrap();
    assert_eq!(fixture.events.warnings(&sandbox), [""; 0]);

    let daemons = "mkfifo /tmp/up; setsid sh -c 'echo >/tmp/up; sleep 601; :' $TOKEN & cat /tmp/up
        nohup sh -c 'echo >/tmp/up; sleep 602; :' & cat /tmp/up";
    run(&sandbox, daemons).await;
    sandbox.write_file("/tmp/notes/plan\x1b", "a").await.unwrap();
    for _ in 0..2 {
        sandbox.sleep().await.unwrap();
        let [warning] = &fixture.events.warnings(&sandbox)[..] else {
            panic!("not reported exactly once")
        };
        for part in ["sandbox_state_lost", "601; : $TOKEN", "sleep 602", r"/tmp/notes/plan\u{1b}"] {
            assert!(warning.contains(part), "{part}: {warning}");
        }
        run(&sandbox, "true").await;
    }
}

pub async fn a_crash_is_reported_at_the_next_start(fixture: &Fixture) {
    fixture.start_with_memory_records();
    let sandbox = fixture.sandbox().await;
    // The list is saved when the command ends, so the daemon must have its command line by then.
    let daemon = "nohup sleep 601 & until grep -q sleep /proc/$!/comm && grep -q 601 /proc/$!/cmdline; do :; done";
    run(&sandbox, &format!("{daemon}; echo a >/tmp/plan")).await;
    let fork = sandbox.fork(fixture.config()).await.unwrap();
    for sandbox in [&sandbox, &fork] {
        // A record that says it is asleep makes the other backend stop it as an orphan, without a shutdown request.
        fixture.records.set(sandbox.id(), "state", "asleep");
        let other_backend = fixture.other_backend();
        fixture.records.set(sandbox.id(), "state", "awake");
        other_backend.recover().await.unwrap();
        other_backend.detach().await;
        fixture.events.reaches(sandbox, State::Asleep).await;
    }
    run(&fork, "true").await;
    assert_eq!(fixture.events.warnings(&fork), [""; 0]);
    for _ in 0..2 {
        run(&sandbox, "true").await;
        let [warning] = &fixture.events.warnings(&sandbox)[..] else {
            panic!("not reported exactly once")
        };
        assert!(warning.contains("sleep 601") && warning.contains("/tmp/plan"), "{warning}");
        sandbox.sleep().await.unwrap();
    }
}

pub async fn pip_installs_to_the_home_folder_and_to_a_virtual_environment(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    run(&sandbox, &format!("{WHEEL}; {PIP_INSTALL}")).await;
    sandbox.sleep().await.unwrap();
    let home = sandbox.home().await.unwrap();
    assert!(run(&sandbox, "greet").await.starts_with(&format!("{home}/.local/")));

    let in_venv = "python3 -m venv --without-pip --system-site-packages venv; . venv/bin/activate";
    let found = run(&sandbox, &format!("{in_venv}; {PIP_INSTALL} --ignore-installed; greet")).await;
    assert!(found.starts_with("/workspace/venv/"), "{found}");
}
