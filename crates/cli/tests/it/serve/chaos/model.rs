//! The model: it does as each message says, notes what it has received, and fails on request.
//!
//! A message is `job 12.3 TASK`, for the third of session 12. Each command that the model gives
//! has an id such as `12.3/0/457`: the job, the step within it, and a number that never repeats.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use outboard_testkit::{Answer, Conversation, ModelServer, Part, Role};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::oneshot;

/// How each command that fills the disk begins.
pub(super) const FILLER: &str = "mkdir filler; ";

pub(super) struct Model {
    pub server: ModelServer,
    state: Arc<Mutex<ModelState>>,
}

#[derive(Default)]
struct ModelState {
    random: fastrand::Rng,
    commands: usize,
    /// For each job, the most times that one request had it.
    received: BTreeMap<String, usize>,
    stream_faults: VecDeque<StreamFault>,
    provider_fault: Option<ProviderFault>,
    /// When the requests of the last second were served.
    served: VecDeque<Instant>,
    /// Whose requests the provider_fault has refused.
    refused: Vec<&'static str>,
}

/// What befalls all requests for a while.
#[derive(Clone, Copy)]
pub(super) enum ProviderFault {
    RateLimit { per_second: usize, retry_after: Option<u32> },
    Outage { status: u16 },
}

struct StreamFault {
    corrupt: Box<dyn FnOnce(Answer) -> Answer + Send>,
    /// Is told whose request it was.
    hit: oneshot::Sender<&'static str>,
}

impl Model {
    pub(super) async fn start(seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        let state = Arc::new(Mutex::new(ModelState { random, ..ModelState::default() }));
        let shared = state.clone();
        let script = move |conversation: &Conversation| shared.lock().answer(conversation);
        Self { server: ModelServer::builder().keep_requests(false).start(script).await, state }
    }

    /// Corrupts the answer to the next request, and says whose that was.
    pub(super) async fn corrupt(
        &self,
        corrupt: impl FnOnce(Answer) -> Answer + Send + 'static,
    ) -> &'static str {
        let (hit, was_hit) = oneshot::channel();
        self.state.lock().stream_faults.push_back(StreamFault { corrupt: Box::new(corrupt), hit });
        was_hit.await.unwrap()
    }

    /// Has `provider_fault` until `meanwhile` ends, and says whose requests were refused.
    pub(super) async fn with_fault(
        &self,
        provider_fault: ProviderFault,
        meanwhile: impl Future<Output = ()>,
    ) -> Vec<&'static str> {
        self.state.lock().provider_fault = Some(provider_fault);
        meanwhile.await;
        let mut state = self.state.lock();
        state.provider_fault = None;
        std::mem::take(&mut state.refused)
    }

    pub(super) fn take_received(&self) -> BTreeMap<String, usize> {
        std::mem::take(&mut self.state.lock().received)
    }
}

impl ModelState {
    fn answer(&mut self, conversation: &Conversation) -> Answer {
        let (mut jobs, mut step) = (Vec::new(), 0);
        for message in &conversation.messages {
            if message.role == Role::Assistant {
                step += 1;
                continue;
            }
            // A harness may put a steering message within a result.
            let texts = message.parts.iter().filter_map(|part| match part {
                Part::Text(text) => Some(text),
                Part::Result(result) => Some(&result.output),
                _ => None,
            });
            for job in texts.flat_map(|text| jobs_in(text)) {
                jobs.push(job);
                step = 0;
            }
        }
        for (job, _) in &jobs {
            let most = self.received.entry((*job).to_owned()).or_default();
            *most = jobs.iter().filter(|(other, _)| other == job).count().max(*most);
        }
        let Some(&(job, task)) = jobs.last() else { return Answer::text("There is no task.") };

        let tools = conversation.tool_names();
        let caller = match (tools.contains(&"Bash"), tools.contains(&"exec_command")) {
            (true, _) => "Claude Code",
            (_, true) => "Codex",
            _ if job.ends_with(char::is_alphabetic) => "subagent",
            _ => "native",
        };
        if let Some(refusal) = self.refusal() {
            self.refused.push(caller);
            return refusal;
        }
        let answer = self.work(caller, job, task, step);
        // A request that failed time after time would rightly end its turn.
        match self.stream_faults.pop_front_if(|_| conversation.attempt < 2) {
            Some(StreamFault { corrupt, hit }) => {
                let _ = hit.send(caller);
                corrupt(answer)
            }
            None => answer,
        }
    }

    fn refusal(&mut self) -> Option<Answer> {
        let (per_second, retry_after) = match self.provider_fault? {
            ProviderFault::Outage { status } => return Some(Answer::status(status)),
            ProviderFault::RateLimit { per_second, retry_after } => (per_second, retry_after),
        };
        self.served.retain(|at| at.elapsed() < Duration::from_secs(1));
        if self.served.len() < per_second {
            self.served.push_back(Instant::now());
            return None;
        }
        let refusal = Answer::status(429);
        Some(retry_after.into_iter().fold(refusal, |it, seconds| it.header("retry-after", seconds)))
    }

    fn work(&mut self, caller: &str, job: &str, task: &str, step: usize) -> Answer {
        self.commands += 1;
        let id = format!("{job}/{step}/{}", self.commands);
        // The name shows the host which commands are running.
        let command = |role: &str, milliseconds: u32| {
            let seconds = f64::from(milliseconds) / 1000.0;
            let sleep = format!(r#"bash -c 'exec -a "chaos:{role}:{id}" sleep {seconds}'"#);
            format!("echo {id} >> $COMMAND_LOG && {sleep} && echo ran {id}")
        };
        let shell = |milliseconds| {
            let (command, hour) = (command(caller, milliseconds), 3_600_000);
            match caller {
                "Claude Code" => Answer::call("Bash", json!({"command": command, "timeout": hour})),
                "Codex" => {
                    Answer::call("exec_command", json!({"cmd": command, "yield_time_ms": hour}))
                }
                _ => Answer::call("exec", json!({"command": command, "timeout_seconds": 3600})),
            }
        };
        let subagent = |name| json!({"task": format!("job {job}{name} run")});
        let exec = |command| Answer::call("exec", json!({"command": command}));
        match (task, step) {
            ("fillbytes", 0) => exec(format!("{FILLER}yes > filler/big")),
            ("fillinodes", 0) => exec(format!("{FILLER}cd filler; seq 9999999 | xargs touch")),
            ("fillbytes" | "fillinodes", 1) => exec("rm -rf filler".into()),
            ("fillbytes" | "fillinodes", 2) => shell(0),
            ("run", 0 | 1) | ("spawn", 1) => shell(self.random.u32(0..600)),
            ("spawn", 0) => {
                let command = command("background", self.random.u32(100..1500));
                Answer::call("spawn", json!({"command": command}))
            }
            ("delegate", 0) => {
                Answer::call("subagent", subagent('a')).and_call("subagent", subagent('b'))
            }
            ("hang", 0) => shell(3_000_000),
            _ => Answer::text(format!("Did {job}.")),
        }
    }
}

/// Each job in a text, with its task.
pub(super) fn jobs_in(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("job ").skip(1).filter_map(|rest| {
        let (job, rest) = rest.split_once(' ')?;
        let task = rest.split(|it: char| !it.is_alphabetic()).next()?;
        job.starts_with(|it: char| it.is_ascii_digit()).then_some((job, task))
    })
}

/// The id of a command that the model gave.
pub(super) fn id_of(command: &str) -> Option<&str> {
    command.split_once(" >> $COMMAND_LOG")?.0.rsplit(' ').next()
}
