//! The agent's work as a patch. Git runs in the sandbox, never on the backend.

use outboard_sandbox::unstable::was_lost;
use outboard_sandbox::{Sandbox, State};

use crate::report::{Report, lost_warning};
use crate::script::{BASELINE, DIFF, Job};
use crate::{Diff, Error, Origin, Result, Warning};

const PATCH_MEGABYTES: u64 = 64;

pub(crate) async fn diff(origin: &Origin, sandbox: &Sandbox) -> Result<Diff> {
    if sandbox.info().await?.state == State::None && !was_lost(sandbox).await? {
        return Ok(Diff::default());
    }
    let kind = match (&origin.repo, &origin.dir) {
        (Some(_), _) => "repo",
        (None, Some(_)) => "dir",
        (None, None) => "nothing",
    };
    let variables = [
        ("OUTBOARD_ORIGIN", kind),
        ("OUTBOARD_START", origin.commit().unwrap_or_default()),
        ("OUTBOARD_PREFIX", origin.prefix()),
    ];
    let job = Job::new(sandbox, "make the diff");
    let made = async {
        let report = Report::parse(&job.run(DIFF, &variables).await?);
        let (path, mut patch) = (report.value("result").unwrap_or_default(), Vec::new());
        job.download(path, &mut patch, "patch", PATCH_MEGABYTES).await?;
        let mut warnings = report.warnings("diff");
        warnings.extend(was_lost(sandbox).await?.then(|| lost_warning("diff")));
        Ok(Diff::new(patch, warnings))
    };
    let made = made.await;
    job.clean_up().await;
    made
}

/// Records the first state of a `dir`. An agent can work without that, so a failure is only a warning.
pub(crate) async fn take_baseline(origin: &Origin, sandbox: &Sandbox) -> Result<Vec<Warning>> {
    let job = Job::new(sandbox, "record the folder's first state");
    match job.run(BASELINE, &[("OUTBOARD_PREFIX", origin.prefix())]).await {
        Err(error @ Error::Sandbox(_)) => Err(error),
        // Without git nobody expects a diff.
        Ok(_) | Err(Error::GitMissingInSandbox) => Ok(Vec::new()),
        Err(error) => Ok(vec![Warning::new(
            "no_baseline",
            format!("This session will have no diff: {error}."),
        )]),
    }
}
