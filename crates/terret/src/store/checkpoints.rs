//! Moves the write-ahead log into the database. That waits for the disk, which events that trickle in must not.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering::Relaxed},
    },
    thread::JoinHandle,
    time::Duration,
};

use rusqlite::{Connection, hooks::Wal};

use super::connect;
use crate::Result;

/// A process that opens the store alone reads all of the log, so it is left shorter than this.
const SHORT_PAGES: i32 = 1000;
/// The log cannot start afresh without a short wait, so a trickle lets it grow this far.
const LONG_PAGES: i32 = 4000;
/// A commit of this many is part of a flood, whose readers are behind in any case.
const FLOOD_PAGES: i32 = 12;

pub(super) struct Checkpoints {
    store: PathBuf,
    /// In the log, after the writer's last commit.
    reported: Arc<AtomicI32>,
    /// As it was at the last look.
    pages: i32,
    aside: Option<JoinHandle<()>>,
}

impl Checkpoints {
    /// Takes over from SQLite's own, which the commit that passes its threshold must wait for.
    pub fn of(connection: &mut Connection, store: PathBuf) -> Result<Self> {
        let reported = Arc::<AtomicI32>::default();
        let report = reported.clone();
        connection.wal_hook(Some(move |_: &mut Wal, pages| {
            report.store(pages, Relaxed);
            Ok(())
        }))?;
        Ok(Self { store, reported, pages: 0, aside: None })
    }

    pub fn after_commit(&mut self, connection: &Connection) {
        let pages = self.reported.load(Relaxed);
        let before = std::mem::replace(&mut self.pages, pages);
        let is_flood = pages - before >= FLOOD_PAGES && pages >= SHORT_PAGES;
        match self.aside.take_if(|aside| aside.is_finished() || pages >= 2 * LONG_PAGES) {
            // Only the writer can catch up with itself, and little is left for it.
            Some(aside) => {
                let _ = aside.join();
                checkpoint(connection, "PASSIVE");
            }
            None if self.aside.is_some() => {}
            None if is_flood => checkpoint(connection, "PASSIVE"),
            None if pages >= LONG_PAGES => {
                let store = self.store.clone();
                let work = move || connect(&store).iter().for_each(|own| checkpoint(own, "PASSIVE"));
                self.aside = std::thread::Builder::new().spawn(work).ok();
            }
            None => {}
        }
    }

    pub fn finish(self, connection: &Connection) {
        self.aside.into_iter().for_each(|aside| drop(aside.join()));
        // It waits for no other process, since the last to leave does the same.
        if self.pages >= SHORT_PAGES && connection.busy_timeout(Duration::ZERO).is_ok() {
            checkpoint(connection, "TRUNCATE");
        }
    }
}

/// A failure loses nothing: the log still has it all.
fn checkpoint(connection: &Connection, mode: &str) {
    let _ = connection.pragma(None, "wal_checkpoint", mode, |_| Ok(()));
}
