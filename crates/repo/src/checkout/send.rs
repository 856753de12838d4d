//! Sends one repository of a checkout to the sandbox.
//!
//! The backend makes the pack and its index, so the sandbox only writes files, and needs no git for that.

use std::fs;
use std::path::Path;

use futures_util::future::try_join_all;
use outboard_sandbox::Sandbox;

use super::gather::Repository;
use crate::git::Git;
use crate::repo::{Author, object_format};
use crate::{Error, Result, lfs};

const UPLOADS_AT_ONCE: usize = 8;

/// The repository's git folder in the sandbox.
struct GitDir<'a> {
    sandbox: &'a Sandbox,
    path: &'a str,
}

/// With `as_tar`, for a sandbox without git, the files are sent too.
pub(super) async fn send(
    repository: &Repository,
    author: &Author,
    sandbox: &Sandbox,
    as_tar: bool,
) -> Result<()> {
    let Repository { commit, branch, .. } = repository;
    let to = GitDir { sandbox, path: &repository.git_dir };
    let head = branch.as_ref().map_or(commit.clone(), |branch| format!("ref: refs/heads/{branch}"));
    to.write("HEAD", format!("{head}\n")).await?;
    to.write("config", config(repository, author)).await?;
    to.write("outboard/lfs", lfs::FILTER.to_owned()).await?;
    if commit.is_empty() {
        return Ok(());
    }
    if !repository.path.is_empty() {
        let link = format!("gitdir: {}{}\n", up_from(&repository.path), repository.git_dir);
        sandbox.write_file(format!("./{}.git", repository.path), link).await?;
    }
    // The last of these keeps the commit, for diffs, whatever the agent does to its branches.
    let branches =
        branch.iter().flat_map(|name| [format!("heads/{name}"), format!("remotes/origin/{name}")]);
    let refs =
        branches.chain(["outboard/start".to_owned()]).map(|name| format!("{commit} refs/{name}\n"));
    to.write("packed-refs", String::from_iter(refs)).await?;
    send_history(repository, &to).await?;
    send_lfs_objects(repository, &to).await?;
    if as_tar { send_files(repository, &to).await } else { Ok(()) }
}

async fn send_history(repository: &Repository, to: &GitDir<'_>) -> Result<()> {
    let scratch = repository.scratch.path();
    let git = Git::new(scratch, "pack-objects -q --revs --delta-base-offset");
    let pack =
        git.args([scratch.join("pack")]).input(&format!("{}\n", repository.commit))?.text().await?;
    for name in [format!("pack-{pack}.pack"), format!("pack-{pack}.idx")] {
        to.upload(format!("objects/pack/{name}"), &scratch.join(&name)).await?;
    }
    if scratch.join("shallow").exists() {
        to.upload("shallow".to_owned(), &scratch.join("shallow")).await?;
    }
    Ok(())
}

async fn send_lfs_objects(repository: &Repository, to: &GitDir<'_>) -> Result<()> {
    let objects: Vec<_> = repository.lfs_objects.iter().collect();
    for batch in objects.chunks(UPLOADS_AT_ONCE) {
        let mut uploads = Vec::new();
        for (pointer, file) in batch {
            uploads.push(to.upload(pointer.object_path(), file));
        }
        try_join_all(uploads).await?;
    }
    if repository.lfs_files.plain.is_empty() {
        return Ok(());
    }
    // The filter would make these look changed.
    let rules =
        repository.lfs_files.plain.iter().map(|path| format!("{} -filter\n", exact_pattern(path)));
    to.write("info/attributes", String::from_iter(rules)).await
}

/// The index goes along, in case `setup` installs git.
async fn send_files(repository: &Repository, to: &GitDir<'_>) -> Result<()> {
    let scratch = repository.scratch.path();
    let info = scratch.join("info");
    let whole_and_unchanged = "* -export-ignore -export-subst\n";
    fs::create_dir_all(&info)
        .and_then(|()| fs::write(info.join("attributes"), whole_and_unchanged))
        .map_err(Error::io(&info))?;
    let archive = scratch.join("files.tar");
    let git = Git::new(scratch, "archive --format=tar -o").args([&archive]);
    git.args([&repository.commit]).output().await?;
    to.upload("outboard/files.tar".to_owned(), &archive).await?;
    to.upload("index".to_owned(), &scratch.join("index")).await?;

    let mut lfs_files = String::new();
    for (path, pointer) in &repository.lfs_files.pointers {
        if repository.lfs_objects.contains_key(pointer) && !path.contains('\n') {
            lfs_files += &format!("{}\n{path}\n", pointer.object_path());
        }
    }
    to.write("outboard/lfs-files", lfs_files).await
}

impl GitDir<'_> {
    async fn write(&self, name: &str, content: String) -> Result<()> {
        self.sandbox.write_file(format!("{}/{name}", self.path), content).await?;
        Ok(())
    }

    async fn upload(&self, name: String, from: &Path) -> Result<()> {
        let file = tokio::fs::File::open(from).await.map_err(Error::io(from))?;
        self.sandbox.upload(format!("{}/{name}", self.path), file).await?;
        Ok(())
    }
}

fn config(repository: &Repository, author: &Author) -> String {
    let mut config = match object_format(&repository.commit) {
        "sha1" => "[core]\n\trepositoryformatversion = 0\n".to_owned(),
        format => format!(
            "[extensions]\n\tobjectformat = {format}\n[core]\n\trepositoryformatversion = 1\n"
        ),
    };
    config += "\tfilemode = true\n\tbare = false\n";
    if !repository.path.is_empty() {
        let work_tree =
            format!("{}{}", up_from(&repository.git_dir), repository.path.trim_end_matches('/'));
        config += &format!("\tworktree = {}\n", quoted(&work_tree));
    }
    let (name, email) = (quoted(&author.name), quoted(&author.email));
    config += &format!("[user]\n\tname = {name}\n\temail = {email}\n");

    // Where git-lfs is installed, its `filter.lfs.process` takes the place of these two commands.
    let filter =
        |mode| quoted(&format!(r#"sh "$(git rev-parse --git-common-dir)/outboard/lfs" {mode}"#));
    let (clean, smudge) = (filter("clean"), filter("smudge"));
    config += &format!("[filter \"lfs\"]\n\tclean = {clean}\n\tsmudge = {smudge}\n");
    config += "\trequired = true\n[lfs]\n\tskipdownloaderrors = true\n";

    // A path on the backend means nothing in the sandbox.
    if repository.remote.path().is_none() {
        config += &format!("[remote \"origin\"]\n\turl = {}\n", quoted(&repository.remote.url));
        config += "\tfetch = +refs/heads/*:refs/remotes/origin/*\n";
    }
    for name in &repository.submodules {
        config += &format!("[submodule {}]\n\tactive = true\n", quoted(name));
    }
    config
}

fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

/// A pattern of `.gitattributes` for this path alone.
fn exact_pattern(path: &str) -> String {
    let escape = |c: char| "\\*?[".contains(c).then_some('\\').into_iter().chain([c]);
    quoted(&format!("/{}", path.chars().flat_map(escape).collect::<String>()))
}

/// The way from a folder back to the workspace.
fn up_from(folder: &str) -> String {
    "../".repeat(Path::new(folder).components().count())
}
