//! All the requests that cost a server most, at once, while an ordinary user works.

use std::io::Cursor;
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::Engine;
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use outboard_testkit::{Answer, Client, Conversation, Reply};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::{Setup, slowest, succeeded};
use crate::context::Bench;
use crate::measure::{median, now, peak_kib, resident_kib};
use crate::report::row;
use crate::server::TOKEN;

const STORED: usize = 50_000;
const RARE_LIST: &str = "/v1/sessions?metadata.app=shop&metadata.user=7";
const PHASE: Duration = Duration::from_secs(30);
/// Before a refused request is sent again, as `Retry-After` asks.
const PAUSE: Duration = Duration::from_secs(1);

pub(crate) async fn all(bench: &Bench) -> Result<()> {
    let data = bench.folder()?;
    let setup = Setup::start(bench, data.path(), answer).await?;
    let client = &setup.server.client;
    let store = async |number: usize| {
        let labels = json!({"app": "shop", "user": (number % 5000).to_string()});
        client.create("/v1/sessions", json!({"metadata": labels})).await;
    };
    stream::iter(0..STORED).for_each_concurrent(32, store).await;
    let long = setup.server.session("Write at length.").await;
    ensure!(succeeded(&setup.first_turn(&long).await), "the long session failed");
    let rest = resident_kib(setup.server.pid()?)?;

    let (picture, refused) = (message_with_picture()?, refused_body());
    let follow = |path: &str| {
        let headers = format!("authorization: Bearer {TOKEN}\r\naccept: text/event-stream");
        format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n{headers}\r\n\r\n")
    };
    let (follower, list_stream) = (follow(&format!("{long}/events")), follow(RARE_LIST));
    let unfinished = format!("GET / HTTP/1.1\r\nx-padding: {}", "x".repeat(380_000));
    let loads = async {
        tokio::join!(
            join_all((0..30).map(|_| keep_posting(client, &picture))),
            join_all((0..20).map(|_| keep_posting(client, &refused))),
            join_all((0..1500).map(|_| keep_connected(client, &unfinished, true))),
            join_all((0..300).map(|_| keep_connected(client, &follower, false))),
            join_all((0..150).map(|_| keep_connected(client, &list_stream, true))),
        )
    };
    let turns = async {
        let times = ordinary_turns(&setup).await;
        let burst = join_all((0..300).map(|_| setup.server.session("Write a chapter.")));
        (times, tokio::join!(burst, ordinary_turns(&setup)).1)
    };
    let (times, times_in_burst) = tokio::select! {
        _ = loads => unreachable!("the loads have no end"),
        (times, times_in_burst) = turns => (times?, times_in_burst?),
    };

    let title = format!("Under all heavy requests: slowest of {} ordinary turns", times.len());
    row(&title, slowest(&times)?, "ms", None);
    row("Their median", median(times), "ms", None);
    row("The slowest when 300 long sessions start as well", slowest(&times_in_burst)?, "ms", None);
    let before = Some(("before", rest / 1024.0));
    row("Peak memory", peak_kib(setup.server.pid()?)? / 1024.0, "MiB", before);
    sleep(Duration::from_secs(60)).await;
    row("Memory a minute later", resident_kib(setup.server.pid()?)? / 1024.0, "MiB", before);
    Ok(())
}

/// A reply of 2 MB, or of 300 KB, if one is asked for.
fn answer(conversation: &Conversation) -> Answer {
    let sizes = [("at length", 400_000), ("a chapter", 60_000)];
    let words = sizes.iter().find(|(cue, _)| conversation.mentions(cue)).map_or(1, |it| it.1);
    Answer::text("word ".repeat(words))
}

/// Each on a new connection, as a new user's would be.
async fn ordinary_turns(setup: &Setup) -> Result<Vec<f64>> {
    let (ends, mut times) = (now() + PHASE.as_millis() as f64, Vec::new());
    while now() < ends {
        sleep(Duration::from_millis(200)).await;
        let (client, began) = (Client::new(&setup.server.client.url, TOKEN), now());
        let session = client.create("/v1/sessions", json!({"message": "Hello."})).await;
        let end = client.event(&session, json!({"type": "turn.ended"})).await;
        ensure!(end["reason"] == "done", "an ordinary turn failed: {end}");
        times.push(now() - began);
        ensure!(client.get(RARE_LIST).await.list().len() == STORED / 5000, "the list is wrong");
    }
    Ok(times)
}

/// Twelve megapixels in a small file.
fn message_with_picture() -> Result<Bytes> {
    let picture = image::RgbImage::from_fn(4000, 3000, |x, y| [x as u8, y as u8, 0].into());
    let mut png = Cursor::new(Vec::new());
    picture.write_to(&mut png, image::ImageFormat::Png)?;
    let data = base64::prelude::BASE64_STANDARD.encode(png.into_inner());
    Ok(json!({"message": {"text": "Look.", "attachments": [{"data": data}]}}).to_string().into())
}

/// Just within the limit on a body, so that it is refused only once it has been read.
fn refused_body() -> Bytes {
    format!(r#"{{"message": "{}"}}"#, "x".repeat(63 << 20)).into()
}

async fn keep_posting(client: &Client, body: &Bytes) {
    loop {
        let _ = Reply::try_to(client.request("POST", "/v1/sessions").body(body.clone())).await;
        sleep(PAUSE).await;
    }
}

/// Sends `head` and stays. One that `reads` notices when it is closed, and comes back.
async fn keep_connected(client: &Client, head: &str, reads: bool) {
    let stay = async || {
        let mut connection = TcpStream::connect(client.url.trim_start_matches("http://")).await?;
        connection.write_all(head.as_bytes()).await?;
        if !reads {
            std::future::pending::<()>().await;
        }
        connection.read_to_end(&mut Vec::new()).await
    };
    loop {
        let _ = stay().await;
        sleep(5 * PAUSE).await;
    }
}
