//! Pulls, from a registry that the test starts.

use axum::{Router, http::StatusCode, routing::get};
use outboard_sandbox::SandboxConfig;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Backend, config, sh};
use crate::commands::run;

/// Serves one image of one layer as `tiny:latest`, and returns the registry's address.
async fn registry(architecture: &str, layer: Vec<u8>) -> String {
    let digest = |bytes: &[u8]| format!("sha256:{:x}", Sha256::digest(bytes));
    let describe = |kind: &str, bytes: &[u8]| json!({ "mediaType": format!("application/vnd.docker.{kind}"), "size": bytes.len(), "digest": digest(bytes) });
    let rootfs = json!({ "type": "layers", "diff_ids": [digest(&layer)] });
    let settings = json!({ "architecture": architecture, "os": "linux", "config": { "Env": ["FROM=registry"] }, "rootfs": rootfs });
    let settings = settings.to_string().into_bytes();
    let kind = "application/vnd.docker.distribution.manifest.v2+json";
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": kind,
        "config": describe("container.image.v1+json", &settings),
        "layers": [describe("image.rootfs.diff.tar.gzip", &layer)],
    });
    let manifest = manifest.to_string().into_bytes();

    let unknown =
        json!({ "errors": [{ "code": "MANIFEST_UNKNOWN", "message": "manifest unknown" }] });
    let mut routes = Router::new()
        .route("/v2/", get("{}"))
        .fallback((StatusCode::NOT_FOUND, axum::Json(unknown)));
    for name in ["latest".to_owned(), digest(&manifest)] {
        let headers =
            [("content-type", kind.to_owned()), ("docker-content-digest", digest(&manifest))];
        routes =
            routes.route(&format!("/v2/tiny/manifests/{name}"), get((headers, manifest.clone())));
    }
    for blob in [settings, layer] {
        routes = routes.route(&format!("/v2/tiny/blobs/{}", digest(&blob)), get(blob));
    }
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async { axum::serve(listener, routes).await });
    address
}

/// A layer that no daemon has seen, holding this machine's shell if asked.
fn layer(with_shell: bool) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let shell = if with_shell {
        "cp -L --parents /bin/sh $(ldd /bin/sh | grep -o '/[^ ]*') root"
    } else {
        "true"
    };
    sh(&format!(
        "cd {}; mkdir root; pwd >root/unique; {shell}; tar -cf layer -C root .",
        folder.path().display()
    ));
    std::fs::read(folder.path().join("layer")).unwrap()
}

fn own_architecture() -> String {
    sh("docker version -f '{{.Server.Arch}}'")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_image_is_pulled_with_progress() {
    let layer = layer(true);
    let size = layer.len() as u64;
    let image = format!("{}/tiny", registry(&own_architecture(), layer).await);
    let backend = Backend::new();
    let sandbox = backend.create(SandboxConfig::docker(&image)).await;
    assert_eq!(run(&sandbox, "echo $FROM >a; read a <a; echo $a").await, "registry");
    let last = backend.progress.0.lock().pop().unwrap();
    let bytes = last.bytes.map(|it| (it.done, it.total));
    assert_eq!((last.activity, bytes), (format!("pulling {image}"), Some((size, size))));
    sandbox.delete().await.unwrap();
    sh(&format!("docker rmi {image}"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_image_that_cannot_serve_names_the_fix_and_leaves_nothing() {
    let (own, foreign) =
        (registry(&own_architecture(), layer(false)).await, registry("s390x", layer(true)).await);
    let backend = Backend::new();
    for (config, expected) in [
        (SandboxConfig::docker(format!("{own}/absent:1")), "check the name in `image`"),
        (SandboxConfig::docker(format!("{own}/tiny")), "no shell at /bin/sh"),
        (SandboxConfig::docker(format!("{foreign}/tiny")), "one for linux/"),
        (SandboxConfig::docker(format!("{own}/Tiny")), "lower"),
        (SandboxConfig::docker(format!("{own}/../tiny")), "`image` must be a name"),
        (config().user("stranger"), "no user \"stranger\""),
    ] {
        let error = backend.failure(config).await;
        assert!(error.contains(expected), "{error}");
    }
    sh(&format!("docker rmi --force {own}/tiny {foreign}/tiny"));
}
