//! A repository behind a token.

use outboard_repo::{Prepared, Repo};
use outboard_sandbox::SandboxConfig;
use outboard_testkit::{GitServer, Repository};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::fixture::{World, assert_fails, passes_with, sh};

const TOKEN: &str = "tok-s3cret'$x";

fn serve() -> (GitServer, Repository, String) {
    let project = Repository::with_files([("AGENTS.md", "Run ./check.\n"), ("price", "1\n")]);
    let server = GitServer::start(Some(TOKEN));
    let url = server.serve("shop", &project);
    (server, project, url)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_whole_path_works_and_the_token_stays_in_the_backends_memory() {
    for in_url in [false, true] {
        let (world, (server, project, url)) = (World::new(), serve());
        let repo = match in_url {
            true => Repo::new(url.replace("://", &format!("://ada:{TOKEN}@"))),
            false => Repo::new(&url).token(TOKEN),
        };
        let Prepared { origin, instructions, .. } =
            world.workspaces.prepare(Some(&repo), None).await.unwrap();
        assert!(instructions[0].text.ends_with("Run ./check."));
        assert!(
            !world.path("data/sandboxes").exists() && !format!("{origin:?}").contains("s3cret")
        );

        let session = world.start(origin, SandboxConfig::local()).await;
        assert_eq!(session.sh("echo 2 > price; git remote get-url origin").await, url);
        session.push(&repo, "work").await.unwrap();
        server.set_token("another-s3cret");
        session.sh("echo 3 > price").await;
        assert_fails(session.push(&repo, "work").await, "repo_denied", "expired");
        let commit = session.push(&repo.token("another-s3cret"), "work").await.unwrap();
        assert_eq!(
            (project.resolve("work"), project.show("work", "price")),
            (commit, "3\n".to_owned())
        );

        std::fs::write(world.path("patch"), session.diff().await.unwrap()).unwrap();
        project.git(&["apply", world.path("patch").to_str().unwrap()]);
        assert_eq!(project.git(&["diff", "work"]), "");

        let seen = session
            .sh("env; cat /proc/*/environ /proc/*/cmdline 2>/dev/null || :; git config -l")
            .await;
        assert!(seen.contains(&url) && !seen.contains("s3cret"));
        // The data folder holds the mirror and the sandbox's disk.
        assert_eq!(sh(&world.path("data"), "grep -rlD skip s3cret . || :"), "");
        assert_ne!(sh(&world.path("data/sandboxes"), &format!("grep -rlFD skip {url} .")), "");
    }
}

#[tokio::test]
async fn a_session_without_the_token_gets_nothing_from_a_full_mirror() {
    let (world, (server, project, url)) = (World::new(), serve());
    let origin = world.pin(&Repo::new(&url).token(TOKEN)).await.unwrap();
    for reference in ["", "main", &project.resolve("main")] {
        let repo = Repo::new(&url).reference(reference);
        assert_fails(world.pin(&repo).await, "repo_denied", "give a token");
        assert_fails(world.pin(&repo.token("guess")).await, "repo_denied", "is wrong");
    }
    let missing = Repo::new(url.replace("shop", "other")).token(TOKEN);
    assert_fails(world.pin(&missing).await, "repo_unreachable", "not found");

    std::fs::remove_dir_all(world.mirror()).unwrap();
    assert_fails(
        world.workspaces.restore(&origin, &Repo::new(&url)).await,
        "mirror_lost",
        "`repo.token`",
    );
    world.workspaces.restore(&origin, &Repo::new(&url).token(TOKEN)).await.unwrap();
    drop(server);
    world.workspaces.restore(&origin, &Repo::new(&url)).await.unwrap();
}

#[tokio::test]
async fn the_token_does_not_follow_a_redirect_to_another_server() {
    let (world, (server, _project, url)) = (World::new(), serve());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let moved =
        Repo::new(format!("http://{}/shop.git", listener.local_addr().unwrap())).token(TOKEN);
    tokio::spawn(async move {
        let place = format!("{url}/info/refs?service=git-upload-pack");
        let answer =
            format!("HTTP/1.1 301 Moved\r\nlocation: {place}\r\nconnection: close\r\n\r\n");
        while let Ok((mut stream, _)) = listener.accept().await {
            assert_ne!(stream.read(&mut [0; 4096]).await.unwrap(), 0);
            stream.write_all(answer.as_bytes()).await.unwrap();
        }
    });
    assert_fails(world.pin(&moved).await, "repo_denied", "refused access");
    assert!(server.refusals() > 0 && server.requests().is_empty());
}

#[tokio::test]
async fn the_backend_users_own_credentials_are_not_lent_to_sessions() {
    let world = World::new();
    if let Ok(url) = std::env::var("SHOP_URL") {
        return assert_fails(world.pin(&Repo::new(url)).await, "repo_denied", "give a token");
    }
    let (server, _project, url) = serve();
    server.set_token("mine");
    world.write(".netrc", "machine 127.0.0.1 login ada password mine\n");
    world.write(
        ".gitconfig",
        "[credential]\nhelper = \"!echo username=ada; echo password=mine; :\"\n",
    );
    world.sh(&format!("HOME=$PWD git ls-remote {url}"));
    let home = world.project.to_str().unwrap();
    let variables =
        [("SHOP_URL", &*url), ("HOME", home), ("GIT_CONFIG_GLOBAL", &format!("{home}/.gitconfig"))];
    passes_with("the_backend_users_own_credentials_are_not_lent_to_sessions", &variables);
}
