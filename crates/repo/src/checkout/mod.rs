//! Fills a sandbox with a commit, its submodules and its LFS files. The backend fetches all of them.

mod gather;
mod send;

use self::gather::{Repository, gather};
use crate::access::Access;
use crate::mirror::Mirror;
use crate::origin::Checkout;
use crate::script::Job;
use crate::{Result, Warning};

/// Returns what could not be fetched.
pub(crate) async fn check_out(
    mirror: &Mirror,
    checkout: &Checkout,
    access: &Access<'_>,
) -> Result<Vec<Warning>> {
    let sandbox = access.sandbox;
    let job = Job::new(sandbox, "check out `repo`");
    let next = job.run(include_str!("../scripts/checkout_begin.sh"), &[]).await?;
    if next == "done" {
        return Ok(Vec::new());
    }
    let (repositories, warnings) = gather(mirror, checkout, access).await?;
    for repository in &repositories {
        send::send(repository, &checkout.author, sandbox, next == "tar").await?;
        let Repository { path, git_dir, commit, .. } = repository;
        let variables = [
            ("OUTBOARD_PATH", &**path),
            ("OUTBOARD_GIT_DIR", git_dir),
            ("OUTBOARD_START", commit),
            ("OUTBOARD_HAS_ALL_LFS", if repository.has_all_lfs_objects() { "yes" } else { "" }),
        ];
        job.run(include_str!("../scripts/checkout_end.sh"), &variables).await?;
    }
    sandbox.write_file(".git/outboard/complete", "\n").await?;
    Ok(warnings)
}
