//! Our guest in an E2B sandbox, by way of `guest.sh`.

use std::time::Duration;

use tokio::io::DuplexStream;

use super::{
    envd::{Envd, Event, Events},
    pipe,
};
use crate::{
    Error, Result,
    config::{Resolved, User},
    drivers::{Target, remote::one_line},
    link::GuestProgram,
};

const SCRIPT: &str = include_str!("guest.sh");
/// The script's exit code for "not now".
const DECLINED: i32 = 64;
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(60);
/// Every E2B template has this user.
const TEMPLATE_USER: &str = "user";

pub(super) struct Guest {
    envd: Envd,
}

/// How far the script came.
enum Reached {
    End,
    Declined,
    /// It has become a relay.
    Relay(DuplexStream),
}

impl Guest {
    pub(super) fn new(envd: Envd) -> Self {
        Self { envd }
    }

    /// Ends any guest that runs, and starts one as a daemon. Uploads it unless this build's is there.
    pub(super) async fn boot(&self, boot: &str, target: &Target) -> Result<()> {
        let program = GuestProgram::embedded().map_err(Error::Unavailable)?;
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
            reached => Ok(matches!(reached?, Reached::End)),
        };
        if !target.fresh && boot().await? {
            return Ok(());
        }
        self.envd.upload(&format!("/.outboard/{}", program.digest), program.bytes).await?;
        boot()
            .await?
            .then_some(())
            .ok_or_else(|| Error::StartFailed("its guest did not arrive whole".into()))
    }

    /// A new relay, in place of any other. `None` if no guest runs.
    pub(super) async fn connect(&self) -> Result<Option<DuplexStream>> {
        match self.run(&["relay"]).await? {
            Reached::Relay(pipe) => Ok(Some(pipe)),
            Reached::End | Reached::Declined => Ok(None),
        }
    }

    /// Ends the guest and its commands. False if a boot other than the one named runs.
    pub(super) async fn halt(&self, boot: Option<&str>) -> Result<bool> {
        Ok(matches!(self.run(&["halt", boot.unwrap_or_default()]).await?, Reached::End))
    }

    async fn run(&self, verb: &[&str]) -> Result<Reached> {
        // Among equal tags envd chooses at random.
        let tag = format!("outboard-{}-{}", verb[0], uuid::Uuid::new_v4().simple());
        let arguments = [&["-c", SCRIPT, "outboard"], verb].concat();
        let run = async { self.follow(self.envd.start(&tag, &arguments).await?, &tag).await };
        let too_slow = |_| {
            Error::Disconnected(format!("the E2B sandbox did not answer in {SCRIPT_TIMEOUT:?}"))
        };
        tokio::time::timeout(SCRIPT_TIMEOUT, run).await.map_err(too_slow)?
    }

    async fn follow(&self, mut events: Events, tag: &str) -> Result<Reached> {
        let mut complaint = Vec::new();
        loop {
            match events.next().await? {
                Event::Stdout(bytes) => {
                    let Some(first) = bytes.strip_prefix(b"\n").map(<[u8]>::to_vec) else {
                        continue;
                    };
                    let (envd, tag) = (self.envd.clone(), tag.to_owned());
                    return Ok(Reached::Relay(
                        pipe::Relay { envd, tag, events, first }.into_pipe(),
                    ));
                }
                Event::Stderr(bytes) if complaint.len() < 4096 => complaint.extend(bytes),
                Event::Stderr(_) => {}
                Event::Exited(0) => return Ok(Reached::End),
                Event::Exited(DECLINED) => return Ok(Reached::Declined),
                Event::Exited(code) => {
                    return Err(Error::Failed(format!(
                        "{} (exit code {code})",
                        one_line(&complaint)
                    )));
                }
            }
        }
    }
}

/// Options for `setpriv`.
fn privileges(settings: &Resolved) -> Vec<String> {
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
