//! A real PostgreSQL server, apart from any that the machine runs.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use outboard_testkit::PostgresServer;

use super::{Services, programs};

const URL: &str = "OUTBOARD_TEST_POSTGRES_URL";
const BIN: &str = "OUTBOARD_TEST_POSTGRES_BIN";

/// Whatever times commits starts a server of its own.
const SETTINGS: &str = "max_connections = 500\nfsync = off\nfull_page_writes = off";

pub(super) fn supply(services: &mut Services) -> Result<()> {
    let bin = match crate::variable(BIN).map(PathBuf::from).or_else(find) {
        Some(bin) => bin,
        None => match programs::install("postgresql") {
            Ok(()) => find().context("the package postgresql did not bring `initdb`")?,
            Err(lack) => programs::instead("initdb", "postgresql", &lack)?.with_file_name(""),
        },
    };
    if let Some(url) = crate::variable(URL) {
        services.export(URL, url);
    } else {
        let server = PostgresServer::create_from(&bin, SETTINGS).context("it did not start")?;
        services.export(URL, server.url());
        services.running.push(Box::new(server));
    }
    services.export(BIN, bin.display());
    Ok(())
}

/// The folder of the server's programs, which Debian keeps off the `PATH`.
fn find() -> Option<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let debian = versions.map(|version| version.path().join("bin/initdb")).filter(|p| p.is_file());
    let initdb = debian.max().or_else(|| programs::find("initdb")?.canonicalize().ok())?;
    initdb.parent().map(Path::to_owned)
}
