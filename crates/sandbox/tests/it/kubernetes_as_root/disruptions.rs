//! What the cluster and other backends do to an awake sandbox.

use outboard_sandbox::conformance::{Fixture, WAIT_FOR_GO, sh, until_exists};
use outboard_sandbox::{Error, State};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{kubeconfig, kubectl, object, start_with_kubeconfig};

pub(super) async fn an_evicted_pod_is_a_sandbox_that_slept(fixture: &Fixture) {
    let sandbox = fixture.sandbox().await;
    let (output, ()) = tokio::join!(sandbox.exec("echo x >>runs; sleep 600"), async {
        until_exists(&sandbox, "runs").await;
        let name = object("pod", &sandbox)["metadata"]["name"].as_str().unwrap().to_owned();
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let path = format!("/api/v1/namespaces/outboard-sandboxes/pods/{name}/eviction");
        kubectl(&format!("create --raw {path} -f - <<END\n{eviction}\nEND"));
    });
    // The guest's last reply may or may not arrive.
    let is_cut_short =
        output.as_ref().map_or_else(|it| *it == Error::OutcomeUnknown, |it| it.interrupted);
    assert!(is_cut_short, "{output:?}");
    fixture.events.reaches(&sandbox, State::Asleep).await;
    assert_eq!(sh(&sandbox, "cat runs").await, "x\n");
}

pub(super) async fn a_command_is_rejoined_after_an_outage_of_the_api_server(fixture: &Fixture) {
    // More than a backend tries when it is only told that a pipe cannot be opened.
    const REFUSALS: u32 = 12;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut config = kubeconfig();
    let cluster = &mut config["clusters"][0]["cluster"];
    let server: http::Uri = cluster["server"].as_str().unwrap().parse().unwrap();
    let (host, port) = (server.host().unwrap().to_owned(), server.port_u16().unwrap_or(443));
    cluster["server"] = format!("https://{}", listener.local_addr().unwrap()).into();
    cluster["tls-server-name"] = host.clone().into();
    start_with_kubeconfig(fixture, &config.to_string());

    let to_refuse = watch::Sender::new(0);
    let left = to_refuse.clone();
    let _forwarder = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            if *left.borrow() > 0 {
                left.send_modify(|left| *left -= 1);
                continue;
            }
            let (mut outage, mut far) =
                (left.subscribe(), TcpStream::connect((&*host, port)).await.unwrap());
            tokio::spawn(async move {
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                    _ = outage.wait_for(|left| *left > 0) => {}
                }
            });
        }
    }));

    let sandbox = fixture.sandbox().await;
    let (output, ()) =
        tokio::join!(sandbox.exec(format!("echo x >>runs; {WAIT_FOR_GO}; cat runs")), async {
            until_exists(&sandbox, "runs").await;
            to_refuse.send_replace(REFUSALS);
            to_refuse.subscribe().wait_for(|left| *left == 0).await.unwrap();
            sandbox.write_file("go", "").await.unwrap();
        });
    assert_eq!(output.unwrap().stdout, "x\n");
    assert_eq!(fixture.events.states(&sandbox), [State::Starting, State::Awake]);
    sandbox.delete().await.unwrap();
}

pub(super) async fn files_in_another_cluster_are_not_taken_for_lost(fixture: &Fixture) {
    fixture.start_with_memory_records();
    let sandbox = fixture.sandbox().await;
    for (field, value) in
        [("state", "asleep"), ("disk", "ready"), ("instance", "outboard-sandboxes/pod/claim/other")]
    {
        fixture.records.set(sandbox.id(), field, value);
    }
    let error = sandbox.exec("true").await.unwrap_err().to_string();
    assert!(error.contains("another cluster"), "{error}");
    assert_eq!(sandbox.info().await.unwrap().state, State::Asleep);
}

pub(super) async fn a_resumed_owner_cannot_touch_the_next_ones_pod(fixture: &Fixture) {
    fixture.start_with_memory_records();
    let sandbox = fixture.sandbox().await;
    sh(&sandbox, "echo work >file").await;
    sandbox.sleep().await.unwrap();
    // Each has its own copy of the records, so nothing but the cluster can stop it.
    let (waker, sweeper, deleter) =
        (fixture.other_backend(), fixture.other_backend(), fixture.other_backend());

    fixture.records.expire_leases();
    let sandbox = fixture.start_with_memory_records().get(sandbox.id()).await.unwrap();
    let awake = sandbox.wake().await.unwrap();
    // With these files their records would be updated at the claim, as after a restore. A resumed owner claimed long ago.
    std::fs::remove_dir_all(fixture.data_dir().join("last-use")).unwrap();
    let fenced = Error::Owned(sandbox.id().to_owned());
    assert_eq!(waker.get(sandbox.id()).await.unwrap().exec("true").await.unwrap_err(), fenced);
    sweeper.recover().await.unwrap();
    assert_eq!(deleter.delete(sandbox.id()).await.unwrap_err(), fenced);

    for kind in ["pod", "pvc"] {
        let object = object(kind, &sandbox);
        assert!(
            object.is_object() && object["metadata"]["deletionTimestamp"].is_null(),
            "{object}"
        );
    }
    assert_eq!(sandbox.once("look", awake.boot()).exec("cat file").await.unwrap().stdout, "work\n");
}
