//! Sends a commit and its history from the mirror to a sandbox.
//!
//! The backend makes the pack and its index, so the sandbox only writes files, and needs no git for that.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::path::Path;

use outboard_sandbox::Sandbox;

use crate::Error;
use crate::git::Git;
use crate::mirror::Mirror;
use crate::origin::Checkout;
use crate::repo::object_format;
use crate::script::{Job, TIME_LIMIT};

pub(crate) async fn check_out(
    mirror: &Mirror,
    checkout: &Checkout,
    sandbox: &Sandbox,
) -> Result<(), Error> {
    let job = Job::new(sandbox, "check out `repo`");
    let next = job.run(include_str!("scripts/checkout_begin.sh"), &[], TIME_LIMIT).await?;
    if next == "done" {
        return Ok(());
    }
    let commit = checkout.commit.as_deref().unwrap_or_default();
    let head = checkout
        .branch
        .as_ref()
        .map_or(commit.to_owned(), |branch| format!("ref: refs/heads/{branch}"));
    sandbox.write_file(".git/HEAD", format!("{head}\n")).await?;
    sandbox.write_file(".git/config", config(checkout)).await?;
    if !commit.is_empty() {
        // The last of these keeps the commit, for diffs, whatever the agent does to its branches.
        let branches = checkout
            .branch
            .iter()
            .flat_map(|name| [format!("heads/{name}"), format!("remotes/origin/{name}")]);
        let refs = branches
            .chain(["outboard/start".to_owned()])
            .map(|name| format!("{commit} refs/{name}\n"));
        sandbox.write_file(".git/packed-refs", refs.collect::<String>()).await?;

        let scratch = mirror.borrow(commit).await?;
        send_history(scratch.path(), commit, sandbox).await?;
        if next == "tar" {
            send_files(scratch.path(), commit, sandbox).await?;
        }
    }
    job.run(include_str!("scripts/checkout_end.sh"), &[("OUTBOARD_START", commit)], TIME_LIMIT)
        .await
        .map(drop)
}

async fn send_history(scratch: &Path, commit: &str, sandbox: &Sandbox) -> Result<(), Error> {
    let wanted = scratch.join("wanted");
    let wanted = fs::write(&wanted, format!("{commit}\n"))
        .and_then(|()| File::open(&wanted))
        .map_err(Error::io(&wanted))?;
    let git = Git::new(scratch, "pack-objects").args(["-q", "--revs", "--delta-base-offset"]);
    let pack = git.args([scratch.join("pack")]).stdin(wanted).text().await?;
    for name in [format!("pack-{pack}.pack"), format!("pack-{pack}.idx")] {
        send(&scratch.join(&name), sandbox, &format!(".git/objects/pack/{name}")).await?;
    }
    if scratch.join("shallow").exists() {
        send(&scratch.join("shallow"), sandbox, ".git/shallow").await?;
    }
    Ok(())
}

/// For a sandbox without git. The index goes along, in case `setup` installs it.
async fn send_files(scratch: &Path, commit: &str, sandbox: &Sandbox) -> Result<(), Error> {
    let info = scratch.join("info");
    let whole_and_unchanged = "* -export-ignore -export-subst\n";
    fs::create_dir_all(&info)
        .and_then(|()| fs::write(info.join("attributes"), whole_and_unchanged))
        .map_err(Error::io(&info))?;
    let archive = scratch.join("files.tar");
    Git::new(scratch, "archive")
        .args(["--format=tar", "-o"])
        .args([&archive])
        .args([commit])
        .output()
        .await?;
    Git::new(scratch, "read-tree").args([commit]).output().await?;
    send(&archive, sandbox, ".git/outboard/files.tar").await?;
    send(&scratch.join("index"), sandbox, ".git/index").await
}

async fn send(from: &Path, sandbox: &Sandbox, to: &str) -> Result<(), Error> {
    let file = tokio::fs::File::open(from).await.map_err(Error::io(from))?;
    sandbox.upload(to, file).await?;
    Ok(())
}

fn config(checkout: &Checkout) -> String {
    let quoted = |value: &str| format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""));
    let mut config = match object_format(checkout.commit.as_deref().unwrap_or_default()) {
        "sha1" => "[core]\n\trepositoryformatversion = 0\n".to_owned(),
        format => format!(
            "[extensions]\n\tobjectformat = {format}\n[core]\n\trepositoryformatversion = 1\n"
        ),
    };
    let (name, email) = (quoted(&checkout.author.name), quoted(&checkout.author.email));
    let _ = write!(
        config,
        "\tfilemode = true\n\tbare = false\n[user]\n\tname = {name}\n\temail = {email}\n"
    );
    // A path on the backend means nothing in the sandbox.
    if !checkout.url.starts_with('/') {
        let url = quoted(&checkout.url);
        let _ = write!(
            config,
            "[remote \"origin\"]\n\turl = {url}\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n"
        );
    }
    config
}
