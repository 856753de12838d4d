//! Repositories, output and files at a usual size and at ten times that.
//!
//! Each job runs in a process of its own, so that its peak memory is its own. That of `git` is not counted.

use std::fmt::Write as _;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use outboard::sandbox::{Sandbox, SandboxConfig, Sandboxes};
use outboard::tools::{CallOptions, Toolbox};
use outboard_repo::{Repo, Workspaces};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::context::{Bench, output};
use crate::measure::{median_of, now, peak_kib, time};
use crate::report::row;

/// Milliseconds and MiB.
type Cost = (f64, f64);

const MB: usize = 1_000_000;
const LINE: &str = "a line of about the length that lines of code have\n";

/// A subject, its usual size, the unit of that, and its jobs, each of which builds on those before.
const SUBJECTS: [(&str, usize, &str, &[&str]); 3] = [
    ("Repository", 2000, "files", &["first checkout", "`glob`", "`grep`", "diff", "push", "fork"]),
    ("Output", 20, "MB", &["`exec`", "the `exec` tool, live", "a background process"]),
    ("File", 3, "MB", &FILE_JOBS),
];
const FILE_JOBS: [&str; 7] =
    ["write", "read", "upload", "download", "`read_file`", "`edit_file`", "`grep`"];

pub(crate) async fn all(bench: &Bench) -> Result<()> {
    for (subject, size, unit, jobs) in SUBJECTS {
        let usual = series(bench, subject, size, jobs).await?;
        let tenfold = series(bench, subject, size * 10, jobs).await?;
        let other = format!("{size} {unit}");
        for (job, (usual, tenfold)) in jobs.iter().zip(usual.into_iter().zip(tenfold)) {
            let measure = format!("{subject} of {} {unit}: {job}", size * 10);
            row(&measure, tenfold.0, "ms", Some((&other, usual.0)));
            row("The backend's peak memory for that", tenfold.1, "MiB", Some((&other, usual.1)));
        }
    }
    Ok(())
}

/// The cost of each job, all in one sandbox.
async fn series(bench: &Bench, subject: &str, size: usize, jobs: &[&str]) -> Result<Vec<Cost>> {
    let folder = bench.folder()?;
    if subject == "Repository" {
        make_repository(&folder.path().join("origin"), size).await?;
    }
    let config = SandboxConfig::local().memory_mb(0).cpus(0.0);
    let sandbox = Sandboxes::new(folder.path().join("data")).create(config).await?;
    let measure = async |sandbox: &Sandbox| {
        let mut figures = Vec::new();
        for job in jobs {
            let mut worker = Command::new(std::env::current_exe()?);
            worker.args(["size", sandbox.id(), subject, job, &size.to_string()]);
            figures.push(serde_json::from_slice(&output(worker.current_dir(&folder)).await?)?);
        }
        Ok(figures)
    };
    sandbox.scope(measure).await
}

/// Runs one job, in the folder of its series, and prints its figures.
pub(crate) async fn job(sandbox: &str, subject: &str, job: &str, size: usize) -> Result<()> {
    let sandbox = Sandboxes::new("data").get(sandbox).await?;
    let _awake = sandbox.wake().await?;
    let ms = match subject {
        "Repository" => on_repository(&sandbox, job).await?,
        "Output" => median_of(3, async || on_output(&sandbox, job, size * MB).await).await?,
        _ => median_of(3, async || on_file(&sandbox, job, size * MB).await).await?,
    };
    println!("{}", json!([ms, peak_kib(std::process::id())? / 1024.0]));
    Ok(sandbox.sleep().await?)
}

async fn on_repository(sandbox: &Sandbox, job: &str) -> Result<f64> {
    let (workspaces, repo) = (Workspaces::new("data"), Repo::new("./origin"));
    let pin = async || anyhow::Ok(workspaces.prepare(Some(&repo), None).await?.origin);
    match job {
        "first checkout" => {
            let check_out = async {
                anyhow::Ok(workspaces.provision(&pin().await?, Some(&repo), sandbox).await?)
            };
            time(check_out).await
        }
        "`glob`" => tool(sandbox, "glob", json!({"pattern": "1234.txt"}), "/1234.txt").await,
        "`grep`" => tool(sandbox, "grep", json!({"pattern": "^file 1234$"}), "/1234.txt").await,
        "diff" => {
            let change_a_tenth = "git ls-files '*0.txt' | xargs sed -i 1s/file/changed/";
            sandbox.exec(change_a_tenth).await?.check()?;
            time(workspaces.diff(&pin().await?, sandbox)).await
        }
        "push" => time(workspaces.push(&pin().await?, &repo, sandbox, "work", None)).await,
        "fork" => {
            let began = now();
            let fork = sandbox.fork(SandboxConfig::local()).await?;
            let ms = now() - began;
            fork.delete().await?;
            Ok(ms)
        }
        _ => bail!("there is no job {job}"),
    }
}

async fn on_output(sandbox: &Sandbox, job: &str, bytes: usize) -> Result<f64> {
    let command = format!("yes {} | head -c {bytes}", LINE.trim_end());
    match job {
        "`exec`" => time(async { sandbox.exec(command).await?.check() }).await,
        "the `exec` tool, live" => {
            tool(sandbox, "exec", json!({"command": command}), &format!("{bytes} bytes")).await
        }
        "a background process" => {
            let began = now();
            let process = sandbox.spawn(command).await?;
            process.wait().await?;
            ensure!(process.output(0).await?.total == bytes as u64, "output is missing");
            Ok(now() - began)
        }
        _ => bail!("there is no job {job}"),
    }
}

/// The tools work at the file's far end.
async fn on_file(sandbox: &Sandbox, job: &str, bytes: usize) -> Result<f64> {
    let lines = bytes / LINE.len();
    match job {
        "write" => time(sandbox.write_file("text", LINE.repeat(lines) + "last\n")).await,
        "read" => time(sandbox.read_file("text")).await,
        "upload" => time(sandbox.upload("other", tokio::io::repeat(0).take(bytes as u64))).await,
        "download" => {
            time(tokio::io::copy(&mut sandbox.open_file("text").await?, &mut tokio::io::sink()))
                .await
        }
        "`read_file`" => {
            tool(sandbox, "read_file", json!({"path": "text", "offset": lines}), "last").await
        }
        "`edit_file`" => {
            let edit = json!({"path": "text", "old": "last", "new": "last!"});
            tool(sandbox, "edit_file", edit, "Edited").await
        }
        "`grep`" => {
            tool(sandbox, "grep", json!({"path": "text", "pattern": "^last"}), "last").await
        }
        _ => bail!("there is no job {job}"),
    }
}

async fn tool(sandbox: &Sandbox, name: &str, input: Value, expected: &str) -> Result<f64> {
    let (began, options) = (now(), CallOptions::new().on_output(|_| {}));
    let text = Toolbox::default().call(sandbox, name, input, options).await.text;
    ensure!(text.contains(expected), "{name} said: {text:.500}");
    Ok(now() - began)
}

/// A bare repository with one commit of files of 2 KB, 50 to a folder.
async fn make_repository(path: &Path, files: usize) -> Result<()> {
    let mut script =
        String::from("commit refs/heads/main\ncommitter A <a@example.com> 0 +0000\ndata 0\n");
    for file in 0..files {
        let text = format!("file {file}\n{}", LINE.repeat(40));
        writeln!(script, "M 100644 inline {}/{file}.txt\ndata {}\n{text}", file / 50, text.len())?;
    }
    std::fs::write(path.with_extension("import"), script)?;
    let import =
        r#"git init -q --bare -b main "$0" && git -C "$0" fast-import --quiet <"$0.import""#;
    output(Command::new("sh").args(["-c", import]).arg(path)).await.map(drop)
}
