use std::process::Command;

use outboard_testkit::{FileServer, GitServer, Repository};

fn with_token(url: &str, token: &str) -> String {
    url.replace("http://", &format!("http://anyone:{token}@"))
}

fn fails(repository: &Repository, arguments: &[&str]) -> String {
    let output = repository.command().args(arguments).output().unwrap();
    assert!(!output.status.success(), "git {arguments:?} succeeded");
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn the_token_allows_a_fetch_and_a_push_too_large_for_one_buffer() {
    let origin = Repository::with_files([("src/a.txt", "a\n")]);
    let server = GitServer::start(Some("secret"));
    let url = with_token(&server.serve("team/shop", &origin), "secret");

    let clone = Repository::empty();
    clone.git(&["pull", &url, "main"]);
    assert_eq!(clone.resolve("HEAD"), origin.resolve("main"));

    let large = "0123456789abcdef".repeat(20_000);
    let commit = clone.write("large.txt", &large).commit("Add a large file");
    clone.git(&[
        "-c",
        "pack.compression=0",
        "-c",
        "http.postBuffer=65536",
        "push",
        &url,
        "HEAD:refs/heads/work",
    ]);
    assert_eq!(origin.resolve("work"), commit);
    assert_eq!(origin.show("work", "large.txt"), large);
}

#[test]
fn a_missing_wrong_or_replaced_token_gets_nothing() {
    let server = GitServer::start(Some("old"));
    let url = server.serve("shop", &Repository::with_files([("a", "a")]));
    server.set_token("new");
    let client = Repository::with_files([("b", "b")]);
    for url in [url.clone(), with_token(&url, "wrong"), with_token(&url, "old")] {
        fails(&client, &["fetch", &url]);
        fails(&client, &["push", &url, "HEAD:refs/heads/work"]);
    }
    assert!(server.requests().is_empty() && server.refusals() >= 6);
    assert!(client.git(&["ls-remote", &with_token(&url, "new")]).contains("refs/heads/main"));
}

#[test]
fn an_open_server_serves_only_the_repositories_it_was_given() {
    let server = GitServer::start(None);
    let url = server.serve("shop", &Repository::with_files([("a", "a")]));
    let client = Repository::empty();
    client.git(&["fetch", &url]);
    assert!(fails(&client, &["fetch", &url.replace("shop", "other")]).contains("not found"));
}

#[test]
fn the_file_server_serves_what_it_was_given_and_notes_each_request() {
    let server = FileServer::start();
    let get = |url: &str| {
        let arguments =
            ["-q", "--noproxy", "*", "--write-out", " %{http_code} %{content_type}", url];
        String::from_utf8(Command::new("curl").args(arguments).output().unwrap().stdout).unwrap()
    };
    assert_eq!(get(&server.serve("simple/", "index")), "index 200 text/html; charset=utf-8");
    assert_eq!(get(&(server.url() + "/other")), "Not found.\n 404 ");
    assert_eq!(server.requests(), ["GET /simple/", "GET /other"]);
}
