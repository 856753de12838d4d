//! What the cluster and other backends do to an awake sandbox.

use outboard_sandbox::{Error, State};
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;

use super::{kubeconfig, kubectl, object, start_with_kubeconfig};
use crate::rig::{GATE, Rig, sh, until_exists};

pub(super) async fn an_evicted_pod_is_a_sandbox_that_slept(rig: &Rig) {
    let sandbox = rig.sandbox().await;
    let (output, ()) = tokio::join!(sandbox.exec("echo x >>runs; sleep 600"), async {
        until_exists(&sandbox, "runs").await;
        let name = object("pod", &sandbox)["metadata"]["name"].as_str().unwrap().to_owned();
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let path = format!("/api/v1/namespaces/outboard-sandboxes/pods/{name}/eviction");
        kubectl(&format!("create --raw {path} -f - <<END\n{eviction}\nEND"));
    });
    // The guest's last word may or may not get out.
    let is_cut_short =
        output.as_ref().map_or_else(|it| *it == Error::OutcomeUnknown, |it| it.interrupted);
    assert!(is_cut_short, "{output:?}");
    rig.heard.reaches(&sandbox, State::Asleep).await;
    assert_eq!(sh(&sandbox, "cat runs").await, "x\n");
}

pub(super) async fn a_command_is_rejoined_after_the_api_server_has_been_away(rig: &Rig) {
    // More than a backend tries when it is only told that a pipe cannot be opened.
    const REFUSALS: u32 = 12;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut config = kubeconfig();
    let cluster = &mut config["clusters"][0]["cluster"];
    let server: http::Uri = cluster["server"].as_str().unwrap().parse().unwrap();
    let (host, port) = (server.host().unwrap().to_owned(), server.port_u16().unwrap_or(443));
    cluster["server"] = format!("https://{}", listener.local_addr().unwrap()).into();
    cluster["tls-server-name"] = host.clone().into();
    start_with_kubeconfig(rig, &config.to_string());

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

    let sandbox = rig.sandbox().await;
    let (output, ()) =
        tokio::join!(sandbox.exec(format!("echo x >>runs; {GATE}; cat runs")), async {
            until_exists(&sandbox, "runs").await;
            to_refuse.send_replace(REFUSALS);
            to_refuse.subscribe().wait_for(|left| *left == 0).await.unwrap();
            sandbox.write_file("go", "").await.unwrap();
        });
    assert_eq!(output.unwrap().stdout, "x\n");
    assert_eq!(rig.heard.states(&sandbox), [State::Starting, State::Awake]);
    sandbox.delete().await.unwrap();
}

pub(super) async fn files_in_another_cluster_are_not_taken_for_lost(rig: &Rig) {
    rig.start_on_table();
    let sandbox = rig.sandbox().await;
    for (field, value) in
        [("state", "asleep"), ("disk", "ready"), ("instance", "outboard-sandboxes/pod/claim/other")]
    {
        rig.table.set(sandbox.id(), field, value);
    }
    let error = sandbox.exec("true").await.unwrap_err().to_string();
    assert!(error.contains("another cluster"), "{error}");
    assert_eq!(sandbox.info().await.unwrap().state, State::Asleep);
}

pub(super) async fn a_thawed_owner_cannot_touch_the_next_ones_pod(rig: &Rig) {
    rig.start_on_table();
    let sandbox = rig.sandbox().await;
    sh(&sandbox, "echo work >file").await;
    sandbox.sleep().await.unwrap();
    // Each has its own copy of the records, so nothing but the cluster can stop it.
    let (waker, sweeper, deleter) = (rig.outsider(), rig.outsider(), rig.outsider());

    rig.table.expire_leases();
    let sandbox = rig.start_on_table().get(sandbox.id()).await.unwrap();
    let awake = sandbox.wake().await.unwrap();
    // With these notes they would catch up, as a restored store does when it claims. A thawed owner claimed long ago.
    std::fs::remove_dir_all(rig.data_dir().join("last-use")).unwrap();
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
