//! What commands can count on, and what is said when it is taken away.

use outboard_sandbox::State;

use crate::{commands::run, rig::Rig};

const COMMIT: &str =
    "git init -q; git commit -q --allow-empty -m a; git log -1 --format='%an <%ae>'";

/// Makes a wheel with the program `greet`.
pub(crate) const WHEEL: &str = r#"python3 -c '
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
pub(crate) const PIP_INSTALL: &str =
    "python3 -m pip install -q --no-index --disable-pip-version-check *.whl";

pub(crate) async fn git_commits_with_a_default_identity_until_a_command_sets_one(rig: &Rig) {
    rig.start(|builder| builder.variable("GIT_AUTHOR_NAME", "Operator"));
    let sandbox = rig.sandbox().await;
    assert_eq!(run(&sandbox, COMMIT).await, "Outboard <agent@outboard.invalid>");
    run(&sandbox, "git config --global user.name Own").await;
    sandbox.sleep().await.unwrap();
    assert_eq!(run(&sandbox, COMMIT).await, "Own <agent@outboard.invalid>");
    run(&sandbox, r"printf '[user]\nemail = own@a.test' >~/.gitconfig").await;
    assert_eq!(run(&sandbox, COMMIT).await, "Own <own@a.test>");
}

pub(crate) async fn spilled_output_outlasts_sleep_and_stays_bounded(rig: &Rig) {
    let sandbox = rig.sandbox().await;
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
    assert_eq!(rig.heard.warnings(&sandbox), [""; 0]);
}

pub(crate) async fn a_sleep_names_the_daemons_and_temporary_files_that_it_takes(rig: &Rig) {
    let sandbox = rig.create(rig.config().env("TOKEN", "hush-hush-hush")).await;
    // None of this is a loss, or the process is reported by itself.
    run(
        &sandbox,
        "cd /tmp; touch a; rm a; mkdir empty node-compile-cache; touch node-compile-cache/a",
    )
    .await;
    sandbox.spawn("sleep 600 & wait").await.unwrap();
    sandbox.sleep().await.unwrap();
    assert_eq!(rig.heard.warnings(&sandbox), [""; 0]);

    let daemons = "mkfifo /tmp/up; setsid sh -c 'echo >/tmp/up; sleep 601; :' $TOKEN & cat /tmp/up
        nohup sh -c 'echo >/tmp/up; sleep 602; :' & cat /tmp/up";
    run(&sandbox, daemons).await;
    sandbox.write_file("/tmp/notes/plan\x1b", "a").await.unwrap();
    for _ in 0..2 {
        sandbox.sleep().await.unwrap();
        let [warning] = &rig.heard.warnings(&sandbox)[..] else { panic!("not told exactly once") };
        for part in ["sandbox_state_lost", "601; : $TOKEN", "sleep 602", r"/tmp/notes/plan\u{1b}"] {
            assert!(warning.contains(part), "{part}: {warning}");
        }
        run(&sandbox, "true").await;
    }
}

pub(crate) async fn a_death_is_told_of_at_the_next_start(rig: &Rig) {
    rig.start_on_table();
    let sandbox = rig.sandbox().await;
    // The list is saved when the command ends, so the daemon must have its name by then.
    let daemon = "nohup sleep 601 & until grep -q sleep /proc/$!/comm; do :; done";
    run(&sandbox, &format!("{daemon}; echo a >/tmp/plan")).await;
    let fork = sandbox.fork(rig.config()).await.unwrap();
    for sandbox in [&sandbox, &fork] {
        // A record that says it is asleep makes the outsider end it as a stray, with no word to its guest.
        rig.table.set(sandbox.id(), "state", "asleep");
        let outsider = rig.outsider();
        rig.table.set(sandbox.id(), "state", "awake");
        outsider.recover().await.unwrap();
        outsider.detach().await;
        rig.heard.reaches(sandbox, State::Asleep).await;
    }
    run(&fork, "true").await;
    assert_eq!(rig.heard.warnings(&fork), [""; 0]);
    for _ in 0..2 {
        run(&sandbox, "true").await;
        let [warning] = &rig.heard.warnings(&sandbox)[..] else { panic!("not told exactly once") };
        assert!(warning.contains("sleep 601") && warning.contains("/tmp/plan"), "{warning}");
        sandbox.sleep().await.unwrap();
    }
}

pub(crate) async fn pip_installs_to_the_home_folder_and_to_a_virtual_environment(rig: &Rig) {
    let sandbox = rig.sandbox().await;
    run(&sandbox, &format!("{WHEEL}; {PIP_INSTALL}")).await;
    sandbox.sleep().await.unwrap();
    let home = sandbox.home().await.unwrap();
    assert!(run(&sandbox, "greet").await.starts_with(&format!("{home}/.local/")));

    let in_venv = "python3 -m venv --without-pip --system-site-packages venv; . venv/bin/activate";
    let found = run(&sandbox, &format!("{in_venv}; {PIP_INSTALL} --ignore-installed; greet")).await;
    assert!(found.starts_with("/workspace/venv/"), "{found}");
}
