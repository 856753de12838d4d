//! Two servers on one PostgreSQL.

use std::time::{Duration, Instant};

use outboard::{Agent, NewSession, Outboard};
use outboard_server::{Server, Token};
use outboard_testkit::{Answer, Api, Client, Gate, ModelServer, Point, PostgresDatabase};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

const TOKEN: &str = "test-token-7be410";

/// Returns once the server has answered, and so has told the other nodes its address.
async fn serve(outboard: Outboard, stop: &CancellationToken) -> (Client, JoinHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(format!("http://{}", listener.local_addr().unwrap()), TOKEN);
    let server = Server::new(outboard, Token::new(TOKEN).unwrap());
    let run = server.run(listener, stop.clone().cancelled_owned());
    let serving = tokio::spawn(async { run.await.unwrap() });
    client.get("/v1/sessions").await.json(200);
    (client, serving)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deletion_waits_for_the_address_of_a_node_that_is_starting() {
    let gate = Gate::new();
    let model = ModelServer::start(Answer::text("ok").hold(Point::Midway, &gate)).await;
    let (database, data) = (PostgresDatabase::create(), tempfile::tempdir().unwrap());
    let node = |name: &str| {
        let builder = Outboard::builder(data.path().join(name)).variables(model.env());
        builder.database_url(database.url())
    };
    let stop = CancellationToken::new();
    let (other, first) = serve(node("other").open().await.unwrap(), &stop).await;
    let starting = node("starting").open().await.unwrap();
    let running = NewSession::new(Agent::new(Api::Messages.model())).message("hi");
    let session = starting.session(running).await.unwrap();
    let path = format!("/v1/sessions/{}", session.id());
    gate.reached().await;

    // A busy machine can only make the wait longer.
    let began = Instant::now();
    other.delete(&path).await.refused(409, "owned");
    assert!(began.elapsed() >= Duration::from_secs(2), "it did not wait for an address");

    let (_, second) = serve(starting, &stop).await;
    assert_eq!(other.delete(&path).await.status, 204);
    stop.cancel();
    first.await.unwrap();
    second.await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_stream_shows_changes_made_by_another_node() {
    let model = ModelServer::start(Answer::status(401)).await;
    let (database, data) = (PostgresDatabase::create(), tempfile::tempdir().unwrap());
    let node = |name: &str| {
        let builder = Outboard::builder(data.path().join(name)).variables(model.env());
        builder.database_url(database.url()).open()
    };
    let stop = CancellationToken::new();
    let (client, serving) = serve(node("server").await.unwrap(), &stop).await;
    let other = node("other").await.unwrap();
    let mut failed = client.stream("/v1/sessions?last_turn=error", None).await;
    // Twice, since a new stream is read once more in any case.
    for count in 0..=2 {
        let page = failed.next().await.unwrap().1;
        assert_eq!(page["data"].as_array().unwrap().len(), count);
        assert!(count == 0 || page["data"][0]["last_turn"]["error"]["code"] == "unauthorized");
        other
            .session(NewSession::new(Agent::new(Api::Messages.model())).message("hi"))
            .await
            .unwrap();
    }
    other.close().await;
    stop.cancel();
    serving.await.unwrap();
}
