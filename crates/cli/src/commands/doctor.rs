//! `outboard doctor`.

use std::collections::BTreeSet;
use std::path::Path;

use clap::Args;
use futures_util::future::join_all;
use outboard::sandbox::{Health, Kind, UnknownFilter};
use outboard::{
    DatabaseInfo, ErrorCode, Harness, Outboard, ProviderInfo, SessionFilter, ToolGroup,
};
use serde::Serialize;

use crate::backend::Backend;
use crate::failure::Failure;
use crate::settings::{Settings, variable};
use crate::terminal::{self, Line, Style};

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
            Ok(settings) => findings.check_all(&settings).await,
            Err(failure) => findings.add("settings", Status::Problem, failure),
        }
        if self.json { terminal::print_json(&findings) } else { findings.print() }?;
        if findings.problems() > 0 { Err(Failure::silent(1)) } else { Ok(()) }
    }
}

impl Findings {
    async fn check_all(&mut self, settings: &Settings) {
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
            Err(error)
                if matches!(error.error_code(), ErrorCode::DatabaseUrl | ErrorCode::Store) =>
            {
                self.add("database", Status::Problem, error);
            }
            Err(error) => self.add("data folder", Status::Problem, error),
        }
        self.git(settings).await;
    }

    /// Keys and sandboxes are then the server's, and are checked by running `doctor` there.
    async fn server(&mut self, settings: &Settings) {
        let one = SessionFilter::default().limit(1);
        let listed = Backend::with(settings, async |it| Ok(it.client.sessions(one).await?));
        if self.or_problem("server", listed.await).is_some() {
            self.add("server", Status::Ok, "the one at OUTBOARD_URL answers, and takes the token");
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
        let is_full =
            outboard.check_ready().is_err_and(|it| it.error_code() == ErrorCode::DiskFull);
        let (status, consequence) = if is_full {
            (Status::Problem, "so nothing can be stored")
        } else if lacks_inodes {
            (Status::Warning, &*format!("but only {} inodes", disk.f_ffree))
        } else if is_tight {
            (Status::Warning, "so sandboxes get less than their `disk_mb`")
        } else {
            return self.add("disk", Status::Ok, finding);
        };
        self.add("disk", status, format!("{finding}, {consequence}; {fix}"));
    }

    async fn database(&mut self, outboard: &Outboard) {
        let Some(cluster) = outboard.cluster() else { return };
        let Some(info) = self.or_problem("database", cluster.database().await) else { return };
        let DatabaseInfo { location, version, other_nodes, warnings, .. } = info;
        let finding = format!("{location}, version {version}; other nodes: {other_nodes}");
        self.add("database", Status::Ok, finding);
        warnings.iter().for_each(|warning| self.add("database", Status::Warning, warning));
    }

    async fn models(&mut self, outboard: &Outboard) {
        let agents = outboard.agents().into_iter();
        let named: Vec<_> = agents.filter_map(|(name, agent)| Some((name, agent.model?))).collect();
        match outboard.model(None) {
            Err(error) if named.iter().any(|(_, model)| outboard.model(Some(model)).is_ok()) => {
                self.add("default model", Status::Warning, error);
            }
            _ => self.model(outboard, "default model", None).await,
        }
        for (name, model) in named {
            self.model(outboard, &format!("agent {name}"), Some(&model)).await;
        }
        if let Some(model) = variable("OUTBOARD_VISION_MODEL") {
            self.model(outboard, "vision model", Some(&model)).await;
        }
    }

    async fn model(&mut self, outboard: &Outboard, subject: &str, name: Option<&str>) {
        let Some(model) = self.or_problem(subject, outboard.model(name)) else { return };
        self.add(subject, Status::Ok, &model.id);
        let warnings = self.or_problem(subject, outboard.model_warnings(&model.id).await);
        warnings.iter().flatten().for_each(|warning| self.add(subject, Status::Warning, warning));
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
        let found = outboard.sandboxes().unknown(&UnknownFilter::default()).await;
        let (status, finding) = match found.as_ref().map(|found| (found.warning(), &found.searched))
        {
            Ok((None, kinds)) => {
                let kinds = Vec::from_iter(kinds.iter().map(|kind| kind.as_str())).join(", ");
                (Status::Ok, format!("none of the kinds {kinds}"))
            }
            Ok((Some(warning), _)) => (Status::Warning, warning),
            Err(error) => (Status::Warning, error.to_string()),
        };
        self.add("unknown sandboxes", status, finding);
    }

    async fn fx(&mut self, outboard: &Outboard, settings: &Settings) {
        let is_wanted = variable("OUTBOARD_FX_MODULE").is_some()
            || settings.file.fx_module.is_some()
            || settings.file.agents.values().any(|agent| agent.harness == Some(Harness::Fx));
        let module = match outboard.fx_module().await {
            Ok(module) => module,
            Err(error) if is_wanted => return self.add("fx", Status::Problem, error),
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
        let is_wanted = settings.file.agents.values().any(|agent| agent.repo.is_some());
        match tokio::process::Command::new("git").arg("--version").output().await {
            Ok(output) if output.status.success() => {
                self.add("git", Status::Ok, String::from_utf8_lossy(&output.stdout).trim());
            }
            _ => self.checks.push(Check {
                subject: "git".into(),
                status: if is_wanted { Status::Problem } else { Status::Warning },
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

    /// Records an error as a problem.
    fn or_problem<T>(&mut self, subject: &str, outcome: Result<T, impl ToString>) -> Option<T> {
        outcome.map_err(|error| self.add(subject, Status::Problem, error)).ok()
    }

    fn problems(&self) -> usize {
        self.checks.iter().filter(|check| check.status == Status::Problem).count()
    }

    fn print(&self) -> Result<(), Failure> {
        let width = self.checks.iter().map(|check| check.subject.len()).max().unwrap_or_default();
        let next_line = format!("\n{:1$}", "", width + 11);
        terminal::print_lines(self.checks.iter().map(
            |Check { subject, status, finding, fix }| {
                let label = match status {
                    Status::Ok => Line::new(Style::GOOD, "ok     "),
                    Status::Unused => Line::new(Style::DIM, "unused "),
                    Status::Warning => Line::new(Style::WARN, "warning"),
                    Status::Problem => Line::new(Style::BAD, "problem"),
                };
                let fix =
                    fix.as_ref().filter(|_| *status != Status::Unused || subject == LOCAL_BROWSER);
                let fix = fix.map(|fix| format!("\nfix: {fix}")).unwrap_or_default();
                let text = terminal::plain(&format!("  {subject:width$}  {finding}{fix}"));
                label.then(Style::PLAIN, &text.replace('\n', &next_line))
            },
        ))?;
        match self.problems() {
            0 => terminal::print("\nOutboard is ready."),
            1 => terminal::print("\nThere is 1 problem."),
            count => terminal::print(&format!("\nThere are {count} problems.")),
        }
    }
}
