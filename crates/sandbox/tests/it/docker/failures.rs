use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use outboard_sandbox::{Error, Health, Kind};
use outboard_testkit::supplied;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, UnixStream};

use super::{Backend, config, sh, traces};
use crate::commands::{refused, run};

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_daemon_is_named_with_the_fix() {
    let empty = tempfile::tempdir().unwrap();
    let host = format!("unix://{}/docker.sock", empty.path().display());
    let backend = Backend::at(&host);
    let error = backend.failure(config()).await;
    assert!(
        error.contains(&host) && error.ends_with("start Docker, or set DOCKER_HOST to another"),
        "{error}"
    );
    assert_eq!(backend.sandboxes.diagnose(Kind::Docker).await[0].health, Health::Broken);
    assert_eq!(Backend::new().sandboxes.diagnose(Kind::Docker).await[0].health, Health::Good);
}

#[tokio::test(flavor = "multi_thread")]
async fn files_survive_all_but_the_removal_of_their_volume() {
    let backend = Backend::new();
    let sandbox = backend.create(config()).await;
    let docker = |verb: &str| sh(&format!("docker {verb} outboard-{}", sandbox.id()));
    run(&sandbox, "echo a >kept; echo b >~/kept; touch /tmp/gone").await;
    sandbox.sleep().await.unwrap();
    assert_eq!(docker("inspect -f '{{.State.Running}}'"), "false");
    assert_eq!(
        run(&sandbox, "cat kept ~/kept; ls /tmp/gone 2>/dev/null; touch /tmp/new").await,
        "a\nb"
    );

    docker("kill");
    assert_eq!(sandbox.read_text("kept").await.unwrap(), "a\n");
    docker("rm --force");
    assert_eq!(run(&sandbox, "touch new ~/new; cat kept ~/kept").await, "a\nb");
    docker("rm --force");
    sh(&format!("docker volume rm outboard-{}-workspace", sandbox.id()));
    assert_eq!(sandbox.read_text("kept").await.unwrap_err(), Error::Lost);
    refused(&sandbox, "cat kept", "No such file").await;
    sandbox.delete().await.unwrap();
    assert_eq!(traces(&sandbox), "");
}

/// Passes TCP on to the daemon, but loses the answer to the first create. Also counts the creates.
/// After that it passes on nothing for as long as `stays_away` is set.
async fn lossy_way_to_the_daemon(stays_away: Arc<AtomicBool>) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (host, creates) =
        (format!("tcp://{}", listener.local_addr().unwrap()), Arc::new(AtomicUsize::new(0)));
    let counted = creates.clone();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let creates = counted.clone();
            if creates.load(Ordering::SeqCst) > 0 && stays_away.load(Ordering::SeqCst) {
                continue;
            }
            tokio::spawn(async move {
                let socket = supplied("OUTBOARD_TEST_DOCKER_HOST").replace("unix://", "");
                let mut daemon = UnixStream::connect(socket).await?;
                let mut start = [0; 16];
                client.read_exact(&mut start).await?;
                let mut rest = [0; 64];
                let more = client.peek(&mut rest).await?;
                let line =
                    String::from_utf8_lossy(&[&start[..], &rest[..more]].concat()).into_owned();
                daemon.write_all(&start).await?;
                if line.contains("/containers/create")
                    && creates.fetch_add(1, Ordering::SeqCst) == 0
                {
                    let (mut answer, mut request) = daemon.split();
                    tokio::select! {
                        _ = tokio::io::copy(&mut client, &mut request) => return Ok(()),
                        first = answer.read_u8() => return first.map(drop),
                    }
                }
                tokio::io::copy_bidirectional(&mut client, &mut daemon).await.map(drop)
            });
        }
    });
    (host, creates)
}

#[tokio::test(flavor = "multi_thread")]
async fn over_tcp_a_create_whose_answer_is_lost_is_undone_and_not_repeated() {
    let (host, creates) = lossy_way_to_the_daemon(Arc::default()).await;
    let backend = Backend::at(&host);
    let error = backend.failure(config()).await;
    assert!(error.contains("did not answer"), "{error}");
    assert_eq!(creates.load(Ordering::SeqCst), 1);

    assert_eq!(run(&backend.create(config()).await, "echo remote").await, "remote");
    let error = backend.failure(config().mount("/usr/share", "/share")).await;
    assert!(error.contains("over TCP"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_daemon_made_before_it_went_away_is_removed_with_the_sandbox() {
    let is_unreachable = Arc::new(AtomicBool::new(true));
    let backend = Backend::at(&lossy_way_to_the_daemon(is_unreachable.clone()).await.0);
    let sandbox = backend.create(config()).await;
    sandbox.exec("true").await.unwrap_err();
    assert_ne!(traces(&sandbox), "");
    is_unreachable.store(false, Ordering::SeqCst);
    sandbox.delete().await.unwrap();
    assert_eq!(traces(&sandbox), "");
}
