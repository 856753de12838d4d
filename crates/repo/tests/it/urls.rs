//! Where the URLs in a repository may lead the backend, and who gets the token.

use outboard_repo::Repo;
use outboard_sandbox::Network;
use outboard_testkit::{GitServer, Repository};

use crate::fixture::{Place, World, assert_fails, assert_warns, passes_with};
use crate::lfs::{self, at_path};

fn allow(server: &GitServer) -> Network {
    Network::allow([server.address().to_string()])
}

#[tokio::test(flavor = "multi_thread")]
async fn another_host_is_reached_only_as_network_allows_and_never_gets_the_token() {
    for way in
        ["submodule", "submodule redirect", "lfsconfig", "batch redirect", "href", "href redirect"]
    {
        let (world, own, other) =
            (World::new(), GitServer::start(Some("s3cret")), GitServer::start(None));
        let (app, lib) = (lfs::project(), Repository::with_files([("a.bin", "one\0\n")]));
        let (lib_url, app_elsewhere) = (other.serve("lib", &lib), other.serve("app", &app));
        match way {
            "submodule" => {
                app.add_submodule("lib", &lib_url, &lib);
            }
            "submodule redirect" => {
                own.redirect("lib.git", other.address());
                app.add_submodule("lib", "../lib.git", &lib);
            }
            "lfsconfig" => {
                app.write(".lfsconfig", format!("[lfs]\nurl = {app_elsewhere}/info/lfs\n"));
            }
            "batch redirect" => own.redirect("batch", other.address()),
            "href" => own.transfer_lfs_at(other.address()),
            _ => own.redirect("lfs/objects/", other.address()),
        }
        app.commit("More");
        let repo = Repo::new(own.serve("app", &app)).token("s3cret");
        let is_submodule = way.starts_with("submodule");
        let (code, file) =
            if is_submodule { ("submodule_not_fetched", "lib") } else { ("lfs_not_fetched", ".") };

        for (network, reason) in [(Network::Web, "private address"), (Network::None, "\"none\"")] {
            let session = world.checkout(&repo, Place::Local, network).await;
            assert_warns(&session.warnings, &[(code, &[reason])]);
            if !is_submodule {
                session.sh("echo new > new.bin").await;
                assert_fails(session.push(&repo, "work").await, "push_incomplete", reason);
            }
            assert_eq!(other.requests(), [""; 0], "{way}");
        }
        let session = world.checkout(&repo, Place::Local, allow(&other)).await;
        assert_warns(&session.warnings, &[]);
        assert_eq!(session.sh(&format!("echo new > new.bin; cat {file}/a.bin")).await, "one\0");
        session.push(&repo, "work").await.unwrap();
        assert!(!other.requests().is_empty() && other.passwords().is_empty(), "{way}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_private_submodule_on_another_host_is_not_served_from_a_mirror_that_another_session_filled()
 {
    let (world, own, other) =
        (World::new(), GitServer::start(Some("s3cret")), GitServer::start(Some("s3cret")));
    let (app, lib) = (Repository::empty(), Repository::with_files([("code", "1\n")]));
    let url = other.serve("lib", &lib);
    world.pin(&Repo::new(&url).token("s3cret")).await.unwrap();
    let passwords = other.passwords().len();
    app.add_submodule("lib", &url, &lib).commit("Add");
    let repo = Repo::new(own.serve("app", &app)).token("s3cret");
    let session = world.checkout(&repo, Place::Local, allow(&other)).await;
    assert_warns(&session.warnings, &[("submodule_not_fetched", &["`lib`", "wants a login"])]);
    assert_eq!(other.passwords().len(), passwords);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repository_on_a_server_cannot_name_a_path_on_the_backend() {
    let (world, server) = (World::new(), GitServer::start(None));
    let (app, lib) = (lfs::project(), Repository::with_files([("code", "1\n")]));
    let path = lib.path().to_str().unwrap();
    app.add_submodule("path", path, &lib).add_submodule("file", &format!("file://{path}"), &lib);
    app.write(".lfsconfig", format!("[lfs]\nurl = file://{}\n", app.path().display()))
        .commit("Add");

    let session = world.session(&Repo::new(server.serve("app", &app))).await;
    let expected: [(&str, &[&str]); 2] = [
        ("submodule_not_fetched", &["`file`, `path`", "is a path"]),
        ("lfs_not_fetched", &["`a.bin`", "is a path"]),
    ];
    assert_warns(&session.warnings, &expected);
    assert_warns(&world.session(&at_path(&app)).await.warnings, &[]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_lfsconfig_that_the_agent_wrote_does_not_decide_where_objects_go() {
    let (world, app, other) = (World::new(), lfs::project(), Repository::empty());
    let session = world.session(&at_path(&app)).await;
    session
        .sh(&format!(
            "git config -f .lfsconfig lfs.url file://{}; echo new > new.bin",
            other.path().display()
        ))
        .await;
    let pushed = session.push_with_warnings(&at_path(&app), "work").await.unwrap();
    assert_warns(&pushed.warnings, &[("lfs_server_changed", &[])]);
    assert!(!other.path().join(".git/lfs").exists());
}

/// Runs the command on this machine, as the host would, and notes where it was meant to go.
const SSH: &str = r#"ssh() {
    while [ $# -gt 2 ]; do shift; done
    echo "$1" >> "$LOG"
    case $2 in git-lfs-authenticate*) cat "$LOG.lfs" ;; *) sh -c "$2" ;; esac
}; ssh"#;

#[tokio::test(flavor = "multi_thread")]
async fn ssh_urls_are_followed_only_on_the_host_of_an_ssh_repository() {
    let world = World::new();
    let Ok(log) = std::env::var("SSH_LOG") else {
        let log = world.path("log").display().to_string();
        let command = format!("LOG={log}; {SSH}");
        let test = "ssh_urls_are_followed_only_on_the_host_of_an_ssh_repository";
        return passes_with(test, &[("SSH_LOG", &log), ("GIT_SSH_COMMAND", &command)]);
    };
    let (app, lib, server) = (
        lfs::project(),
        Repository::with_files([("code", "1\n")]),
        GitServer::start(Some("s3cret")),
    );
    let href = format!("{}/info/lfs", server.serve("app", &app));
    // The password is `s3cret`.
    let answer =
        serde_json::json!({"href": href, "header": {"Authorization": "Basic YTpzM2NyZXQ="}});
    std::fs::write(format!("{log}.lfs"), answer.to_string()).unwrap();
    let path = lib.path().to_str().unwrap();
    app.add_submodule("same", &format!("ssh://git@127.0.0.1{path}"), &lib);
    app.add_submodule("relative", &format!("../{}", path.rsplit('/').next().unwrap()), &lib);
    app.add_submodule("other", &format!("git@other.invalid:{path}"), &lib).commit("Add");

    let repo = Repo::new(format!("git@127.0.0.1:{}", app.path().display()));
    let session = world.checkout(&repo, Place::Local, Network::None).await;
    assert_warns(&session.warnings, &[("submodule_not_fetched", &["`other`", "uses SSH"])]);
    assert_eq!(
        session.sh("echo new > new.bin; cat same/code relative/code a.bin").await,
        "1\n1\none\0"
    );
    session.push(&repo, "work").await.unwrap();
    assert!(server.requests().iter().any(|request| request.starts_with("PUT")));

    let from_path = world.session(&at_path(&app)).await;
    assert_warns(
        &from_path.warnings,
        &[("submodule_not_fetched", &["`other`"]), ("submodule_not_fetched", &["`same`"])],
    );
    assert!(!std::fs::read_to_string(log).unwrap().contains("other"));
}
