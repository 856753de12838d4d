use outboard_testkit::{Reply, Steps};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::test_server::{TestServer, read_to_end};

#[tokio::test(flavor = "multi_thread")]
async fn any_bytes_under_any_name_come_back_in_a_form_that_no_browser_runs() {
    let server = TestServer::plain().await;
    let files = format!("{}/files", server.sandbox().await);
    let content = [b"<script>alert(1)</script>\0\xff".repeat(50_000), Vec::new()];
    for (name, content) in ["new/-a b\n\"é'&.html", "empty"].into_iter().zip(content) {
        let request = |method| server.request(method, &files).query(&[("path", name)]);
        let written = Reply::to(request("PUT").body(content.clone())).await.json(200);
        assert_eq!(written, json!({"bytes": content.len(), "created": true}));
        let file = Reply::to(request("GET")).await;
        assert!(file.body == content);
        let names = [
            "content-type",
            "content-disposition",
            "x-content-type-options",
            "content-security-policy",
        ];
        let inert =
            ["application/octet-stream", "attachment", "nosniff", "sandbox; default-src 'none'"];
        assert_eq!(names.map(|name| &file.headers[name]), inert);
        let part = Reply::to(request("GET").query(&[("offset", 1), ("length", 6)])).await;
        assert_eq!(part.body, content.get(1..7).unwrap_or_default());
    }
    server.get(&format!("{files}?path=missing")).await.refused(404, "file_not_found");
    server.get(&format!("{files}?path=new")).await.refused(422, "new");
    server.get(&files).await.refused(422, "missing field `path`");
    Reply::to(server.request("PUT", &format!("{files}?path=/usr/x")).body("x"))
        .await
        .refused(422, "permission_denied");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_is_listed_by_name_in_pages() {
    let server = TestServer::plain().await;
    let sandbox = server.sandbox().await;
    server.sh(&sandbox, "mkdir b; echo hi > a; ln -s a c").await;
    let first = server.get(&format!("{sandbox}/dir?limit=2")).await.json(200);
    assert_eq!(
        json!([first["data"][0]["size"], first["data"][1]["kind"], first["next"]]),
        json!([3, "directory", "b"])
    );
    assert_eq!(
        server.get(&format!("{sandbox}/dir?path=.&after=b")).await.list()[0]["kind"],
        "symlink"
    );
    server.get(&format!("{sandbox}/dir?path=d")).await.refused(404, "file_not_found");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upload_that_is_too_large_or_cut_short_leaves_the_old_file() {
    let server = TestServer::limited(Steps::new(), |limits| limits.file_bytes = 8).await;
    let sandbox = server.sandbox().await;
    let file = format!("{sandbox}/files?path=a");
    Reply::to(server.request("PUT", &file).body("12345678")).await.json(200);
    Reply::to(server.request("PUT", &file).body("123456789")).await.refused(413, "8 bytes");

    let mut unannounced =
        server.raw(&format!("PUT {file}"), "transfer-encoding: chunked\r\n").await;
    unannounced.write_all(b"5\r\nabcde\r\n5\r\nfghij\r\n").await.unwrap();
    assert!(read_to_end(unannounced).await.starts_with("HTTP/1.1 413"));

    let mut cut = server.raw(&format!("PUT {file}"), "content-length: 8\r\n").await;
    cut.write_all(b"abc").await.unwrap();
    server.poll("/metrics", "outboard_open_streams 1").await;
    drop(cut);
    server.poll("/metrics", "outboard_open_streams 0").await;
    assert_eq!(server.get(&file).await.text(), "12345678");
}
