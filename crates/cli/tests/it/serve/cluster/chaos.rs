use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::join_all;
use outboard_testkit::{Client, Reply};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::super::chaos::{MESSAGES, SESSIONS, assert_each_job_done_once, script, seed};
use super::super::log_of;
use super::{Cluster, docker, until};

const NODES: usize = 3;
/// Long enough for the others to take over, which makes the thaw the hard case.
const FREEZE: Duration = Duration::from_secs(8);
/// After this a client takes its node for frozen, and tries another.
const SILENCE: Duration = Duration::from_secs(4);
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Freeze,
    Terminate,
    RestartDatabase,
}

/// A client behind a load balancer that picks a node at random, dead or alive.
struct Balanced {
    nodes: RefCell<Vec<Client>>,
    random: RefCell<fastrand::Rng>,
    /// How many messages have been acknowledged.
    progress: watch::Sender<usize>,
}

impl Balanced {
    fn any(&self) -> Client {
        self.nodes.borrow()[self.random.borrow_mut().usize(..NODES)].clone()
    }

    async fn post(&self, path: &str, key: &str, body: Value) -> Reply {
        loop {
            let request = self.any().request("POST", path).header("idempotency-key", key);
            match Reply::try_to(request.json(&body).timeout(SILENCE)).await {
                // The port of a killed server may have gone to another test's.
                Ok(reply) if !matches!(reply.status, 401 | 503) => return reply,
                _ => sleep(PAUSE).await,
            }
        }
    }

    /// Adds to `seen` what one stream gives, until it breaks or the turn has ended.
    async fn follow(&self, session: &str, turn: usize, seen: &mut Vec<Value>) -> Option<()> {
        let (node, path) = (self.any(), format!("{session}/events"));
        let last = seen.last().map(|event| event["seq"].as_u64().unwrap());
        let mut stream = timeout(SILENCE, node.try_stream(&path, last)).await.ok()??;
        loop {
            let (id, event) = timeout(SILENCE, stream.next_if_unbroken()).await.ok()??;
            let is_end = event["type"] == "turn.ended" && event["turn"] == turn;
            seen.extend(id.map(|_| event));
            if is_end {
                return Some(());
            }
        }
    }

    async fn converse(&self, number: usize) -> (String, Vec<Value>) {
        let made =
            self.post("/v1/sessions", &format!("{number}"), json!({"sandbox": docker()})).await;
        let session = format!("/v1/sessions/{}", made.json(201)["id"].as_str().unwrap());
        let mut seen = Vec::new();
        for job in 1..=MESSAGES {
            let message = json!({"text": format!("job {job}"), "when_busy": "queue"});
            let (path, key) = (format!("{session}/messages"), format!("{number} {job}"));
            self.post(&path, &key, message).await.json(202);
            self.progress.send_modify(|messages| *messages += 1);
            while self.follow(&session, job, &mut seen).await.is_none() {
                sleep(PAUSE).await;
            }
        }
        (session, seen)
    }
}

#[tokio::test]
async fn while_nodes_and_the_database_fail_every_message_is_answered_and_every_command_runs_once() {
    use Fault::{Freeze, Kill, RestartDatabase, Terminate};
    let mut random = fastrand::Rng::with_seed(seed());
    let mut faults =
        [Kill, Kill, Kill, Kill, Freeze, Freeze, Terminate, RestartDatabase, RestartDatabase];
    random.shuffle(&mut faults);
    let cluster = Cluster::new(script).await;
    let mut nodes = join_all((0..NODES).map(|number| cluster.node(number))).await;
    let balanced = Balanced {
        nodes: RefCell::new(nodes.iter().map(|node| Client::clone(node)).collect()),
        random: RefCell::new(random.fork()),
        progress: watch::Sender::new(0),
    };

    // Sessions join as the faults go on, so that however fast the machine, each fault hits work.
    let done = watch::Sender::new(0);
    let wave_of = |session: usize| session * faults.len() / SESSIONS;
    let user = async |number| {
        done.subscribe().wait_for(|&done| done >= wave_of(number)).await.unwrap();
        balanced.converse(number).await
    };
    let saboteur = async {
        for (wave, fault) in faults.iter().enumerate() {
            let earlier = (0..SESSIONS).filter(|&session| wave_of(session) < wave).count();
            // Most of the waves before are over, and this one is under way.
            let target = earlier * MESSAGES + random.usize(1..=8);
            balanced.progress.subscribe().wait_for(|&sent| sent >= target).await.unwrap();
            sleep(Duration::from_millis(random.u64(0..400))).await;
            let victim = random.usize(..NODES);
            match fault {
                Kill | Terminate => {
                    let node = nodes.remove(victim);
                    if matches!(fault, Kill) {
                        node.kill().await
                    } else {
                        node.terminate().await
                    }
                    nodes.insert(victim, cluster.node(victim).await);
                    balanced.nodes.borrow_mut()[victim] = Client::clone(&nodes[victim]);
                }
                Freeze => {
                    nodes[victim].signal(Signal::STOP);
                    sleep(FREEZE).await;
                    nodes[victim].signal(Signal::CONT);
                }
                RestartDatabase => {
                    cluster.database.stop();
                    sleep(Duration::from_millis(random.u64(0..1500))).await;
                    cluster.database.start();
                }
            }
            done.send_modify(|done| *done += 1);
        }
    };
    let run = async { tokio::join!(join_all((0..SESSIONS).map(user)), saboteur).0 };
    let sessions = timeout(Duration::from_secs(600), run).await;
    let sessions =
        sessions.unwrap_or_else(|_| panic!("{faults:?}: stuck\n{}", log_of(&cluster.rig)));

    let node = balanced.any();
    node.poll("/v1/sessions?limit=1", "data").await;
    assert_eq!(node.get("/v1/sessions").await.list().len(), SESSIONS);
    for (session, seen) in &sessions {
        let node = balanced.any();
        node.poll(&format!("{}/files?path=log", node.sandbox_of(session).await), "").await;
        assert_each_job_done_once(&node, session, seen).await;
    }
    for some in sessions.chunks(4) {
        let delete = |(session, _): &(String, _)| {
            let session = session.clone();
            let balanced = &balanced;
            until(async move || matches!(balanced.any().delete(&session).await.status, 204 | 404))
        };
        join_all(some.iter().map(delete)).await;
    }
    until(async || node.get("/v1/sandboxes").await.list().is_empty()).await;
    assert!(!log_of(&cluster.rig).contains("panicked"), "{}", log_of(&cluster.rig));
    cluster.rig.model.assert_sound();
}
