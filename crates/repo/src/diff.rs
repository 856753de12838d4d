//! The agent's work as a patch. Git runs in the sandbox, never on the backend.

use outboard_sandbox::unstable::was_lost;
use outboard_sandbox::{Sandbox, State};

use crate::report::{IGNORED_FILES, Report, lost_warning};
use crate::script::{BASELINE, DIFF, Job, TIME_LIMIT};
use crate::{Error, Origin, Warning};

const PATCH_MEGABYTES: u64 = 64;
const WARNING_MARK: &str = "# warning ";

/// The changes to a workspace, and what they lack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diff {
    /// For `git apply`. It is empty if nothing has changed.
    pub patch: Vec<u8>,
    /// The work that is not in the patch.
    pub warnings: Vec<Warning>,
}

impl Diff {
    /// Drops the warning about ignored files, which nearly every build gives.
    #[must_use]
    pub fn without_ignored(mut self) -> Self {
        self.warnings.retain(|warning| warning.code != IGNORED_FILES);
        self
    }

    /// The patch, after a line `# warning CODE: MESSAGE` for each warning. `git apply` skips those lines.
    pub fn into_bytes(self) -> Vec<u8> {
        let line = |Warning { code, message }| format!("{WARNING_MARK}{code}: {message}\n");
        let mut bytes = self.patch;
        bytes.splice(..0, self.warnings.into_iter().flat_map(|it| line(it).into_bytes()));
        bytes
    }

    /// Reads what [`Diff::into_bytes`] gives.
    pub fn from_bytes(mut bytes: Vec<u8>) -> Self {
        let (mut warnings, mut length) = (Vec::new(), 0);
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            let text = str::from_utf8(line).ok().and_then(|it| it.strip_prefix(WARNING_MARK));
            let Some((code, message)) = text.and_then(|it| it.split_once(": ")) else { break };
            warnings.push(Warning::new(code, message.trim_end()));
            length += line.len();
        }
        bytes.drain(..length);
        Self { patch: bytes, warnings }
    }
}

pub(crate) async fn diff(origin: &Origin, sandbox: &Sandbox) -> Result<Diff, Error> {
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
        let report = Report::parse(&job.run(DIFF, &variables, TIME_LIMIT).await?);
        let (path, mut patch) = (report.value("result").unwrap_or_default(), Vec::new());
        job.download(path, &mut patch, "patch", PATCH_MEGABYTES).await?;
        let mut warnings = report.warnings("diff");
        warnings.extend(was_lost(sandbox).await?.then(|| lost_warning("diff")));
        Ok(Diff { patch, warnings })
    };
    let made = made.await;
    job.clean_up().await;
    made
}

/// Records the first state of a `dir`. An agent can work without that, so a failure is only a warning.
pub(crate) async fn take_baseline(
    origin: &Origin,
    sandbox: &Sandbox,
) -> Result<Vec<Warning>, Error> {
    let job = Job::new(sandbox, "record the folder's first state");
    let variables = [("OUTBOARD_PREFIX", origin.prefix())];
    match job.run(BASELINE, &variables, TIME_LIMIT).await {
        Err(error @ Error::Sandbox(_)) => Err(error),
        // Without git nobody expects a diff.
        Ok(_) | Err(Error::GitMissingInSandbox) => Ok(Vec::new()),
        Err(error) => Ok(vec![Warning::new(
            "no_baseline",
            format!("This session will have no diff: {error}."),
        )]),
    }
}
