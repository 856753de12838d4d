//! An agent fixes a failing test in the user's own folder, with toolchains from the user's home.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use outboard_testkit::{Answer, Steps};
use serde_json::json;

use crate::test_env::{Exited, TestEnv, exec};

/// Nobody in particular: an id with no account.
const ORDINARY_USER: u32 = 23_457;

struct Project {
    files: &'static [(&'static str, &'static str)],
    source: &'static str,
    /// Prints where its toolchain is, then builds and tests.
    check: &'static str,
    install: fn(&Path) -> PathBuf,
}

const RUST: Project = Project {
    files: &[
        ("Cargo.toml", "[package]\nname = 'sums'\nedition = '2021'\n[lib]\ndoctest = false\n"),
        (
            "src/lib.rs",
            "pub fn total(a: i32, b: i32) -> i32 { a - b }\n#[test]\nfn adds() { assert_eq!(total(2, 3), 5); }\n",
        ),
    ],
    source: "src/lib.rs",
    check: "rustc --print sysroot && cargo build --offline && cargo test --offline",
    install: install_rust,
};

const PYTHON: Project = Project {
    files: &[
        ("sums.py", "def total(a, b):\n    return a - b\n"),
        (
            "test_sums.py",
            "import unittest, only_in_this_home, sums\n\
             class Sums(unittest.TestCase):\n    def test_adds(self):\n        self.assertEqual(sums.total(2, 3), 5)\n",
        ),
    ],
    source: "sums.py",
    check: "python -c 'import sys; print(sys.prefix)' && python -m compileall -fq . && python -m unittest",
    install: install_python,
};

#[tokio::test]
async fn a_rust_project_is_fixed() {
    fix(RUST, None).await;
}

#[tokio::test]
async fn a_python_project_is_fixed() {
    fix(PYTHON, None).await;
}

#[tokio::test]
async fn as_root_a_rust_project_is_fixed_for_an_ordinary_user_too() {
    fix(RUST, Some(ORDINARY_USER)).await;
}

#[tokio::test]
async fn as_root_a_python_project_is_fixed_for_an_ordinary_user_too() {
    fix(PYTHON, Some(ORDINARY_USER)).await;
}

async fn fix(project: Project, user: Option<u32>) {
    let check = || Answer::call("exec", json!({"command": project.check, "timeout_seconds": 170}));
    let steps = [
        check(),
        Answer::call("grep", json!({"pattern": "a - b"})),
        Answer::call("read_file", json!({"path": project.source})),
        Answer::call("edit_file", json!({"path": project.source, "old": "a - b", "new": "a + b"})),
        check(),
        exec("echo fixed > report"),
        Answer::text("Fixed."),
    ];
    let mut env = TestEnv::new(Steps::new().on("failing test", steps)).await;
    for (name, content) in project.files {
        env.write(&format!("work/{name}"), content);
    }
    let programs = (project.install)(&env.path("home"));
    env.set("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", programs.display()));
    // The build folder may be closed to other users.
    link(env!("CARGO_BIN_EXE_outboard").as_ref(), &env.path("outboard"));
    let mut command = env.program(&env.path("outboard"));
    if let Some(user) = user {
        give_away(&env.path(""), user);
        command.uid(user).gid(user);
    }

    let running = command.args(["run", "--dir", ".", "Fix the failing test."]).spawn().unwrap();
    assert_eq!(Exited::of(running).await.exited(0, "+ a + b").stdout, "Fixed.\n");
    let conversation = env.model.last_request().conversation;
    let results = conversation.results();
    let failures: Vec<_> = results.iter().map(|result| result.is_error).collect();
    assert_eq!(failures, [true, false, false, false, false, false], "{results:#?}");
    assert!(results[0].output.contains("FAILED") && results[1].output.contains(project.source));
    assert!(results[4].output.starts_with(env.path("home").to_str().unwrap()), "{results:#?}");
    assert!(fs::read_to_string(env.path("work").join(project.source)).unwrap().contains("a + b"));
    let owner = |name| fs::metadata(env.path(name)).unwrap().uid();
    assert_eq!(owner("work/report"), owner("work"));
}

/// This toolchain, laid out as rustup has it. Returns the folder for `PATH`.
fn install_rust(home: &Path) -> PathBuf {
    let sysroot = PathBuf::from(output(Command::new("rustc").args(["--print", "sysroot"])));
    let toolchain = home.join(".rustup/toolchains/own");
    for part in ["bin/cargo", "bin/rustc", "lib"] {
        link(&sysroot.join(part), &toolchain.join(part));
    }
    let path = std::env::var_os("PATH").unwrap();
    let mut candidates = std::env::split_paths(&path).map(|folder| folder.join("rustup"));
    let Some(rustup) = candidates.find(|path| path.is_file()) else { return toolchain.join("bin") };
    fs::write(home.join(".rustup/settings.toml"), "version = '12'\ndefault_toolchain = 'own'\n")
        .unwrap();
    for proxy in ["cargo", "rustc"] {
        link(&rustup, &home.join(".cargo/bin").join(proxy));
    }
    home.join(".cargo/bin")
}

/// A Python where pyenv keeps them, with a package that no other has.
fn install_python(home: &Path) -> PathBuf {
    let version = home.join(".pyenv/versions/own");
    output(Command::new("/usr/bin/python3").args(["-m", "venv", "--without-pip"]).arg(&version));
    let find = "import site; print(site.getsitepackages()[0])";
    let packages = output(Command::new(version.join("bin/python")).args(["-c", find]));
    fs::write(Path::new(&packages).join("only_in_this_home.py"), "").unwrap();
    version.join("bin")
}

fn output(command: &mut Command) -> String {
    let output =
        command.output().unwrap_or_else(|error| panic!("this test needs {command:?}: {error}"));
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Copies a tree by hard links where it can, since a toolchain is large.
fn link(from: &Path, to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    if from.is_dir() {
        let entries = fs::read_dir(from).unwrap().flatten();
        entries.for_each(|entry| link(&entry.path(), &to.join(entry.file_name())));
    } else if fs::hard_link(from.canonicalize().unwrap(), to).is_err() {
        // By another process: a child that some test forks would inherit our open file, and a
        // program that is open for writing cannot be run.
        output(Command::new("cp").arg("-L").args([from, to]));
    }
}

/// Spares the hard links, whose owner is also their original's.
fn give_away(path: &Path, user: u32) {
    let metadata = fs::symlink_metadata(path).unwrap();
    if metadata.is_dir() {
        fs::read_dir(path).unwrap().flatten().for_each(|entry| give_away(&entry.path(), user));
    }
    if metadata.is_dir() || (metadata.is_file() && metadata.nlink() == 1) {
        chown(path, Some(user), Some(user)).unwrap();
    }
}
