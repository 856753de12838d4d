use std::path::Path;
use std::process::Command;

use outboard_store::{Error, PostgresStore, Store};
use outboard_testkit::{PostgresDatabase, PostgresServer, psql};

use super::open;

async fn refusal(url: &str) -> String {
    match PostgresStore::open(url).await {
        Err(Error::Connect(text)) => text,
        other => panic!("{url}: {:?}", other.err()),
    }
}

#[tokio::test]
async fn nodes_that_start_together_make_one_store() {
    let database = PostgresDatabase::create();
    let stores = futures_util::future::join_all((0..6).map(|_| open(database.url()))).await;
    assert!(stores.iter().all(|store| store.id() == stores[0].id()));
    assert_eq!(psql(database.url(), "SELECT count(*) FROM outboard.store"), "1");
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let database = PostgresDatabase::create();
    open(database.url()).await.close().await;
    psql(database.url(), "UPDATE outboard.store SET format = 999");
    let error = PostgresStore::open(database.url()).await.err();
    assert!(matches!(error, Some(Error::NewerFormat { found: 999, .. })), "{error:?}");
}

#[tokio::test]
async fn a_wrong_url_names_its_fault_and_never_the_password() {
    let database = PostgresDatabase::create();
    let (login, location) = database.url().split_once('@').unwrap();
    let (user, password) = login.rsplit_once(':').unwrap();
    let host = location.split('/').next().unwrap();
    // Bound but not listening, so it refuses connections and nobody else can take it.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed = closed.local_addr().unwrap();
    for (url, expected) in [
        (format!("mysql://u:hunter2@{host}/db"), "does not start with postgres://"),
        (format!("{user}:hunter2@hunter2@{location}"), "write @ as %40"),
        (format!("postgres://{host}/db?password=hunter2@hunter2"), "write @ as %40"),
        (format!("{user}:hunter2/db"), "port"),
        ("postgres://u:hunter2@/db".into(), "names no host"),
        (format!("{login}@{location}?ssl=1"), "unknown option `ssl`"),
        (format!("{login}@{location}?sslmode=on"), "sslmode must be"),
        (format!("{login}@{location}?sslmode=verify-ca"), "needs sslrootcert"),
        (format!("{login}@{location}?sslrootcert=%2Fno%2Ffile"), "/no/file can't be read"),
        (format!("{user}:hunter2@{location}"), "check the URL's user and password"),
        (format!("{login}@{host}/absent"), "\"absent\" does not exist; make it"),
        (format!("{login}@{closed}/db"), "check the URL's host and port"),
    ] {
        let text = refusal(&url).await;
        assert!(text.contains(expected), "{url}: {text}");
        assert!(!text.contains("hunter2") && !text.contains(password), "{text}");
    }
}

/// Makes `NAME.crt` and `NAME.key` for the host `db.test`.
fn certify(folder: &Path, name: &str, more: &str) {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
         -keyout {name}.key -out {name}.crt -addext subjectAltName=DNS:db.test {more}"
    );
    let mut openssl = Command::new("openssl");
    let made = openssl.args(arguments.split_whitespace()).current_dir(folder).output().unwrap();
    assert!(made.status.success(), "{made:?}");
}

#[tokio::test]
async fn each_sslmode_checks_what_libpq_would() {
    let (server, files) = (PostgresServer::create(), tempfile::tempdir().unwrap());
    let url = server.url();
    assert!(refusal(&format!("{url}?sslmode=require")).await.contains("does not support TLS"));
    psql(&url, "CREATE USER plain PASSWORD 'p@ss'");
    let (login, location) = url.split_once('@').unwrap();
    let plain = format!("postgres://plain:p%40ss@{location}");
    assert!(refusal(&plain).await.contains("the owner of the database"));
    psql(&url, "CREATE SCHEMA outboard AUTHORIZATION plain");

    let signed = "-CA root.crt -CAkey root.key -addext basicConstraints=CA:FALSE";
    for (name, more) in [("root", ""), ("other", ""), ("server", signed), ("outboard", signed)] {
        certify(files.path(), name, more);
    }
    for name in ["root.crt", "server.crt", "server.key"] {
        server.write(name, &std::fs::read_to_string(files.path().join(name)).unwrap());
    }
    server.stop();
    server.write("postgresql.auto.conf", "ssl = on\nssl_ca_file = 'root.crt'");
    let rules = "hostssl all plain all scram-sha-256\nhostssl template1 all all cert\nhostssl all all all password";
    server.write("pg_hba.conf", rules);
    server.start();
    open(&format!("{plain}?channel_binding=require")).await.close().await;

    let (address, port) = location.split('/').next().unwrap().split_once(':').unwrap();
    for name in ["root.crt", "outboard.crt", "outboard.key"] {
        let text = std::fs::read_to_string(files.path().join(name)).unwrap();
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let wide: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        std::fs::write(files.path().join(format!("windows-{name}")), wide).unwrap();
    }
    std::fs::write(files.path().join("der.crt"), b"\x30\x82\x01\0").unwrap();
    let files = files.path().display();
    let from_windows = format!(
        "dbname=template1&sslmode=verify-full&sslrootcert={files}/windows-root.crt\
         &sslcert={files}/windows-outboard.crt&sslkey={files}/windows-outboard.key"
    );
    let client =
        format!("dbname=template1&sslcert={files}/outboard.crt&sslkey={files}/outboard.key");
    for (host, options, fault) in [
        ("db.test", "sslmode=disable".to_owned(), Some("pg_hba.conf")),
        ("wrong.test", "sslmode=require".into(), None),
        (
            "db.test",
            format!("sslmode=require&sslrootcert={files}/other.crt"),
            Some("UnknownIssuer"),
        ),
        ("wrong.test", format!("sslmode=verify-ca&sslrootcert={files}/root.crt"), None),
        ("wrong.test", format!("sslmode=verify-full&sslrootcert={files}/root.crt"), Some("name")),
        ("db.test", format!("sslmode=verify-full&sslrootcert={files}/root.crt"), None),
        ("db.test", format!("sslmode=verify-full&sslrootcert={files}/server.crt"), None),
        ("db.test", "sslmode=verify-full".into(), Some("sslrootcert")),
        ("db.test", "dbname=template1".into(), Some("client certificate")),
        ("db.test", client, None),
        ("db.test", from_windows, None),
        ("db.test", format!("sslrootcert={files}/der.crt"), Some("not in PEM form")),
    ] {
        let url = format!("{login}@{host}:{port}/postgres?hostaddr={address}&{options}");
        match fault {
            None => open(&url).await.close().await,
            Some(fault) => {
                let text = refusal(&url).await;
                assert!(text.contains(fault), "{options}: {text}");
            }
        }
    }
}
