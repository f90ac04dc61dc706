//! Removes old runs, and never work that was not applied unless it is told to.

use std::{collections::HashSet, fs::DirEntry, path::Path, time::Duration};

use rusqlite::Connection;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use terret_protocol::{RunId, Timestamp};

use crate::{Harness, Result, harness::Shared, home::remove, owner, recovery::close_abandoned, store::delete_runs};

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pruning {
    /// Only finished runs that began at least this many seconds ago.
    pub older_than: u64,
    /// Also runs with a patch that was never applied.
    #[serde(default)]
    pub unapplied: bool,
    /// Remove only the runs' worktrees, and keep the runs and their patches.
    #[serde(default)]
    pub worktrees_only: bool,
    /// Only say what would be removed.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Pruned {
    /// The runs that were removed, or whose worktrees were.
    pub runs: Vec<RunId>,
    /// Old runs that stay, because their work was never applied.
    pub kept: Vec<RunId>,
}

impl Harness {
    /// Removes runs with their events, patches, worktrees, recordings and throwaway homes, and gives the space back.
    pub async fn prune(&self, pruning: Pruning) -> Result<Pruned> {
        close_abandoned(&self.shared).await?;
        let Shared { store, home, .. } = &*self.shared;
        let before = Timestamp::now().checked_sub(Duration::from_secs(pruning.older_than)).unwrap_or(Timestamp::MIN);
        let (mut keys, mut pruned) = (Vec::new(), Pruned::default());
        for old in store.finished_before(before)? {
            let has_worktree = old.worktree.is_some_and(|name| home.worktrees().join(name).exists());
            // Where no patch could be taken, the worktree is all that there is of the work.
            let would_lose_work =
                old.is_unapplied.map_or(has_worktree, |is_unapplied| is_unapplied && !pruning.worktrees_only);
            if would_lose_work && !pruning.unapplied {
                pruned.kept.push(old.id);
            } else if has_worktree || !pruning.worktrees_only {
                keys.push(old.key);
                pruned.runs.push(old.id);
            }
        }
        if pruning.dry_run {
            return Ok(pruned);
        }
        if !pruning.worktrees_only {
            // In short transactions, so that live runs can write between them.
            for chunk in keys.chunks(200).map(<[i64]>::to_vec) {
                store.writer.transact(move |connection| delete_runs(connection, &chunk)).await?;
            }
            while store.writer.with_connection(release_some_pages).await? {}
            pruned.runs.iter().flat_map(|id| [home.session(id), home.patch(id)]).try_for_each(|path| remove(&path))?;
        }
        remove_unused(&self.shared, &keys.into_iter().collect())?;
        Ok(pruned)
    }
}

/// A directory is made only after its run is stored, so one that is listed first and then unused is stale.
fn remove_unused(Shared { store, home, owner: own, .. }: &Shared, released: &HashSet<i64>) -> Result<()> {
    for (folder, kind) in
        [(home.rehearsals(), "rehearsed"), (home.worktrees(), "worktree"), (home.containers(), "contained")]
    {
        let present = entries(&folder);
        let users = store.directories_in_use(kind)?.into_iter();
        let in_use: HashSet<String> =
            users.filter(|(key, _)| kind != "worktree" || !released.contains(key)).map(|(_, name)| name).collect();
        let unused = present.iter().filter(|(name, _)| name.starts_with("cli-") && !in_use.contains(name));
        unused.into_iter().try_for_each(|(_, entry)| remove(&entry.path()))?;
    }
    // A process takes its lock a moment after it makes its directory.
    let age = |entry: &DirEntry| entry.metadata().ok()?.modified().ok()?.elapsed().ok();
    let is_dead = |(name, entry): &&(String, DirEntry)| {
        name != own
            && entry.path().is_dir()
            && age(entry).is_some_and(|age| age.as_secs() > 10)
            && !owner::is_alive(home, name)
    };
    entries(&home.processes()).iter().filter(is_dead).try_for_each(|(_, entry)| remove(&entry.path()))
}

/// Returns whether free pages remain.
fn release_some_pages(connection: &mut Connection) -> Result<bool> {
    connection.prepare("PRAGMA incremental_vacuum(2000)")?.query_map([], |_| Ok(()))?.try_for_each(|row| row)?;
    let remain = connection.pragma_query_value(None, "freelist_count", |row| row.get::<_, i64>(0))? > 0;
    if !remain {
        connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?;
    }
    Ok(remain)
}

fn entries(directory: &Path) -> Vec<(String, DirEntry)> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry)).collect()
}
