//! Removes deleted data from the database file and its write-ahead log, and shrinks the file.
//!
//! The writer does this between its commits, in steps so short that no write waits long and so small
//! that they fit on a disk that is nearly full.

use std::fs::File;
use std::time::{Duration, Instant};

use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::changes::execute;
use super::database::BUSY_TIMEOUT;
use super::reserve::{Purpose, Reserve};
use super::{one, position};
use crate::{Change, Error, Result, Write};

/// Lets deletions that come together be erased together.
const DELAY: Duration = Duration::from_millis(500);
/// How long writes may be held up for a reader that still uses the log.
const CHECKPOINT_TIMEOUT: Duration = Duration::from_millis(50);
/// What is left after this is erased by the next backend.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
/// The same for a backend that has deleted no session, and only erases what others have left.
const SHORT_CLOSE_TIMEOUT: Duration = Duration::from_millis(20);
const PAGE: i64 = 4096;
const PAGES_PER_STEP: i64 = 256;
/// A database with no more than this in it is rewritten in the time of a few steps.
const QUICK_TO_REWRITE: i64 = 8 << 20;

pub(super) struct Eraser {
    /// When to take the next step, if there is work.
    due: Option<Instant>,
    /// Fewer while the disk is full.
    pages: i64,
    has_warned: bool,
    close_timeout: Duration,
}

enum Progress {
    More,
    /// Only the log is left, and a reader is using it.
    Blocked,
    Done,
}

impl Eraser {
    /// Resumes any work that an earlier backend has left.
    pub(super) fn new(db: &Connection) -> Self {
        let sql = "SELECT EXISTS (SELECT 1 FROM deleted_sessions) OR freelist_count > ?1
            FROM pragma_freelist_count";
        let has_work = db.query_row(sql, [PAGES_PER_STEP], |row| row.get(0)).unwrap_or(true);
        Self {
            due: has_work.then(|| Instant::now() + DELAY),
            pages: PAGES_PER_STEP,
            has_warned: false,
            close_timeout: SHORT_CLOSE_TIMEOUT,
        }
    }

    pub(super) fn schedule_for(&mut self, write: &Write) {
        for change in &write.changes {
            match change {
                Change::DeleteSession { .. } => self.close_timeout = CLOSE_TIMEOUT,
                Change::DeleteSandbox { .. }
                | Change::SetLabels { .. }
                | Change::SaveSettings { .. }
                | Change::DeleteReceiptsBefore(_) => {}
                _ => continue,
            }
            self.due.get_or_insert_with(|| Instant::now() + DELAY);
        }
    }

    /// How long the writer may wait for a write.
    pub(super) fn time_to_next_step(&self) -> Duration {
        self.due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()))
    }

    pub(super) fn step_if_due(&mut self, db: &Connection, reserve: &Reserve) {
        let began = Instant::now();
        if self.due.is_some_and(|due| due <= began) {
            let pause = match self.step(db, reserve) {
                // Writes get at least half of the time.
                Progress::More => Some(began.elapsed()),
                Progress::Blocked => Some(2 * DELAY),
                Progress::Done => None,
            };
            self.due = pause.map(|pause| Instant::now() + pause);
        }
    }

    pub(super) fn finish(mut self, db: &Connection, reserve: &Reserve) {
        let began = Instant::now();
        while self.due.is_some() && matches!(self.step(db, reserve), Progress::More) {
            if began.elapsed() > self.close_timeout {
                let _ = checkpoint(db, "TRUNCATE");
                break;
            }
        }
    }

    fn step(&mut self, db: &Connection, reserve: &Reserve) -> Progress {
        match self.try_step(db) {
            Ok(Progress::Done) => {
                (self.pages, self.has_warned) = (PAGES_PER_STEP, false);
                Progress::Done
            }
            Ok(progress) => {
                self.pages = PAGES_PER_STEP.min(self.pages * 2);
                progress
            }
            Err(Error::Full) if self.pages > 1 => {
                self.pages = (self.pages / 4).max(1);
                let _ = checkpoint(db, "RESTART");
                Progress::More
            }
            Err(Error::Full) if reserve.release(1 << 20, Purpose::Erasing) => Progress::More,
            Err(error) => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    tracing::warn!(%error, "cannot erase deleted text yet, and will try again");
                }
                Progress::Blocked
            }
        }
    }

    fn try_step(&self, db: &Connection) -> Result<Progress> {
        let erase = || erase_sessions(db, self.pages * PAGE);
        let has_erased = match erase() {
            // The zeros for one large entry don't fit in the log. Shrinking then drops its pages.
            Err(Error::Full) if self.pages == 1 => {
                db.execute_batch("PRAGMA secure_delete = FAST")?;
                let erased = erase();
                db.execute_batch("PRAGMA secure_delete = ON")?;
                erased?
            }
            erased => erased?,
        };
        if has_erased || shrink(db, self.pages)? {
            // The next step then writes the log from its start.
            checkpoint(db, "PASSIVE")?;
            return Ok(Progress::More);
        }
        Ok(if checkpoint(db, "TRUNCATE")? { Progress::Done } else { Progress::Blocked })
    }
}

/// Removes about `bytes` of deleted sessions' rows, and returns whether there were any.
pub(super) fn erase_sessions(db: &Connection, mut bytes: i64) -> Result<bool> {
    let next = || one(db, "SELECT number FROM deleted_sessions LIMIT 1", [], |row| row.get(0));
    if next()?.is_none() {
        return Ok(false);
    }
    let transaction = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
    while bytes > 0
        && let Some(number) = next()?
    {
        let journal = [position(number, 0), position(number, u64::MAX)];
        let erased = match erase_row(db, "entries", "position", journal)? {
            None => erase_row(db, "inbox", "session", [number, number])?,
            erased => erased,
        };
        if erased.is_none() {
            execute(db, "DELETE FROM deleted_sessions WHERE number = ?1", [number])?;
        }
        bytes -= erased.unwrap_or(0).max(PAGE / 4);
    }
    transaction.commit()?;
    Ok(true)
}

/// Removes one row whose `key` lies in `range`, and returns the size of its body.
fn erase_row(db: &Connection, table: &str, key: &str, range: [i64; 2]) -> Result<Option<i64>> {
    let find = format!(
        "SELECT rowid, octet_length(body) FROM {table} WHERE {key} BETWEEN ?1 AND ?2 LIMIT 1"
    );
    let found: Option<(i64, i64)> = one(db, &find, range, |row| row.try_into())?;
    let Some((row, bytes)) = found else { return Ok(None) };
    execute(db, &format!("DELETE FROM {table} WHERE rowid = ?1"), [row])?;
    Ok(Some(bytes))
}

/// Cuts up to `pages` free pages off the file, and returns whether there were any.
fn shrink(db: &Connection, pages: i64) -> Result<bool> {
    let space = Space::of(db)?;
    if space.free == 0 || !space.can_shrink && space.used > QUICK_TO_REWRITE {
        return Ok(false);
    }
    if !space.can_shrink {
        // If that does not fit on the disk, the log must still be emptied.
        return Ok(rewrite(db, &space).is_ok());
    }
    let mut vacuum = db.prepare(&format!("PRAGMA incremental_vacuum({pages})"))?;
    let mut rows = vacuum.query([])?;
    while rows.next()?.is_some() {}
    Ok(true)
}

/// Rewrites a database of format 1, which can't shrink and has deleted text in its free pages.
///
/// This holds up all writes, so it is for a backend that is alone. The store works without it.
pub(super) fn make_shrinkable(db: &Connection, folder: &File) -> Result<()> {
    let space = Space::of(db)?;
    if space.can_shrink {
        return Ok(());
    }
    // One copy is temporary, and one goes into the log.
    let needed = 2 * space.used.unsigned_abs() + (1 << 20);
    let free = rustix::fs::fstatvfs(folder).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    let outcome = if free.is_ok_and(|free| free < needed) {
        Err(Error::Full)
    } else {
        let megabytes = space.used >> 20;
        tracing::info!(megabytes, "rewriting the database, so that it can shrink");
        rewrite(db, &space)
    };
    if let Err(error) = outcome {
        tracing::warn!(
            %error,
            needed_mb = needed.div_ceil(1 << 20),
            "the database can't shrink until it has been rewritten; the next start tries again"
        );
    }
    checkpoint(db, "TRUNCATE").map(drop)
}

fn rewrite(db: &Connection, space: &Space) -> Result<()> {
    let place = if space.used > QUICK_TO_REWRITE { "FILE" } else { "MEMORY" };
    let sql = format!("PRAGMA temp_store = {place}; PRAGMA auto_vacuum = INCREMENTAL; VACUUM");
    let outcome = db.execute_batch(&sql);
    db.execute_batch("PRAGMA temp_store = MEMORY")?;
    Ok(outcome?)
}

/// Copies the log into the database, and returns false if a reader or writer blocked that.
fn checkpoint(db: &Connection, mode: &str) -> Result<bool> {
    db.busy_timeout(CHECKPOINT_TIMEOUT)?;
    let sql = format!("PRAGMA wal_checkpoint({mode})");
    let is_busy = db.query_row(&sql, [], |row| row.get::<_, bool>(0));
    db.busy_timeout(BUSY_TIMEOUT)?;
    Ok(!is_busy?)
}

/// The bytes of the database.
struct Space {
    used: i64,
    free: i64,
    can_shrink: bool,
}

impl Space {
    fn of(db: &Connection) -> Result<Self> {
        let number = |name: &str| db.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
        let (all, free) = (number("page_count")? * PAGE, number("freelist_count")? * PAGE);
        Ok(Self { used: all - free, free, can_shrink: number("auto_vacuum")? != 0 })
    }
}
