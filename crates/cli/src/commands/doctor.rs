//! `outboard doctor`.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

use clap::Args;
use futures_util::future::join_all;
use outboard::sandbox::{Health, Kind, UnknownFilter};
use outboard::{DatabaseInfo, Outboard, ProviderInfo, SessionFilter, ToolGroup};
use serde::Serialize;

use crate::client;
use crate::failure::Failure;
use crate::settings::{Settings, variable};
use crate::terminal::{self, Report, Style};

const LOCAL_BROWSER: &str = "local browser";

#[derive(Args)]
pub(crate) struct Doctor {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Findings {
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    subject: String,
    status: Status,
    finding: String,
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Not there, and no setting asks for it.
    Unused,
    Warning,
    Problem,
}

impl Doctor {
    pub(crate) async fn run(self, settings: Result<Settings, Failure>) -> Result<(), Failure> {
        let mut findings = Findings::default();
        match settings {
            Ok(settings) => findings.examine(&settings).await,
            Err(failure) => findings.add("settings", Status::Problem, failure),
        }
        terminal::show(&findings, self.json)?;
        if findings.count(Status::Problem) > 0 { Err(Failure::silent(1)) } else { Ok(()) }
    }
}

impl Findings {
    async fn examine(&mut self, settings: &Settings) {
        let path = settings.config_file.display();
        let found = if settings.has_config_file { "" } else { "the defaults; there is no " };
        self.add("settings", Status::Ok, format!("{found}{path}"));
        if settings.url.is_some() {
            return self.server(settings).await;
        }
        match settings.builder().open().await {
            Ok(outboard) => {
                self.add("data folder", Status::Ok, settings.data_dir.display());
                self.disk(&outboard, &settings.data_dir);
                self.database(&outboard).await;
                self.models(&outboard).await;
                self.providers(&outboard).await;
                self.mcp_servers(&outboard).await;
                self.sandboxes(&outboard).await;
                self.unknown_sandboxes(&outboard).await;
                self.fx(&outboard, settings).await;
                outboard.close().await;
            }
            Err(error) if matches!(error.code(), "database_url" | "store") => {
                self.add("database", Status::Problem, error);
            }
            Err(error) => self.add("data folder", Status::Problem, error),
        }
        self.git(settings).await;
    }

    /// Keys and sandboxes are then the server's, and are checked by running `doctor` there.
    async fn server(&mut self, settings: &Settings) {
        let one = SessionFilter::default().limit(1);
        let listed = async { Ok::<_, Failure>(client::open(settings).await?.list(one).await?) };
        match listed.await {
            Ok(_) => self.add(
                "server",
                Status::Ok,
                "the one at OUTBOARD_URL answers, and takes the token",
            ),
            Err(failure) => self.add("server", Status::Problem, failure),
        }
    }

    fn disk(&mut self, outboard: &Outboard, data_dir: &Path) {
        let disk = match rustix::fs::statvfs(data_dir) {
            Ok(disk) => disk,
            Err(error) => return self.add("disk", Status::Warning, error),
        };
        let [free, total] =
            [disk.f_bavail, disk.f_blocks].map(|it| it.saturating_mul(disk.f_frsize) >> 20);
        let finding = format!("{free} MB of {total} MB are free");
        // Below about this, sandboxes are held to a share of the disk.
        let is_tight = free < (total / 2).min(1280);
        let lacks_inodes = disk.f_files > 0 && disk.f_ffree < (disk.f_files / 16).min(16_384);
        let fix = "delete sandboxes, or make room on the disk";
        match outboard.check_ready() {
            Err(error) if error.code() == "disk_full" => {
                self.add(
                    "disk",
                    Status::Problem,
                    format!("{finding}, so nothing can be stored; {fix}"),
                );
            }
            _ if lacks_inodes => {
                let finding = format!("{finding}, but only {} inodes; {fix}", disk.f_ffree);
                self.add("disk", Status::Warning, finding);
            }
            _ if is_tight => {
                let finding =
                    format!("{finding}, so sandboxes get less than their `disk_mb`; {fix}");
                self.add("disk", Status::Warning, finding);
            }
            _ => self.add("disk", Status::Ok, finding),
        }
    }

    async fn database(&mut self, outboard: &Outboard) {
        let Some(cluster) = outboard.cluster() else { return };
        match cluster.database().await {
            Ok(DatabaseInfo { location, version, other_nodes, warnings, .. }) => {
                let finding = format!("{location}, version {version}; other nodes: {other_nodes}");
                self.add("database", Status::Ok, finding);
                warnings.iter().for_each(|warning| self.add("database", Status::Warning, warning));
            }
            Err(error) => self.add("database", Status::Problem, error),
        }
    }

    async fn models(&mut self, outboard: &Outboard) {
        let agents = outboard.agents().into_iter();
        let named = agents.filter_map(|(name, agent)| Some((name, agent.model?)));
        let named: Vec<_> =
            named.map(|(name, model)| (name, outboard.model(Some(&model)))).collect();
        match outboard.model(None) {
            Ok(model) => self.model(outboard, "default model", model.id).await,
            Err(error) if named.iter().any(|(_, model)| model.is_ok()) => {
                self.add("default model", Status::Warning, error);
            }
            Err(error) => self.add("default model", Status::Problem, error),
        }
        for (name, model) in named {
            match model {
                Ok(model) => self.model(outboard, &format!("agent {name}"), model.id).await,
                Err(error) => self.add(&format!("agent {name}"), Status::Problem, error),
            }
        }
        if let Some(name) = variable("OUTBOARD_VISION_MODEL") {
            match outboard.model(Some(&name)) {
                Ok(model) => self.model(outboard, "vision model", model.id).await,
                Err(error) => self.add("vision model", Status::Problem, error),
            }
        }
    }

    async fn model(&mut self, outboard: &Outboard, subject: &str, name: String) {
        let warnings = outboard.model_warnings(&name).await;
        self.add(subject, Status::Ok, name);
        match warnings {
            Ok(warnings) => warnings.iter().for_each(|it| self.add(subject, Status::Warning, it)),
            Err(error) => self.add(subject, Status::Problem, error),
        }
    }

    async fn providers(&mut self, outboard: &Outboard) {
        let mut usable = BTreeSet::new();
        for ProviderInfo { name, has_key_command, headers, error, .. } in outboard.providers().await
        {
            let subject = format!("provider {name}");
            if let Some(error) = error {
                // A key may be left unset on purpose. If a model needs it, that is reported above.
                let status = if has_key_command { Status::Problem } else { Status::Warning };
                self.add(&subject, status, error);
                continue;
            }
            if has_key_command {
                self.add(&subject, Status::Ok, "`key_command` prints a key");
            }
            if !headers.is_empty() {
                self.add(&subject, Status::Ok, format!("adds headers: {}", headers.join(", ")));
            }
            usable.insert(name);
        }
        if !usable.is_empty() {
            let names = Vec::from_iter(usable).join(", ");
            self.add("providers", Status::Ok, format!("set up, and not called: {names}"));
        }
    }

    async fn mcp_servers(&mut self, outboard: &Outboard) {
        for server in outboard.mcp_servers().await {
            let subject = format!("mcp {}", server.name);
            match server.error {
                Some(error) => self.add(&subject, Status::Problem, error),
                None => self.add(&subject, Status::Ok, format!("tools: {}", server.tools.len())),
            }
            server.warnings.iter().for_each(|warning| self.add(&subject, Status::Warning, warning));
        }
    }

    async fn sandboxes(&mut self, outboard: &Outboard) {
        let agents = outboard.agents().into_values();
        let mut wanted: Vec<_> = agents.filter_map(|agent| agent.sandbox?.kind).collect();
        let default_kind = outboard.sandboxes().default_kind();
        wanted.push(default_kind);
        let browses_locally = outboard.agents().into_values().any(|agent| {
            agent.tools.unwrap_or_default().contains(&ToolGroup::Browser)
                && agent.sandbox.and_then(|sandbox| sandbox.kind).unwrap_or(default_kind)
                    == Kind::Local
        });
        let reports = join_all(Kind::ALL.iter().map(|kind| outboard.sandboxes().diagnose(*kind)));
        for (kind, report) in Kind::ALL.iter().zip(reports.await) {
            self.checks.extend(report.into_iter().map(|diagnosis| Check {
                status: match diagnosis.health {
                    Health::Good => Status::Ok,
                    Health::Degraded => Status::Warning,
                    _ if diagnosis.subject == LOCAL_BROWSER && !browses_locally => Status::Unused,
                    _ if wanted.contains(kind) => Status::Problem,
                    _ => Status::Unused,
                },
                subject: diagnosis.subject,
                finding: diagnosis.finding,
                fix: diagnosis.fix,
            }));
        }
    }

    /// A kind that can't be reached has a line of its own.
    async fn unknown_sandboxes(&mut self, outboard: &Outboard) {
        const SUBJECT: &str = "unknown sandboxes";
        match outboard.sandboxes().unknown(&UnknownFilter::default()).await {
            Ok(found) => match found.warning() {
                Some(warning) => self.add(SUBJECT, Status::Warning, warning),
                None => {
                    let kinds: Vec<_> = found.searched.iter().map(|kind| kind.as_str()).collect();
                    self.add(
                        SUBJECT,
                        Status::Ok,
                        format!("none of the kinds {}", kinds.join(", ")),
                    );
                }
            },
            Err(error) => self.add(SUBJECT, Status::Warning, error),
        }
    }

    async fn fx(&mut self, outboard: &Outboard, settings: &Settings) {
        let module = match outboard.fx_module().await {
            Ok(module) => module,
            Err(error) if settings.uses_fx() => return self.add("fx", Status::Problem, error),
            Err(error) => return self.add("fx", Status::Unused, error),
        };
        let abilities =
            [("tools", module.tools), ("steering", module.steering), ("journal", module.journal)];
        let abilities =
            abilities.map(|(name, has)| format!("{}{name}", if has { "" } else { "no " }));
        let generation = if module.tools { "newer" } else { "older" };
        let (path, abilities) = (module.path.display(), abilities.join(", "));
        self.add("fx", Status::Ok, format!("{path} runs; {generation} generation: {abilities}"));
    }

    async fn git(&mut self, settings: &Settings) {
        match tokio::process::Command::new("git").arg("--version").output().await {
            Ok(output) if output.status.success() => {
                self.add("git", Status::Ok, String::from_utf8_lossy(&output.stdout).trim());
            }
            _ => self.checks.push(Check {
                subject: "git".into(),
                status: if settings.uses_repo() { Status::Problem } else { Status::Warning },
                finding: "not found; `--repo`, `sessions diff` and `sessions push` need it".into(),
                fix: Some("install git, and put it on PATH".into()),
            }),
        }
    }

    fn add(&mut self, subject: &str, status: Status, finding: impl ToString) {
        let finding = finding.to_string();
        // Outboard's errors give the cause, a semicolon, and the next step.
        let parts =
            finding.split_once("; ").filter(|_| status != Status::Ok && !finding.contains('\n'));
        let (finding, fix) =
            parts.map_or((&*finding, None), |(cause, fix)| (cause, Some(fix.into())));
        self.checks.push(Check { subject: subject.into(), status, finding: finding.into(), fix });
    }

    fn count(&self, status: Status) -> usize {
        self.checks.iter().filter(|check| check.status == status).count()
    }
}

impl Report for Findings {
    fn text(&self) -> String {
        let width = self.checks.iter().map(|check| check.subject.len()).max().unwrap_or_default();
        let next_line = format!("\n{:1$}", "", width + 11);
        let mut text = String::new();
        for Check { subject, status, finding, fix } in &self.checks {
            let label = match status {
                Status::Ok => Style::GOOD.on_stdout("ok     "),
                Status::Unused => Style::DIM.on_stdout("unused "),
                Status::Warning => Style::WARN.on_stdout("warning"),
                Status::Problem => Style::BAD.on_stdout("problem"),
            };
            let fix = fix
                .as_ref()
                .filter(|_| *status != Status::Unused || subject == LOCAL_BROWSER)
                .map(|fix| format!("\nfix: {fix}"))
                .unwrap_or_default();
            let line = terminal::plain(&format!("{subject:width$}  {finding}{fix}"));
            let _ = writeln!(text, "{label}  {}", line.replace('\n', &next_line));
        }
        let _ = match self.count(Status::Problem) {
            0 => writeln!(text, "\nOutboard is ready."),
            1 => writeln!(text, "\nThere is 1 problem."),
            count => writeln!(text, "\nThere are {count} problems."),
        };
        text
    }
}
