//! One user's session, from its first message to its deletion. Each request is repeated, with its
//! key, until a server has answered it.

use std::cell::Cell;
use std::io::Write;
use std::rc::Rc;

use outboard_testkit::Reply;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::backends::SILENCE;
use super::checks::{self, SessionRecord};
use super::deployment::{Deployment, Outage, append_to};
use super::{command_log, leaks, processes};

#[derive(Clone, Copy, Debug)]
pub(super) struct Profile {
    pub harness: Harness,
    pub in_docker: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Harness {
    Native,
    ClaudeCode,
    Codex,
}

impl Profile {
    pub(super) fn is_native(self) -> bool {
        self.harness == Harness::Native
    }

    /// That of the part on which its sandbox rests.
    fn outage(self, deployment: &Deployment) -> &Outage {
        if self.in_docker { &deployment.outages.docker } else { &deployment.outages.disk }
    }
}

pub(super) struct User<'a> {
    deployment: &'a Deployment,
    profile: Profile,
    pub disk_mb: Option<u64>,
    record: SessionRecord,
    number: usize,
    /// The session's.
    path: String,
    /// Whether the part on which its sandbox rests has failed since it began.
    had_outage: Box<dyn Fn() -> bool + 'a>,
    /// What it is waiting for.
    doing: String,
    /// Is told of each event.
    progress: Rc<Notify>,
}

impl<'a> User<'a> {
    pub(super) fn new(deployment: &'a Deployment, profile: Profile) -> Self {
        deployment.sessions.update(|sessions| sessions + 1);
        let had_outage = Box::new(profile.outage(deployment).watch());
        let number = deployment.sessions.get();
        let name = format!("{number} ({:?})", profile.harness);
        let record =
            SessionRecord { name, is_native: profile.is_native(), ..SessionRecord::default() };
        let (path, doing, progress) = Default::default();
        Self {
            deployment,
            profile,
            disk_mb: None,
            record,
            number,
            path,
            had_outage,
            doing,
            progress,
        }
    }

    /// Returns false if the session got stuck.
    pub(super) async fn run(mut self, faults_are_over: &Cell<bool>) -> bool {
        // Containers and harnesses are dear to start.
        let is_cheap = self.profile.is_native() && !self.profile.in_docker;
        let episodes = self.deployment.pick(if is_cheap { 1..5 } else { 3..9 });
        let mut is_ok = self.open("run").await;
        for _ in 0..episodes {
            if is_ok && !faults_are_over.get() {
                is_ok = self.in_time(Self::act_once).await;
            }
        }
        self.finish(is_ok).await
    }

    /// Returns false if the session falls silent for too long, or goes round in circles.
    async fn in_time(&mut self, work: impl AsyncFnOnce(&mut Self)) -> bool {
        let (stall_limit, progress) = (self.deployment.plan.stall_limit, self.progress.clone());
        let silence = async { while timeout(stall_limit, progress.notified()).await.is_ok() {} };
        tokio::select! {
            done = timeout(4 * stall_limit, work(self)) => done.is_ok(),
            () = silence => false,
        }
    }

    /// Makes the session, with its first message. Returns false if that got stuck.
    pub(super) async fn open(&mut self, task: &str) -> bool {
        self.in_time(async |user| user.create(task).await).await
    }

    async fn create(&mut self, task: &str) {
        let (harness, model) = match self.profile.harness {
            Harness::Native => {
                let api = self.deployment.choose(outboard_testkit::Api::ALL).unwrap();
                ("native", api.model())
            }
            Harness::ClaudeCode => ("claude-code", "anthropic/claude-sonnet-5-6"),
            Harness::Codex => ("codex", "openai/gpt-5.5"),
        };
        let mut sandbox = command_log::sandbox(self.profile.in_docker);
        sandbox["idle_seconds"] = self.deployment.choose([1, 60]).into();
        if let Some(disk_mb) = self.disk_mb {
            sandbox["disk_mb"] = disk_mb.into();
        }
        let job = self.next_job();
        let message = format!("job {job} {task}");
        let body =
            json!({"harness": harness, "model": model, "sandbox": sandbox, "message": message});
        let made = self.send("POST", "/v1/sessions", &job, &body, &[201]).await.json(201);
        self.path = format!("/v1/sessions/{}", made["id"].as_str().unwrap());
        self.record.sandbox = made["sandbox"]["id"].as_str().unwrap().to_owned();
        writeln!(
            append_to(&self.deployment.logs.join(leaks::SANDBOXES)),
            "{}",
            self.record.sandbox
        )
        .unwrap();
        self.record.acknowledged.push(job);
    }

    async fn act_once(&mut self) {
        self.await_answers().await;
        self.deployment.pause(0..300).await;
        match self.deployment.pick(0..if self.profile.is_native() { 8 } else { 5 }) {
            0 => self.say("run", "queue").await,
            1 | 2 => {
                self.say("run", "queue").await;
                self.deployment.pause(0..600).await;
                self.say("run", self.deployment.choose(["steer", "steer", "queue"]).unwrap()).await;
            }
            3 => self.cancel_a_command().await,
            4 => {
                // Some sandboxes fall asleep at about this time.
                self.deployment.pause(700..1300).await;
                self.say("run", "queue").await;
            }
            5 => self.say("spawn", "queue").await,
            _ => self.say("delegate", "queue").await,
        }
        self.await_answers().await;
    }

    /// The command takes most of an hour, so a cancel that is lost leaves the session stuck.
    async fn cancel_a_command(&mut self) {
        self.say("hang", "queue").await;
        let job = self.record.acknowledged.last().unwrap().clone();
        self.follow("a command to cancel", |events| {
            checks::after_message(events, &job)
                .any(|event| event["type"] == "tool.started" || event["type"] == "turn.ended")
        })
        .await;
        self.deployment.pause(0..400).await;
        self.record.has_cancelled = true;
        // After a 409 nobody knows whether it was stored, and the key is spent.
        for attempt in 0.. {
            let (path, key) = (format!("{}/cancel", self.path), format!("{job} cancel {attempt}"));
            if self.send("POST", &path, &key, &json!({}), &[202, 409]).await.status == 202 {
                break;
            }
        }
        self.await_answers().await;
        self.say("run", "queue").await;
    }

    async fn say(&mut self, task: &str, when_busy: &str) {
        let (job, path) = (self.next_job(), format!("{}/messages", self.path));
        let message = json!({"text": format!("job {job} {task}"), "when_busy": when_busy});
        self.send("POST", &path, &job, &message, &[202]).await;
        self.record.acknowledged.push(job);
    }

    fn next_job(&self) -> String {
        format!("{}.{}", self.number, self.record.acknowledged.len() + 1)
    }

    async fn await_answers(&mut self) {
        let job = self.record.acknowledged.last().unwrap().clone();
        self.follow(&format!("the end of the turn of {job}"), |events| {
            checks::after_message(events, &job).any(|event| event["type"] == "turn.ended")
        })
        .await;
    }

    /// Waits for the session to finish, collects its record and deletes it. Returns false if it got stuck.
    pub(super) async fn finish(mut self, is_ok: bool) -> bool {
        let is_ok = is_ok && self.in_time(Self::stop_work).await;
        if !is_ok {
            self.record.stuck = Some(std::mem::take(&mut self.doing));
            self.record.events = self.record.seen.clone();
            let _ = timeout(4 * SILENCE, self.collect_events()).await;
        }
        let had_outage = (self.had_outage)();
        // Another harness has files of its own to write, and fails in its own ways.
        self.record.had_full_disk =
            had_outage && self.profile.is_native() && !self.profile.in_docker;
        self.record.is_faulted = had_outage && !self.record.had_full_disk || self.kills() > 0;
        self.deployment.records.borrow_mut().push(self.record);
        is_ok
    }

    fn kills(&self) -> usize {
        self.deployment
            .faulted
            .borrow()
            .iter()
            .filter(|sandbox| **sandbox == self.record.sandbox)
            .count()
    }

    /// A fault may cost a turn, but not the session: the first turn that is left in peace must work.
    async fn try_again_if_failed(&mut self) {
        let has_failed =
            |record: &SessionRecord| checks::last_ending(&record.seen) == Some("error");
        while has_failed(&self.record) {
            self.deployment.pause(200..400).await;
            let (had_outage, kills) = (self.profile.outage(self.deployment).watch(), self.kills());
            self.say("run", "queue").await;
            self.await_answers().await;
            if !had_outage() && self.kills() == kills {
                return;
            }
        }
    }

    async fn stop_work(&mut self) {
        self.await_answers().await;
        self.try_again_if_failed().await;
        self.follow("the exit of its background processes", |events| {
            let count = |kind| events.iter().filter(|event| event["type"] == kind).count();
            count("process.exited") >= count("process.started")
        })
        .await;
        let (path, own) = (self.path.clone(), format!("{}.", self.number));
        while self.get(&path).await["status"] != "idle" {
            self.doing = "the status `idle`".into();
            self.deployment.pause(50..100).await;
        }
        self.doing = "the end of a command whose call is over".into();
        let is_own =
            |it: processes::Process| it.command.is_some_and(|(_, id)| id.starts_with(&own));
        while processes::all().into_iter().any(is_own) {
            self.deployment.pause(50..100).await;
        }
        self.collect_events().await;
        self.send("DELETE", &path, "", &Value::Null, &[204, 404]).await;
    }

    async fn collect_events(&mut self) {
        let path = self.path.clone();
        self.record.events = self.events_of(&path).await;
        let id = path.trim_start_matches("/v1/sessions/");
        for child in
            self.get(&format!("/v1/sessions?parent={id}")).await["data"].as_array().unwrap()
        {
            let path = format!("/v1/sessions/{}", child["id"].as_str().unwrap());
            let events = self.events_of(&path).await;
            self.record.children.push(events);
        }
        self.deployment.command_log.collect(self.profile.in_docker.then_some(&self.record.sandbox));
    }

    async fn events_of(&mut self, session: &str) -> Vec<Value> {
        let page = self.get(&format!("{session}/events")).await;
        page["data"].as_array().unwrap().clone()
    }

    /// Reads the session's events, over as many streams as it takes.
    async fn follow(&mut self, what: &str, is_done: impl Fn(&[Value]) -> bool) {
        what.clone_into(&mut self.doing);
        let (deployment, path, seen) =
            (self.deployment, format!("{}/events", self.path), &mut self.record.seen);
        while !is_done(seen) {
            let last = seen.last().map(|event| event["seq"].as_u64().unwrap());
            let Ok(Some(mut stream)) =
                timeout(SILENCE, deployment.backends.any(deployment).try_stream(&path, last)).await
            else {
                deployment.pause(50..150).await;
                continue;
            };
            while !is_done(seen)
                && let Ok(Some((id, event))) = timeout(SILENCE, stream.next_if_unbroken()).await
            {
                if id.is_some() {
                    seen.push(event);
                    self.progress.notify_one();
                }
            }
        }
    }

    async fn get(&mut self, path: &str) -> Value {
        self.send("GET", path, "", &Value::Null, &[200]).await.json(200)
    }

    async fn send(
        &mut self,
        method: &str,
        path: &str,
        key: &str,
        body: &Value,
        due: &[u16],
    ) -> Reply {
        self.doing = format!("an answer to {method} {path}");
        loop {
            let mut request = self.deployment.backends.any(self.deployment).request(method, path);
            if method == "POST" {
                request = request.header("idempotency-key", key).json(body);
            }
            if let Ok(reply) = Reply::try_to(request.timeout(SILENCE)).await {
                let told = format!("{method} {path}, which got {} {}", reply.status, reply.text());
                match reply.status {
                    status if due.contains(&status) => return reply,
                    503 if !told.contains("No space left") => {}
                    503 | 507 => self.deployment.refusals.update(|refusals| refusals + 1),
                    424 if method == "DELETE" && (self.had_outage)() => {}
                    _ => self.deployment.record_anomaly(told.clone()),
                }
                self.doing = told;
            }
            self.deployment.pause(50..150).await;
        }
    }
}
