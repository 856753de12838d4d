//! The agent's work as a patch. Git runs in the sandbox, never on the backend.

use std::time::Duration;

use outboard_sandbox::Sandbox;

use crate::script::{Job, TIME_LIMIT, with_snapshot};
use crate::{Error, Origin};

const PATCH_MEGABYTES: u64 = 64;

pub(crate) async fn diff(origin: &Origin, sandbox: &Sandbox) -> Result<Vec<u8>, Error> {
    let kind = match (&origin.repo, &origin.dir) {
        (Some(_), _) => "repo",
        (None, Some(_)) => "dir",
        (None, None) => "nothing",
    };
    let variables =
        [("OUTBOARD_ORIGIN", kind), ("OUTBOARD_START", origin.commit().unwrap_or_default())];
    let job = Job::new(sandbox, "make the diff");
    let mut patch = Vec::new();
    let made = async {
        let path = job.run(with_snapshot!("scripts/diff.sh"), &variables, TIME_LIMIT).await?;
        job.download(&path, &mut patch, "patch", PATCH_MEGABYTES).await
    };
    let made = made.await;
    job.clean_up().await;
    made.map(|()| patch)
}

/// Records the first state of a `dir`. An agent can work without that, so only `diff` tells why it is missing.
pub(crate) async fn take_baseline(sandbox: &Sandbox) -> Result<(), Error> {
    let job = Job::new(sandbox, "record the folder's first state");
    match job.run(with_snapshot!("scripts/baseline.sh"), &[], Duration::from_secs(60)).await {
        Err(error @ Error::Sandbox(_)) => Err(error),
        _ => Ok(()),
    }
}
