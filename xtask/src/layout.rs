//! The binary of a release, linked so that the functions that usually run lie together.
//!
//! The kernel maps a program's pages in runs around each one that is touched. As Cargo links it, the
//! 4 MiB of code that a turn runs are spread over 43, and most of that is mapped before the first request.

use std::collections::HashSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::needs::programs;
use crate::process::{self, Process, cargo};

/// Where rustc links with lld, which can order functions.
const CAN_ORDER: bool = cfg!(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"));

/// Builds the command and the benchmarks for release, and returns the command.
pub(crate) fn build() -> Result<PathBuf> {
    let release = crate::target().join("release");
    let packages = ["--release", "--locked", "--package", "outboard-cli"];
    // Both packages are named, so that their dependencies get the same features.
    let bench = ["--package", "outboard-bench", "--bin", "outboard-bench"];
    process::run(cargo().arg("build").args(packages).args(bench))?;
    if !CAN_ORDER {
        process::run(cargo().arg("build").args(packages))?;
        return Ok(release.join("outboard"));
    }

    let record = release.join("deps/outboard.link");
    let mut compile = cargo();
    compile.arg("rustc").args(packages).args(["--bin", "outboard", "--", "-Cstrip=none"]);
    process::run(
        compile.arg("-Csave-temps").arg(format!("--print=link-args={}", record.display())),
    )?;

    let folder = release.join("laid-out");
    fs::create_dir_all(&folder)?;
    let (order, binary) = (folder.join("order"), folder.join("outboard"));
    fs::write(&order, functions_in(&tour(&release)?).join("\n"))?;
    let mut link = link_command(&fs::read_to_string(&record)?)?;
    link.current_dir(crate::root()).arg("-o").arg(&binary);
    link.args(["-Wl,--strip-all,--no-warn-symbol-ordering", "-Xlinker"]);
    process::output(link.arg(format!("--symbol-ordering-file={}", order.display())))?;
    Ok(binary)
}

/// Callgrind's profiles of a turn, of a server that takes one, and of the demo with its sandbox.
fn tour(release: &Path) -> Result<Vec<String>> {
    let (valgrind, home) = (programs::require("valgrind", "valgrind")?, tempfile::tempdir()?);
    let (_model, model_url) = serve(Command::new(release.join("outboard-bench")).arg("model"))?;
    let traced = |profile: &str| {
        let mut command = Command::new(&valgrind);
        command.env_clear().current_dir(home.path()).env("HOME", home.path()).envs([
            ("PATH", "/usr/local/bin:/usr/bin:/bin"),
            ("ANTHROPIC_API_KEY", "dummy"),
            ("ANTHROPIC_BASE_URL", &model_url),
            ("OUTBOARD_TOKEN", "a-token-for-the-tour"),
        ]);
        command.args(["--quiet", "--tool=callgrind", "--demangle=no", "--compress-strings=no"]);
        command.arg(format!("--callgrind-out-file={profile}")).arg(release.join("outboard"));
        command
    };
    process::output(traced("run").args(["run", "steps=1"]))?;
    let (server, url) = serve(traced("serve").args(["serve", "--listen", "127.0.0.1:0"]))?;
    process::output(traced("client").args(["run", "--url", &url, "steps=1"]))?;
    // It writes its profile when it has stopped.
    drop(server);
    process::output(traced("demo").arg("demo"))?;
    let read = |name| fs::read_to_string(home.path().join(name)).context("a profile is missing");
    ["run", "serve", "client", "demo"].into_iter().map(read).collect()
}

/// Starts a server, and returns it with the URL in its first line.
fn serve(command: &mut Command) -> Result<(Process, String)> {
    let mut server = Process::start(command.stdout(Stdio::piped()).stderr(Stdio::null()))?;
    let mut line = String::new();
    BufReader::new(server.child.stdout.as_mut().context("no stdout")?).read_line(&mut line)?;
    let url = line.split_whitespace().find(|word| word.starts_with("http://"));
    Ok((server, url.with_context(|| format!("{command:?} did not start"))?.to_owned()))
}

/// Each function once, those of the first profile first.
fn functions_in(profiles: &[String]) -> Vec<&str> {
    let named = profiles.iter().flat_map(|it| it.lines()).filter_map(|it| it.strip_prefix("fn="));
    let mut seen = HashSet::new();
    // Callgrind marks a function's deeper recursions with an apostrophe and a number.
    named.filter_map(|name| name.split('\'').next()).filter(|name| seen.insert(*name)).collect()
}

/// Reads what rustc prints of the linker's command: `NAME="value"… "program" "argument"…`.
fn link_command(printed: &str) -> Result<Command> {
    let (mut variables, mut words, mut rest) = (Vec::new(), Vec::new(), printed.trim());
    while let Some(quote) = rest.find('"') {
        let mut strings = serde_json::Deserializer::from_str(&rest[quote..]).into_iter::<String>();
        let text =
            strings.next().context("no string")?.context("can't read the linker's command")?;
        match rest[..quote].trim().strip_suffix('=') {
            Some(name) => variables.push((name, text)),
            None => words.push(text),
        }
        rest = &rest[quote + strings.byte_offset()..];
    }
    ensure!(!words.is_empty(), "rustc printed no linker's command; run `cargo clean --release`");
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(variables);
    Ok(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_come_once_in_the_order_of_their_profiles() {
        let profiles =
            ["fn=b\n1 2\ncfn=called\nfn=a'2\nfn=a\n".into(), "fl=x\nfn=c\nfn=b\n".into()];
        assert_eq!(functions_in(&profiles), ["b", "a", "c"]);
    }

    #[test]
    fn the_linkers_command_is_read_back_with_its_variables() {
        let mut original = Command::new("cc");
        original.env("PATH", "/a b:/c").args(["-o", "/é \"x\"=$y\\", "-Wl,-z,now"]);
        let read = link_command(&format!("{original:?}\n")).unwrap();
        assert_eq!(format!("{read:?}"), format!("{original:?}"));
        assert!(link_command("").is_err());
    }
}
