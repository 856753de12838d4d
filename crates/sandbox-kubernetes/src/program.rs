//! Brings the guest into the cluster: as ConfigMaps that all pods of this version share.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use outboard_driver::{Error, Result, guest, remote::digest};
use serde_json::{Value, json};

use super::api::{Api, text, time_since};

/// Where the ConfigMaps are mounted. `loader.rs` looks there too.
pub(super) const FOLDER: &str = "/outboard/program";
pub(super) const LOADER: &str = "/outboard/program/loader";
const LABEL: &str = "outboard.program";
/// A ConfigMap holds 1 MiB.
const PART_BYTES: usize = 1_000_000;
/// For so long after an upgrade, old nodes may be using theirs. Later they would make it again.
const KEEP_OTHERS: Duration = Duration::from_secs(7 * 24 * 60 * 60);

static LOADER_BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/loader"));

/// The loader and the guest.
pub(super) struct Program {
    pub architecture: &'static str,
    digest: String,
    /// Each with its file's name.
    files: Vec<(String, &'static [u8])>,
}

impl Program {
    pub(super) fn embedded() -> Result<Self> {
        let guest = guest::Program::embedded()?;
        let architecture = guest.architecture();
        let loader = guest::Program { bytes: LOADER_BYTES, ..guest };
        if loader.architecture() != architecture || guest.bytes.len() > 26 * PART_BYTES {
            return Err(Error::Unavailable(format!(
                "this build of Outboard cannot bring its guest into a pod; build it for \
                 linux/{architecture} with a static libc, and without OUTBOARD_GUEST"
            )));
        }
        let parts = ('a'..='z').map(|letter| format!("part-{letter}"));
        let parts = parts.zip(guest.bytes.chunks(PART_BYTES));
        Ok(Self {
            architecture,
            digest: digest(&[guest.digest.as_bytes(), LOADER_BYTES].concat()),
            files: [("loader".to_owned(), LOADER_BYTES)].into_iter().chain(parts).collect(),
        })
    }

    /// The source of a pod's volume that holds it.
    pub(super) fn projection(&self) -> Value {
        let source = |file| json!({ "configMap": { "name": self.name_of(file) } });
        let sources: Vec<_> = self.files.iter().map(|(file, _)| source(file)).collect();
        json!({ "defaultMode": 0o555, "sources": sources })
    }

    /// Makes the ConfigMaps that are missing, and then removes those of versions long past.
    pub(super) async fn provide(&self, api: &Api<'_>) -> Result<()> {
        let present = api.list("configmaps", "label", LABEL).await?;
        for (file, bytes) in &self.files {
            let name = self.name_of(file);
            if !present.iter().any(|map| text(map, "/metadata/name") == name) {
                let map = json!({
                    "metadata": { "name": name, "labels": { LABEL: self.digest } },
                    "immutable": true,
                    "binaryData": { file: STANDARD.encode(bytes) },
                });
                api.create("configmaps", &map).await?;
            }
        }
        for map in outdated(&present, &self.digest) {
            api.delete("configmaps", map, false).await?;
        }
        Ok(())
    }

    fn name_of(&self, file: &str) -> String {
        format!("outboard-guest-{}-{file}", self.digest)
    }
}

/// The ConfigMaps that are older than ours, once ours have been there for long enough.
fn outdated<'a>(present: &'a [Value], digest: &str) -> Vec<&'a Value> {
    let age = |map: &Value| time_since(map, "/metadata/creationTimestamp");
    let (ours, others): (Vec<_>, Vec<_>) =
        present.iter().partition(|map| map["metadata"]["labels"][LABEL] == digest);
    let ours = ours.into_iter().map(age).min().filter(|age| *age > KEEP_OTHERS);
    others.into_iter().filter(|map| ours.is_some_and(|ours| age(map) > ours)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_stays_until_its_successor_is_a_week_old() {
        let map = |digest: &str, days: u64| {
            let made = jiff::Timestamp::now() - Duration::from_secs(days * 24 * 60 * 60);
            json!({"metadata": {"labels": {LABEL: digest}, "creationTimestamp": made}})
        };
        let present = [map("old", 90), map("current", 30), map("new", 1)];
        assert!(outdated(&present, "new").is_empty() && outdated(&present, "old").is_empty());
        assert_eq!(outdated(&present, "current"), [&present[0]]);
    }
}
