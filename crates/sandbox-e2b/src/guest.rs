//! Our guest in an E2B sandbox, by way of `guest.sh`.

use std::time::Duration;

use outboard_driver::remote::one_line;
use outboard_driver::{Connection, Error, Result, Settings, Target, User, guest::Program};

use super::attach;
use super::envd::{Envd, Event, Events};

const SCRIPT: &str = include_str!("guest.sh");
/// The script's exit code for "not now".
const DECLINED: i64 = 64;
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(60);
/// Every E2B template has this user.
const TEMPLATE_USER: &str = "user";

/// How a run of the script went.
enum Outcome {
    End,
    Declined,
    /// It has become `guest relay`.
    Attached(Connection),
}

impl Envd {
    /// Ends any guest that runs, and starts one as a daemon. Uploads it unless this build's is there.
    pub(super) async fn boot(&self, boot: &str, target: &Target) -> Result<()> {
        let program = Program::embedded()?;
        let (size, read_only) =
            (program.bytes.len().to_string(), target.settings.read_only.to_string());
        let user = match &target.settings.user {
            User::Named(user) => user,
            User::Unprivileged | User::OfImage => TEMPLATE_USER,
        };
        let privileges = privileges(&target.settings);
        let mut arguments = vec!["boot", boot, program.digest, &size, user, &read_only];
        arguments.extend(privileges.iter().map(String::as_str));
        let boot = async || match self.run(&arguments).await {
            Err(Error::Failed(reason)) => {
                Err(Error::StartFailed(format!("in the template named in `image`: {reason}")))
            }
            reached => Ok(matches!(reached?, Outcome::End)),
        };
        if !target.fresh && boot().await? {
            return Ok(());
        }
        self.upload(&format!("/.outboard/{}", program.digest), program.bytes).await?;
        let incomplete = || Error::StartFailed("its guest did not arrive whole".into());
        boot().await?.then_some(()).ok_or_else(incomplete)
    }

    /// Starts `guest relay`, in place of any earlier one. `None` if no guest runs.
    pub(super) async fn connect(&self) -> Result<Option<Connection>> {
        match self.run(&["relay"]).await? {
            Outcome::Attached(pipe) => Ok(Some(pipe)),
            Outcome::End | Outcome::Declined => Ok(None),
        }
    }

    /// Ends the guest and its commands. False if a boot other than the one named runs.
    pub(super) async fn halt(&self, boot: Option<&str>) -> Result<bool> {
        Ok(matches!(self.run(&["halt", boot.unwrap_or_default()]).await?, Outcome::End))
    }

    async fn run(&self, verb: &[&str]) -> Result<Outcome> {
        // Among equal tags envd chooses at random.
        let tag = format!("outboard-{}-{}", verb[0], uuid::Uuid::new_v4().simple());
        let arguments = [&["-c", SCRIPT, "outboard"], verb].concat();
        let run = async { self.follow(self.start(&tag, &arguments).await?, &tag).await };
        let too_slow = |_| {
            Error::Disconnected(format!("the E2B sandbox did not answer in {SCRIPT_TIMEOUT:?}"))
        };
        tokio::time::timeout(SCRIPT_TIMEOUT, run).await.map_err(too_slow)?
    }

    async fn follow(&self, mut events: Events, tag: &str) -> Result<Outcome> {
        let mut stderr = Vec::new();
        loop {
            match events.next().await? {
                Event::Stdout(bytes) => {
                    let Some(first) = bytes.strip_prefix(b"\n") else { continue };
                    let pipe = attach::pipe(self.clone(), tag.to_owned(), events, first.to_vec());
                    return Ok(Outcome::Attached(pipe));
                }
                Event::Stderr(bytes) if stderr.len() < 4096 => stderr.extend(bytes),
                Event::Stderr(_) => {}
                Event::Exited(0) => return Ok(Outcome::End),
                Event::Exited(DECLINED) => return Ok(Outcome::Declined),
                Event::Exited(code) => {
                    return Err(Error::Failed(format!("{} (exit code {code})", one_line(&stderr))));
                }
            }
        }
    }
}

/// Options for `setpriv`.
fn privileges(settings: &Settings) -> Vec<String> {
    // The template's user belongs to groups that lead back to root, such as `sudo` and `docker`.
    let groups = if settings.user == User::OfImage { "--init-groups" } else { "--clear-groups" };
    let mut options = vec![groups.to_owned()];
    if let Some(kept) = &settings.capabilities {
        let kept: String =
            kept.iter().map(|name| format!(",+{}", name.to_ascii_lowercase())).collect();
        options.extend(["--inh-caps=-all".to_owned(), format!("--bounding-set=-all{kept}")]);
    }
    options.extend(settings.no_new_privileges.then(|| "--no-new-privs".to_owned()));
    options
}
