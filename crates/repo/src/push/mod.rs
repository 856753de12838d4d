//! The agent's work as a branch: a bundle from the sandbox is checked in quarantine, then pushed by the backend.

mod bundle;
mod gitlinks;
mod lfs;

use std::path::Path;

use outboard_api::unstable::IGNORED_FILES;
use outboard_sandbox::State;
use outboard_sandbox::unstable::was_lost;

use crate::access::Access;
use crate::advertised::Advertised;
use crate::error::one_line;
use crate::git::Git;
use crate::mirror::Mirror;
use crate::origin::Checkout;
use crate::repo::check_ref_name;
use crate::report::{Report, lost_warning};
use crate::script::{BUNDLE, Job};
use crate::{Error, Pushed, Result, Warning};

const MESSAGE_LIMIT: usize = 64 * 1024;
const LOST: &str =
    "the sandbox was lost (`sandbox_lost`), and with it any work that had not been pushed";

/// A request to push, once checked.
pub(crate) struct Push<'a> {
    branch: &'a str,
    message: &'a str,
}

/// The commits that have arrived from the sandbox.
struct Incoming<'a> {
    access: &'a Access<'a>,
    quarantine: &'a Path,
    /// Empty if the repository was.
    start: &'a str,
    commit: &'a str,
}

impl<'a> Push<'a> {
    pub(crate) fn new(branch: &'a str, message: Option<&'a str>) -> Result<Self> {
        let branch =
            check_ref_name("branch", branch.strip_prefix("refs/heads/").unwrap_or(branch))?;
        if branch == "HEAD" || branch.starts_with("refs/") {
            let problem = "must be the name of a branch, such as `fix/login`";
            return Err(Error::invalid("branch", problem));
        }
        let message = message.map(str::trim).filter(|message| !message.is_empty());
        let message = message.unwrap_or("Add the agent's changes");
        if message.len() > MESSAGE_LIMIT || message.contains('\0') {
            return Err(Error::invalid("message", "must be text of at most 64 KB"));
        }
        Ok(Self { branch, message })
    }

    pub(crate) async fn run(
        &self,
        mirror: &Mirror,
        checkout: &Checkout,
        access: &Access<'_>,
    ) -> Result<Pushed> {
        let (remote, sandbox) = (access.root, access.sandbox);
        let name = format!("refs/heads/{}", self.branch);
        let advertised = Advertised::list(remote, std::slice::from_ref(&name)).await?;
        let info = sandbox.info().await?;
        match info.state {
            State::Lost => return Err(Error::NothingToPush(LOST.to_owned())),
            // `setup` may write files.
            State::None if info.config.setup.is_none() => {
                return Err(nothing_to_push(&Report::parse(""), was_lost(sandbox).await?));
            }
            _ => {}
        }
        let (start, author) = (checkout.commit.as_deref().unwrap_or_default(), &checkout.author);
        let tip = advertised.commit(&name).unwrap_or_default();
        let variables = [
            ("OUTBOARD_START", start),
            ("OUTBOARD_TIP", tip),
            ("OUTBOARD_MESSAGE", self.message),
            ("GIT_AUTHOR_NAME", &author.name),
            ("GIT_AUTHOR_EMAIL", &author.email),
            ("GIT_COMMITTER_NAME", &author.name),
            ("GIT_COMMITTER_EMAIL", &author.email),
        ];
        let quarantine = mirror.scratch_repository(start).await?;
        let job = Job::new(sandbox, "push");
        let received = async {
            let report = Report::parse(&job.run(BUNDLE, &variables).await?);
            if let Some((commit, path)) = report.value("head").zip(report.value("result")) {
                bundle::receive(&job, commit, path, quarantine.path()).await?;
            }
            Ok(report)
        };
        let report = match received.await {
            // Cleaning up would start a new one.
            Err(Error::Sandbox(outboard_sandbox::Error::Lost)) => {
                return Err(Error::NothingToPush(LOST.to_owned()));
            }
            report => {
                job.clean_up().await;
                report?
            }
        };
        if let Some(paths) = report.names("submodule") {
            let why = format!("a branch cannot hold changes inside submodules: {paths}");
            return Err(Error::Incomplete(why));
        }

        let was_lost = was_lost(sandbox).await?;
        let has_other_work = report.left_out().any(|(code, _)| code != IGNORED_FILES);
        let commit = report.value("result").and(report.value("head"));
        let Some(commit) = commit.filter(|commit| *commit != tip || !has_other_work) else {
            return Err(nothing_to_push(&report, was_lost));
        };
        let mut warnings = report.warnings("push");
        warnings.extend(was_lost.then(|| lost_warning("push")));
        if commit == tip {
            // No error, since this may repeat a request whose answer was lost.
            let message =
                format!("There was nothing to push: `{}` has this commit already.", self.branch);
            warnings.insert(0, Warning::new("nothing_to_push", message));
        } else {
            let incoming = Incoming { access, quarantine: quarantine.path(), start, commit };
            gitlinks::check(&incoming).await?;
            warnings.extend(lfs::upload(&incoming).await?);
            self.send(&incoming).await?;
        }
        Ok(Pushed::new(commit.to_owned(), warnings))
    }

    async fn send(&self, incoming: &Incoming<'_>) -> Result<()> {
        let remote = incoming.access.root;
        let git = Git::new(incoming.quarantine, "push --porcelain").remote(remote);
        let finished =
            git.args([format!("{}:refs/heads/{}", incoming.commit, self.branch)]).finish().await?;
        let Some(detail) = finished.error else { return Ok(()) };
        let report = String::from_utf8_lossy(&finished.stdout);
        let branch = self.branch.to_owned();
        let rejected = report.lines().find(|line| line.starts_with('!'));
        match rejected.and_then(|line| line.rsplit('\t').next()) {
            Some(summary) if summary.starts_with("[rejected]") => Err(Error::Diverged { branch }),
            Some(summary) => {
                let detail = one_line(&format!("{} {detail}", remote.scrub(summary)));
                Err(Error::PushRefused { branch, detail })
            }
            None => Err(remote.failure(detail)),
        }
    }
}

impl Incoming<'_> {
    /// The new commits, as arguments for `git rev-list`.
    fn range(&self) -> Vec<String> {
        let start = (!self.start.is_empty()).then(|| format!("^{}", self.start));
        [self.commit.to_owned()].into_iter().chain(start).collect()
    }
}

fn nothing_to_push(report: &Report, was_lost: bool) -> Error {
    let first = if was_lost { LOST } else { "the workspace has no new commit and no changed file" };
    let mut reasons = vec![first.to_owned()];
    reasons.extend(report.left_out().map(|(_, what)| format!("a push leaves out {what}")));
    Error::NothingToPush(reasons.join("; "))
}
