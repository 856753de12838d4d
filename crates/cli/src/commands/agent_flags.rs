//! The flags that describe a new session, or change one that exists.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::Path;

use clap::Args;
use outboard::tools::Toolbox;
use outboard_client::sandbox::SandboxConfig;
use outboard_client::{
    Agent, Approval, Effort, Error, Harness, Limits, NewSession, Repo, SessionUpdate, ToolGroup,
    Vision,
};

use super::parse_value;
use super::sandbox_flags::SandboxFlags;
use crate::backend::last;
use crate::failure::Failure;
use crate::settings::{Settings, variable};
use crate::terminal::{self, format};

/// The flags that only a new session can take, by the names of their fields.
const NEW_SESSION_ONLY: [&str; 15] = [
    "agent",
    "harness",
    "instructions",
    "tools",
    "mcp",
    "vision_model",
    "vision",
    "browser",
    "repo",
    "reference",
    "dir",
    "sandbox",
    "image",
    "mount",
    "setup",
];

#[derive(Args)]
#[command(next_help_heading = "Agent")]
pub(crate) struct AgentFlags {
    /// Go on with this session, or with the one last used in this folder if it is `last`
    #[arg(short, long, value_name = "ID", conflicts_with_all = NEW_SESSION_ONLY)]
    pub session: Option<String>,
    /// Start from [agents.NAME] in the settings
    #[arg(short, long, value_name = "NAME")]
    agent: Option<String>,
    /// Such as anthropic/claude-sonnet-5-6 [env: OUTBOARD_MODEL]
    #[arg(short, long, value_name = "PROVIDER/ID")]
    pub model: Option<String>,
    /// none, low, medium, high, xhigh or max
    #[arg(long, value_name = "LEVEL")]
    pub effort: Option<Effort>,
    /// The loop that runs the agent: native, fx, claude-code or codex
    #[arg(long, value_name = "NAME")]
    harness: Option<Harness>,
    /// Added to the system prompt, in place of the instructions of --agent
    #[arg(long, value_name = "TEXT")]
    instructions: Option<String>,
    /// Some of shell,files,processes,subagents,browser; or none
    #[arg(long, value_name = "GROUPS", value_parser = groups)]
    tools: Option<Groups>,
    /// Use the tools of these [mcp.NAME] servers in the settings
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    mcp: Vec<String>,
    /// The model that describes the browser's images [env: OUTBOARD_VISION_MODEL]
    #[arg(long, value_name = "PROVIDER/ID")]
    vision_model: Option<String>,
    /// How those images reach the model: describe or direct
    #[arg(long, value_name = "HOW", value_parser = parse_value::<Vision>)]
    vision: Option<Vision>,
    /// allow, ask or deny: for every tool, or for one tool or group (repeatable)
    #[arg(long, value_name = "[TOOL=]RULE", value_parser = rule)]
    approval: Vec<(String, Approval)>,
    /// End the turn after this many model calls [default: 500]
    #[arg(long, value_name = "COUNT")]
    max_steps: Option<NonZeroU32>,
    /// End the turn after this many seconds, not counting waits for your approval
    #[arg(long, value_name = "SECONDS")]
    max_seconds: Option<NonZeroU32>,
    /// End the turn before the session would cost more than this many US dollars
    #[arg(long, value_name = "DOLLARS", value_parser = dollars)]
    max_usd: Option<f64>,
    /// Wait out a provider's rate limit or outage for this long [default: 1800]
    #[arg(long, value_name = "SECONDS")]
    retry_seconds: Option<u32>,
    /// The session's title [default: the start of the prompt]
    #[arg(long)]
    title: Option<String>,
    /// Work in a checkout of this repository; a token is read from OUTBOARD_REPO_TOKEN
    #[arg(long, value_name = "URL|PATH", conflicts_with = "dir")]
    repo: Option<String>,
    /// The branch, tag or commit of --repo to start from
    #[arg(long = "ref", value_name = "REF", requires = "repo")]
    reference: Option<String>,
    #[command(flatten)]
    sandbox_flags: SandboxFlags,
}

#[derive(Clone)]
struct Groups(Vec<ToolGroup>);

impl AgentFlags {
    pub(crate) fn new_session(&self, settings: &Settings) -> Result<NewSession, Failure> {
        let mut agent = Agent::default();
        // A server knows nothing of this process's environment. A named agent's own model comes first.
        agent.model = self
            .model
            .clone()
            .or_else(|| variable("OUTBOARD_MODEL").filter(|_| self.agent.is_none()));
        (agent.effort, agent.harness, agent.limits) = (self.effort, self.harness, self.limits());
        agent.instructions = self.instructions.clone();
        agent.tools = self.tools.clone().map(|groups| groups.0);
        agent.mcp = Some(self.mcp.clone()).filter(|servers| !servers.is_empty());
        if self.sandbox_flags.browser {
            if self.agent.is_some() && agent.tools.is_none() {
                return Err(Failure::usage(
                    "with --agent, --browser needs --tools; or add browser to the agent's `tools`",
                ));
            }
            agent.tools.get_or_insert_with(|| ToolGroup::DEFAULT.to_vec()).push(ToolGroup::Browser);
        }
        let browses = agent.tools.iter().flatten().any(|group| *group == ToolGroup::Browser);
        let has_vision_flag = self.vision_model.is_some() || self.vision.is_some();
        if has_vision_flag && !browses && (self.agent.is_none() || agent.tools.is_some()) {
            return Err(Failure::usage(
                "--vision and --vision-model apply only to the browser's images; add --browser",
            ));
        }
        let from_variable =
            || variable("OUTBOARD_VISION_MODEL").filter(|_| browses && self.agent.is_none());
        (agent.vision_model, agent.vision) =
            (self.vision_model.clone().or_else(from_variable), self.vision);
        agent.approval = Some(self.rules()).filter(|rules| !rules.is_empty());
        agent.repo = self.repo.as_deref().map(|url| self.repository(url, settings)).transpose()?;
        agent.sandbox = Some(self.sandbox_flags.config(settings)?)
            .filter(|config| *config != SandboxConfig::default());
        let mut new = NewSession::new(agent);
        (new.base, new.title) = (self.agent.clone(), self.title.clone());
        new.metadata = last::labels();
        Ok(new)
    }

    /// What the flags change in a session that exists. The model and the effort go with a message.
    pub(crate) fn update(&self) -> Result<Option<SessionUpdate>, Failure> {
        let mut update = SessionUpdate::default();
        (update.title, update.limits, update.approval) =
            (self.title.clone(), self.limits(), self.rules());
        update.sandbox = self.sandbox_flags.changeable.update()?;
        Ok(Some(update).filter(|update| *update != SessionUpdate::default()))
    }

    /// Says which rules of the session or its named agent still hold against a wider `--approval`.
    pub(crate) fn warn_of_narrower_rules(&self, agent: &Agent) {
        let given = self.rules();
        let overrides_flag = |(key, rule): &(&String, &Approval)| {
            let tool = Toolbox::all().get(key);
            let wider = [
                tool.and_then(|tool| tool.approval_follows()),
                tool.map(|tool| tool.group().as_str()),
                key.split_once("__").map(|(server, _)| server),
                Some("*"),
            ];
            let asked = wider.into_iter().flatten().find_map(|wider| given.get(wider));
            !given.contains_key(*key) && asked.is_some_and(|asked| asked != *rule)
        };
        let kept = agent.approval.iter().flatten().filter(overrides_flag);
        let kept: Vec<_> =
            kept.map(|(key, rule)| format!("{key}={}", format::name(rule))).collect();
        if !kept.is_empty() {
            terminal::warn(&format!(
                "these rules are more specific than --approval, and still hold until it names them: {}",
                kept.join(", ")
            ));
        }
    }

    fn limits(&self) -> Option<Limits> {
        let mut limits = Limits::default();
        (limits.steps_per_turn, limits.usd_per_session) = (self.max_steps, self.max_usd);
        limits.retry_seconds = self.retry_seconds;
        limits.seconds_per_turn = self.max_seconds;
        Some(limits).filter(|limits| *limits != Limits::default())
    }

    fn rules(&self) -> BTreeMap<String, Approval> {
        self.approval.iter().cloned().collect()
    }

    fn repository(&self, url: &str, settings: &Settings) -> Result<Repo, Failure> {
        let mut repo = Repo::new(url);
        if !url.contains(':') && !url.starts_with('-') {
            repo.url =
                settings.backend_path("--repo", Path::new(url))?.to_string_lossy().into_owned();
        }
        repo.reference = self.reference.clone();
        repo.token = variable("OUTBOARD_REPO_TOKEN").filter(|_| url.starts_with("http"));
        Ok(repo)
    }
}

fn groups(list: &str) -> Result<Groups, Error> {
    let names = list.split(',').map(str::trim).filter(|name| !matches!(*name, "" | "none"));
    names.map(parse_value).collect::<Result<_, _>>().map(Groups)
}

fn rule(text: &str) -> Result<(String, Approval), Error> {
    let (tool, rule) = text.split_once('=').unwrap_or(("*", text));
    Ok((tool.trim().to_owned(), parse_value(rule.trim())?))
}

fn dollars(text: &str) -> Result<f64, &'static str> {
    let amount = text.trim().trim_start_matches('$').parse().ok();
    amount.filter(|usd: &f64| usd.is_finite() && *usd >= 0.0).ok_or("write it like 2.50")
}
