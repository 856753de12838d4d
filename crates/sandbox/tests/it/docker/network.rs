use std::net::Ipv4Addr;

use outboard_sandbox::Network;
use outboard_testkit::{FileServer, GitServer, Repository};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Backend, config, sh};
use crate::commands::{refused, run};

/// An address of this machine that a sandbox does not take for its own loopback.
const HOST: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

#[tokio::test(flavor = "multi_thread")]
async fn with_no_network_a_web_server_is_reached_and_nothing_gets_out() {
    let (backend, outside) = (Backend::new(), FileServer::start_on(HOST));
    let sandbox = backend.create(config().network(Network::None)).await;
    refused(&sandbox, &format!("curl -fsS {}", outside.serve("a", "a")), "403").await;
    assert!(outside.requests().is_empty());

    let server = sandbox
        .spawn("echo inside >page; exec python3 -um http.server -b 127.0.0.1 8000")
        .await
        .unwrap();
    server.follow(0).next().await.unwrap().unwrap();
    let url = sandbox.port_url(8000).await.unwrap();
    let port = url.strip_prefix("http://127.0.0.1:").unwrap().trim_end_matches('/');
    let mut stream = tokio::net::TcpStream::connect(format!("127.0.0.1:{port}")).await.unwrap();
    stream.write_all(b"GET /page HTTP/1.0\r\n\r\n").await.unwrap();
    let mut page = String::new();
    stream.read_to_string(&mut page).await.unwrap();
    assert!(page.ends_with("inside\n"), "{page}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_web_policy_has_no_interface_and_refuses_a_private_address() {
    let (backend, outside) = (Backend::new(), FileServer::start_on(HOST));
    let sandbox = backend.create(config()).await;
    assert_eq!(
        run(&sandbox, "tail -n +2 /proc/net/route; test ! -e /sys/class/net/eth0").await,
        ""
    );
    refused(&sandbox, &format!("curl -fsS {}", outside.serve("a", "a")), "403").await;
    assert!(outside.requests().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn pip_and_git_reach_the_hosts_that_are_allowed_and_no_other() {
    let (index, other, git) =
        (FileServer::start_on(HOST), FileServer::start_on(HOST), GitServer::start_on(HOST, None));
    let url = git.serve("project", &Repository::with_files([("a", "cloned")]));
    let git_host = url.split('/').nth(2).unwrap().to_owned();
    let backend = Backend::new();
    let sandbox = backend
        .create(config().network(Network::allow([index.address().to_string(), git_host])))
        .await;
    assert_eq!(
        run(&sandbox, &format!("git clone -q {url} project; cat project/a")).await,
        "cloned"
    );

    let wheel = r"mkdir -p /tmp/w/demo-1.dist-info; cd /tmp/w; echo 'print(42)' >demo.py; cd demo-1.dist-info
        printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1\n' >METADATA; echo 'Wheel-Version: 1.0' >WHEEL; touch RECORD
        cd ..; python3 -m zipfile -c /tmp/wheel *";
    run(&sandbox, wheel).await;
    index.serve("/demo-1-py3-none-any.whl", sandbox.read_file("/tmp/wheel").await.unwrap());
    index.serve("/simple/demo/", "<a href='/demo-1-py3-none-any.whl'>demo</a>");
    let install = format!(
        "pip install -q --trusted-host {HOST} -i {}/simple demo && python3 -m demo",
        index.url()
    );
    assert_eq!(run(&sandbox, &install).await, "42");

    let output = sandbox.exec(format!("curl -fsS {}", other.serve("a", "a"))).await.unwrap();
    assert!(output.exit_code != 0 && output.notes.concat().contains("allow"), "{output:?}");
    assert!(other.requests().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn as_root_the_direct_policy_uses_the_bridge_and_no_proxy() {
    let backend = Backend::new();
    let sandbox = backend.create(config().network(Network::Direct)).await;
    assert_eq!(run(&sandbox, "env | grep -i _proxy || true").await, "");
    let gateway = sh(&format!(
        "docker inspect -f '{{{{.NetworkSettings.Networks.bridge.Gateway}}}}' outboard-{}",
        sandbox.id()
    ));
    let outside = FileServer::start_on(gateway.parse().unwrap());
    assert_eq!(
        run(&sandbox, &format!("curl -fsS {}", outside.serve("a", "direct"))).await,
        "direct"
    );
}
