//! The servers: one on SQLite, three on PostgreSQL. Each keeps its address and its data folder.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use outboard_testkit::{Client, Reply, supplied};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use super::super::until;
use super::daemon;
use super::deployment::{Deployment, ROOT, append_to};
use super::plan::Store;

const TOKEN: &str = "the-token-of-the-chaos-run";
/// After this a client takes its server for frozen, and tries again.
pub(super) const SILENCE: Duration = Duration::from_secs(4);
/// How long a backend bears a silent model, in a long run.
const MODEL_TIMEOUT_SECONDS: u32 = 15;

pub(super) struct Backends {
    pub all: Vec<Backend>,
}

pub(super) struct Backend {
    pub name: String,
    pub client: Client,
    /// Locked by the fault that is at it.
    pub process: Mutex<Option<Child>>,
}

impl Backends {
    pub(super) fn new(store: Store) -> Self {
        // The network is the run's own, so every port is free.
        let backend = |number| Backend {
            name: format!("backend-{number}"),
            client: Client::new(format!("http://127.0.0.1:{}", 7700 + number), TOKEN),
            process: Mutex::default(),
        };
        Self { all: (1..=if store == Store::Sqlite { 1 } else { 3 }).map(backend).collect() }
    }

    pub(super) async fn start_all(&self, deployment: &Deployment) {
        let timeout = format!("model_timeout_seconds = {MODEL_TIMEOUT_SECONDS}");
        fs::create_dir_all(format!("{ROOT}/home/.config/outboard")).unwrap();
        let config = if deployment.plan.is_long() { &timeout } else { "" };
        fs::write(format!("{ROOT}/home/.config/outboard/outboard.toml"), config).unwrap();
        for backend in &self.all {
            *backend.process.lock().await = Some(backend.start(deployment).await);
        }
    }

    /// As a load balancer that does not know which are alive would choose.
    pub(super) fn any(&self, deployment: &Deployment) -> &Client {
        &self.all[deployment.pick(0..self.all.len())].client
    }

    pub(super) async fn check_alive(&self, deployment: &Deployment) {
        for backend in &self.all {
            if let Some(status) = backend.process.lock().await.as_mut().unwrap().try_wait().unwrap()
            {
                deployment.record_anomaly(format!("{} ended by itself: {status}", backend.name));
            }
            let log = fs::read_to_string(backend.log(deployment)).unwrap();
            for line in log.lines().filter(|line| line.contains("panicked")) {
                deployment.record_anomaly(format!("{}: {line}", backend.name));
            }
        }
    }
}

impl Backend {
    /// Tries until it is up, as a service manager does. It may refuse only while its store is failing.
    pub(super) async fn start(&self, deployment: &Deployment) -> Child {
        loop {
            let (disk, database) =
                (deployment.outages.disk.watch(), deployment.outages.database.watch());
            let (mut process, mut ended) = (self.command(deployment).spawn().unwrap(), None);
            until(async || {
                ended = process.try_wait().unwrap();
                ended.is_some() || self.ask("/healthz").await.is_some()
            })
            .await;
            let Some(status) = ended else { return process };
            let log = self.log(deployment);
            assert!(disk() || database(), "{} did not start, {status}; see {log:?}", self.name);
            deployment.pause(200..400).await;
        }
    }

    /// How many sessions it has in memory, if it answers.
    pub(super) async fn live_sessions(&self) -> Option<usize> {
        let metrics = self.ask("/metrics").await?.text();
        metrics.lines().find_map(|line| line.strip_prefix("outboard_live_sessions ")?.parse().ok())
    }

    pub(super) fn data_dir(&self, deployment: &Deployment) -> PathBuf {
        deployment.disk.path.join(&self.name)
    }

    async fn ask(&self, path: &str) -> Option<Reply> {
        let reply = Reply::try_to(self.client.request("GET", path).timeout(SILENCE)).await;
        reply.ok().filter(|reply| reply.status == 200)
    }

    fn log(&self, deployment: &Deployment) -> PathBuf {
        deployment.logs.join(format!("{}.log", self.name))
    }

    fn command(&self, deployment: &Deployment) -> Command {
        let mut command = Command::new(&deployment.plan.binary);
        command.args(["serve", "--listen", self.client.url.trim_start_matches("http://")]);
        command.env_clear().envs(deployment.model.server.env()).current_dir(ROOT);
        command.envs(std::env::var_os("OUTBOARD_LOG").map(|filter| ("OUTBOARD_LOG", filter)));
        command
            .envs(deployment.database.iter().map(|it| ("OUTBOARD_DATABASE_URL", it.server.url())));
        command
            .env("PATH", format!("{}/.bin:/usr/bin:/bin", supplied("OUTBOARD_TEST_HARNESSES")))
            .env("HOME", format!("{ROOT}/home"))
            .env("DOCKER_HOST", daemon::HOST)
            .env("OUTBOARD_TOKEN", TOKEN)
            .env("OUTBOARD_DATA_DIR", self.data_dir(deployment));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(append_to(&self.log(deployment)));
        command
    }
}
