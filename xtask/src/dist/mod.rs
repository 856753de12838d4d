//! `cargo xtask dist`.

mod notices;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::process;

/// What the archive takes from the repository: the manual, and the files that it links to.
const SHIPPED: [&str; 7] =
    ["LICENSE", "README.md", "CHANGELOG.md", "docs", "deploy", "docker", "examples"];

/// Each shell, and the name under which it looks for completions.
const COMPLETIONS: [(&str, &str); 3] =
    [("bash", "outboard.bash"), ("fish", "outboard.fish"), ("zsh", "_outboard")];

/// Makes the archive of a release and tries it, makes the clients' packages, and prints their paths.
pub(crate) fn run(arguments: &[String]) -> Result<()> {
    let binary = match arguments {
        [] => build(&[])?,
        [flag, path] if flag == "--binary" => path.into(),
        _ => bail!("usage: cargo xtask dist [--binary PATH]"),
    };
    let (folder, notices) = (crate::target().join("dist"), notices::text(&host()?)?);
    let archive = pack(&binary, &notices, &folder)?;
    try_out(&archive).with_context(|| format!("{} does not work here", archive.display()))?;
    let mut files = vec![archive];
    files.extend(crate::python::pack(&binary, &notices, &folder)?);
    files.push(crate::typescript::pack(&binary, &notices, &folder)?);
    for file in files {
        println!("{}", file.display());
    }
    Ok(())
}

/// Builds the command for release, with further arguments for Cargo, and returns its path.
pub(crate) fn build(arguments: &[&str]) -> Result<PathBuf> {
    let command = ["build", "--release", "--locked", "--package", "outboard-cli"];
    process::run(process::cargo().args(command).args(arguments))?;
    Ok(crate::target().join("release/outboard"))
}

/// The target that Rust builds for on this machine.
fn host() -> Result<String> {
    let rustc = crate::variable("RUSTC").unwrap_or_else(|| "rustc".into());
    process::output(Command::new(rustc).args(["--print", "host-tuple"]))
}

/// Writes `outboard-VERSION-TARGET.tar.gz` in `folder`, and its checksum beside it.
fn pack(binary: &Path, notices: &str, folder: &Path) -> Result<PathBuf> {
    let name = format!("outboard-{}-{}", env!("CARGO_PKG_VERSION"), host()?);
    let stage = tempfile::tempdir()?;
    let put = |file: &str, mode: u32, content: &[u8]| {
        let path = stage.path().join(&name).join(file);
        fs::create_dir_all(path.parent().expect("it is in the stage"))?;
        fs::write(&path, content)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(mode))
    };

    let program = std::path::absolute(binary)?;
    let ask = |arguments: &[&str]| process::output(Command::new(&program).args(arguments));
    let version = ask(&["--version"])?;
    if version != concat!("outboard ", env!("CARGO_PKG_VERSION")) {
        bail!("{} is `{version}`, not this release; build it again", binary.display());
    }
    put("outboard", 0o755, &fs::read(binary)?)?;
    for (shell, file) in COMPLETIONS {
        let script = ask(&["completions", shell])? + "\n";
        put(&format!("completions/{file}"), 0o644, script.as_bytes())?;
    }
    put("LICENSE-THIRD-PARTY", 0o644, notices.as_bytes())?;
    // Only what git knows, since `deploy` may also hold someone's secrets.
    let files = process::output(process::in_root("git", &["ls-files", "-z"]).args(SHIPPED))?;
    for file in files.split_terminator('\0') {
        let content = fs::read(crate::root().join(file));
        put(file, 0o644, &content.with_context(|| format!("can't read {file}"))?)?;
    }

    fs::create_dir_all(folder)?;
    let file = format!("{name}.tar.gz");
    let mut tar = Command::new("tar");
    if cfg!(target_os = "linux") {
        tar.args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--mode=go=rX"]);
    }
    process::run(tar.arg("-czf").arg(folder.join(&file)).arg("-C").arg(stage.path()).arg(&name))?;
    let checksum = process::output(sha256sum().arg(&file).current_dir(folder))?;
    fs::write(folder.join(format!("{file}.sha256")), checksum + "\n")?;
    Ok(folder.join(file))
}

/// Does what a user would, away from the repository and with no settings. Returns what was unpacked.
fn try_out(archive: &Path) -> Result<tempfile::TempDir> {
    let (folder, checksum) = (archive.with_file_name(""), archive.with_extension("gz.sha256"));
    process::output(sha256sum().arg("-c").arg(checksum).current_dir(folder))?;
    let home = tempfile::tempdir()?;
    let unpack = ["--strip-components=1", "-xzf"];
    process::run(Command::new("tar").args(unpack).arg(archive).arg("-C").arg(home.path()))?;
    let mut demo = Command::new(home.path().join("outboard"));
    demo.arg("demo").current_dir(home.path()).env_clear();
    demo.env("HOME", home.path()).env("PATH", "/usr/local/bin:/usr/bin:/bin");
    // On macOS its sandbox is Docker's.
    process::run(demo.envs(crate::variable("DOCKER_HOST").map(|host| ("DOCKER_HOST", host))))?;
    Ok(home)
}

fn sha256sum() -> Command {
    let is_mac = cfg!(target_os = "macos");
    let mut command = Command::new(if is_mac { "shasum" } else { "sha256sum" });
    command.args(is_mac.then_some("--algorithm=256"));
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_archive_is_whole_and_runs_the_demo_away_from_the_repository() {
        let binary = std::env::current_exe().unwrap().with_file_name("../outboard");
        assert!(binary.exists(), "this test needs the command: run `cargo build` first");
        let folder = tempfile::tempdir().unwrap();
        let notices = notices::text(&host().unwrap()).unwrap();
        let archive = pack(&binary, &notices, folder.path()).unwrap();
        let unpacked = try_out(&archive).unwrap();

        for (file, words) in [
            ("LICENSE", "Apache License"),
            ("README.md", "# Outboard"),
            ("CHANGELOG.md", "# Changelog"),
            ("docs/install.md", "# Installing"),
            ("deploy/compose.yaml", "postgres"),
            ("completions/outboard.bash", "--data-dir"),
            ("completions/_outboard", "#compdef outboard"),
            ("LICENSE-THIRD-PARTY", "\ntokio "),
            // Only the guest uses it.
            ("LICENSE-THIRD-PARTY", "\nseccompiler "),
        ] {
            let text = fs::read_to_string(unpacked.path().join(file)).unwrap();
            assert!(text.contains(words), "no {words:?} in {file}");
        }

        fs::write(&archive, "cut short").unwrap();
        assert!(try_out(&archive).unwrap_err().to_string().contains("did NOT match"));
    }

    #[test]
    fn another_program_is_not_packed() {
        let folder = tempfile::tempdir().unwrap();
        let refusal = pack(Path::new(env!("CARGO")), "", folder.path()).unwrap_err();
        assert!(refusal.to_string().contains("not this release"), "{refusal}");
    }
}
