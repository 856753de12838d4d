//! Finding, adopting and deleting the sandboxes that a store does not have as its own.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use outboard_driver::Listed;

use super::Manager;
use crate::record::{Disk, Lifetime, is_id};
use crate::{
    Error, Kind, Result, Sandbox, SandboxConfig, SandboxRecord, Sandboxes, State, UnknownFilter,
    UnknownReason, UnknownSandbox, UnknownSandboxes, last_use,
};

const PAGE: usize = 1000;
const LIST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Search {
    found: UnknownSandboxes,
    /// Those without a record that run, and have this store's location.
    orphans: Vec<(Kind, String)>,
    /// Records that say their sandbox has no files, although it is there, or whose location a claim would renew.
    outdated: Vec<SandboxRecord>,
}

impl Sandboxes {
    /// The sandboxes that this store neither uses nor deletes: those that it has no record of, as after a restore,
    /// and those from before it was copied or moved.
    pub async fn unknown(&self, filter: &UnknownFilter) -> Result<UnknownSandboxes> {
        let mut found = self.manager.search(self.manager.kinds_for(filter).await?).await?.found;
        found.data.retain(|it| filter.kind.is_none_or(|kind| kind == it.kind));
        let of_kind = found.data.len();
        found.data.retain(|it| filter.other_stores || it.reason != UnknownReason::OtherStore);
        found.of_other_stores = of_kind - found.data.len();
        Ok(found)
    }

    /// Makes an [unknown](Self::unknown) sandbox this store's. No other store may use it from now on.
    ///
    /// One that had no record is put to sleep, has no `env`, and is kept until it is deleted.
    pub async fn adopt(&self, id: &str, filter: &UnknownFilter) -> Result<Sandbox> {
        let (manager, known) = (&self.manager, self.manager.records.load(id).await?);
        if let Some(record) = known.filter(|it| it.name() == id || manager.is_foreign(it)) {
            let sandbox = self.open(&record);
            sandbox.instance.take_over().await?;
            return sandbox.instance.load().await.map(|_| sandbox);
        }
        let unknown = manager.find_unknown(id, filter).await?;
        Ok(self.open(&manager.record_unknown(unknown, Lifetime::Kept).await?))
    }

    /// Deletes a sandbox that this store has no record of, with its files.
    pub async fn delete_unknown(&self, id: &str, filter: &UnknownFilter) -> Result<()> {
        let unknown = self.manager.find_unknown(id, filter).await?;
        if unknown.reason == UnknownReason::CopiedStore {
            return Err(Error::Invalid(format!(
                "sandbox {id} may be in use by this store's original; to delete its files, adopt it first"
            )));
        }
        // With a record, recovery finishes a deletion that a crash interrupts.
        self.open(&self.manager.record_unknown(unknown, Lifetime::Deleting).await?).delete().await
    }
}

impl Manager {
    /// Logs the unknown sandboxes, and stops those that are surely this store's. Returns whether every kind answered.
    pub(super) async fn report_unknown(self: &Arc<Self>) -> Result<bool> {
        let Search { found, orphans, outdated } = self.search(self.kinds_in_use().await).await?;
        for sandbox in found.data.iter().filter(|it| it.reason == UnknownReason::NoRecord) {
            tracing::warn!(sandbox = sandbox.id, kind = %sandbox.kind, "a sandbox has no record");
        }
        for warning in found.warning().iter().chain(&found.failures) {
            tracing::warn!("{warning}");
        }
        // A guest that has work never ends by itself.
        for (kind, name) in orphans {
            if let Err(error) = self.driver(kind)?.sleep(&self.unrecorded(kind, &name)).await {
                tracing::warn!(sandbox = name, %error, "could not stop an unknown sandbox");
            }
        }
        for record in outdated {
            let instance = self.instance(&record);
            let repairing =
                instance.transition(|instance| async move { instance.reclaim_files().await });
            if let Err(error) = repairing.await {
                tracing::debug!(sandbox = record.id, %error, "could not repair a record");
            }
        }
        if self.options.database.is_some() {
            self.remove_stale_last_uses(&found.searched).await;
        }
        Ok(found.failures.is_empty())
    }

    /// A node that deletes a sandbox can't remove its last-use files from the data folders of the others.
    async fn remove_stale_last_uses(&self, kinds: &[Kind]) {
        for name in last_use::names(&self.context).await {
            let Ok(None) = self.records.load(&name).await else { continue };
            let Some(last) = last_use::read(&self.context, &name).await else { continue };
            let kind = last.kind();
            if kinds.contains(&kind) && self.is_gone(kind, &name).await {
                last_use::remove(&self.context, &name).await;
            }
        }
    }

    async fn is_gone(&self, kind: Kind, name: &str) -> bool {
        let Ok(driver) = self.driver(kind) else { return false };
        matches!(driver.inspect(&self.unrecorded(kind, name)).await, Ok(None))
    }

    async fn find_unknown(&self, id: &str, filter: &UnknownFilter) -> Result<UnknownSandbox> {
        let found = self.search(self.kinds_for(filter).await?).await?.found;
        match found.data.into_iter().find(|it| it.id == id) {
            Some(it) if it.reason == UnknownReason::OtherStore && !filter.other_stores => {
                Err(Error::Invalid(format!(
                    "sandbox {id} was made by another store, which may be using it; if that is gone, \
                     set `other_stores`, or pass --other-stores"
                )))
            }
            Some(it) => Ok(it),
            None => Err(match found.failures.into_iter().next() {
                Some(failure) => Error::Unavailable(failure),
                None => Error::NotFound(format!("{id:.80} among the unknown ones")),
            }),
        }
    }

    /// It is stopped first, since its guest would refuse the first lease of a new record.
    async fn record_unknown(
        &self,
        UnknownSandbox { id: name, kind, .. }: UnknownSandbox,
        lifetime: Lifetime,
    ) -> Result<SandboxRecord> {
        let (driver, target) = (self.driver(kind)?, self.unrecorded(kind, &name));
        let found = driver.inspect(&target).await?.ok_or_else(|| Error::NotFound(name.clone()))?;
        driver.sleep(&target).await?;
        self.mark_kind_used(kind).await;

        let last = last_use::read(&self.context, &name).await;
        if last.is_none() && lifetime == Lifetime::Kept {
            driver.create_workspace(&target).await?;
        }
        let mut config = SandboxConfig::new().kind(kind);
        (config.image, config.dir) = (found.image, found.dir);
        let mut record = SandboxRecord::new(last.map_or(config, |it| it.config));
        record.config.delete_after_seconds = None;
        (record.state, record.disk, record.driver_data) =
            (State::Asleep, Disk::Ready, found.driver_data);
        record.lifetime = lifetime;
        match self.records.load(&name).await? {
            None => record.id = name,
            // That sandbox has gone on under another name.
            Some(_) => record.name = Some(name),
        }
        self.ownership().mark(&mut record);
        self.records.insert(&record).await?;
        Ok(record)
    }

    async fn kinds_for(&self, filter: &UnknownFilter) -> Result<Vec<Kind>> {
        if let Some(kind) = filter.kind {
            return self.drivers.check_known(kind).map(|()| vec![kind]);
        }
        let mut kinds = self.kinds_in_use().await;
        for registered in self.drivers.iter().filter(|it| it.driver.is_configured()) {
            if !kinds.contains(&registered.kind) {
                kinds.push(registered.kind);
            }
        }
        Ok(kinds)
    }

    /// Sandboxes are listed before records, since each is recorded before it is made.
    async fn search(&self, kinds: Vec<Kind>) -> Result<Search> {
        let mut search = Search::default();
        let lists = join_all(kinds.iter().map(|kind| self.list_all(*kind))).await;
        let mut unrecorded = HashMap::new();
        for (kind, list) in kinds.into_iter().zip(lists) {
            match list {
                Ok(list) => {
                    search.found.searched.push(kind);
                    // A sandbox may be listed in parts, and then the one that runs counts.
                    for listed in list.into_iter().filter(|listed| is_id(&listed.id)) {
                        if listed.is_running || !unrecorded.contains_key(&listed.id) {
                            unrecorded.insert(listed.id.clone(), (kind, listed));
                        }
                    }
                }
                Err(error) => {
                    search.found.failures.push(format!("cannot list {kind} sandboxes: {error}"));
                }
            }
        }
        let mut after = None;
        loop {
            let page = self.records.list(after.as_deref(), PAGE).await?;
            after = page.get(PAGE - 1).map(|last| last.id.clone());
            for record in page {
                let is_there = unrecorded.remove(record.name()).is_some();
                if record.lifetime == Lifetime::Deleting || record.has_no_files() && !is_there {
                    continue;
                }
                if self.is_foreign(&record) {
                    let (kind, reason) = (record.kind(), UnknownReason::CopiedStore);
                    search.found.data.push(UnknownSandbox::new(record.id, kind, reason));
                } else if record.has_no_files() || self.ownership().needs_mark(&record) {
                    search.outdated.push(record);
                }
            }
            if after.is_none() {
                break;
            }
        }
        for (kind, listed) in unrecorded.into_values() {
            self.classify(kind, listed, &mut search).await;
        }
        search.found.data.sort_by(|one, other| one.id.cmp(&other.id));
        Ok(search)
    }

    async fn list_all(&self, kind: Kind) -> Result<Vec<Listed>> {
        let driver = self.driver(kind)?;
        let listing = tokio::time::timeout(LIST_TIMEOUT, driver.list()).await;
        listing.unwrap_or_else(|_| Err(Error::Unavailable("no answer came; try again".into())))
    }

    async fn classify(&self, kind: Kind, listed: Listed, search: &mut Search) {
        let Listed { id: name, location, has_other_label, is_running } = listed;
        // A label names the store that made it, and that may not be the one that has adopted it.
        let last = last_use::read(&self.context, &name).await.and_then(|last| last.location);
        let location = last.map(|last| last.store).or(location);
        let is_made_here = location.map(|location| self.ownership().made(&location));
        if !is_made_here.unwrap_or(!has_other_label) {
            let reason = UnknownReason::OtherStore;
            return search.found.data.push(UnknownSandbox::new(name, kind, reason));
        }
        // Its record may be a later release's, or it may have been deleted since it was listed.
        let record = self.records.load(&name).await;
        let has_record = record.map_or(true, |it| it.is_some_and(|it| it.name() == name));
        if has_record || self.is_gone(kind, &name).await {
            return;
        }
        if is_running && is_made_here == Some(true) {
            search.orphans.push((kind, name.clone()));
        }
        search.found.data.push(UnknownSandbox::new(name, kind, UnknownReason::NoRecord));
    }
}
