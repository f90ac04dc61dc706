//! Removes old runs, and never work that was not applied unless it is told to.

use std::{
    collections::HashSet,
    fs::DirEntry,
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::Connection;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use terret_protocol::{RunId, Timestamp};

use crate::{
    Error, Harness, Result,
    harness::Shared,
    home::{Home, remove},
    owner,
    store::{Old, Store, delete_runs, delete_some_events},
    worktree,
};

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pruning {
    /// Only finished runs that began at least this many seconds ago.
    pub older_than: u64,
    /// Also runs with work that was never applied.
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
        self.look_around().await;
        let Shared { store, home, .. } = &*self.shared;
        let before = Timestamp::now().checked_sub(Duration::from_secs(pruning.older_than)).unwrap_or(Timestamp::MIN);
        let (mut going, mut pruned) = (Vec::new(), Pruned::default());
        let (finished, live) = (store.finished_before(before)?, live_batches(home));
        for old in finished.into_iter().filter(|old| old.batch.as_ref().is_none_or(|batch| !live.contains(batch))) {
            if pruning.worktrees_only
                && !old.carry.worktree.as_ref().is_some_and(|worktree| worktree.tree(home).exists())
            {
                continue;
            }
            if !pruning.unapplied && would_lose_work(&self.shared, &old, pruning).await {
                pruned.kept.push(old.id);
            } else {
                going.push(old);
            }
        }
        let keys: Vec<i64> = going.iter().map(|old| old.key).collect();
        let released: HashSet<i64> = keys.iter().copied().collect();
        let first_run = |old: &Old| old.carry.worktree.as_ref().map(|worktree| worktree.first_run.0.clone());
        if pruning.worktrees_only {
            let in_use = names_in_use(store, "worktree", &released)?;
            going.retain(|old| first_run(old).is_some_and(|name| !in_use.contains(&name)));
        }
        pruned.runs = going.iter().map(|old| old.id.clone()).collect();
        if pruning.dry_run {
            return Ok(pruned);
        }
        let doomed: Vec<PathBuf> = if pruning.worktrees_only {
            // The objects beside them stay, since a patch needs them to be merged.
            let copies = going.iter().filter_map(first_run).map(|name| home.worktrees().join(name));
            copies.flat_map(|folder| worktree::COPY.map(|part| folder.join(part))).collect()
        } else {
            let own_files = pruned.runs.iter().flat_map(|id| [home.session(id), home.patch(id)]);
            own_files.chain(unused_directories(&self.shared, &released)?).collect()
        };
        // Files go first, since on a full disk the store needs their room.
        let failures: Vec<Error> = doomed.iter().filter_map(|path| remove(path).err()).collect();
        if !pruning.worktrees_only {
            delete_from(store, &keys).await?;
        }
        failures.into_iter().next().map_or(Ok(pruned), Err)
    }
}

/// In short transactions, so that live runs can write between them.
async fn delete_from(store: &Store, keys: &[i64]) -> Result<()> {
    for chunk in keys.chunks(200).map(<[i64]>::to_vec) {
        store.writer.transact(move |connection| delete_runs(connection, &chunk)).await?;
    }
    let mut from_run = Some(0);
    while let Some(run) = from_run {
        from_run = store.writer.transact(move |connection| delete_some_events(connection, run)).await?;
    }
    while store.writer.with_connection(release_some_pages).await? {}
    Ok(())
}

/// Those that a live process is still working through, or handing out the results of.
fn live_batches(home: &Home) -> HashSet<String> {
    let live = entries(&home.processes()).into_iter().filter(|(name, _)| owner::is_alive(home, name));
    let marks = live.flat_map(|(name, _)| entries(&home.batches_of(&name)));
    marks.filter_map(|(mark, _)| Some(mark.split_once('.')?.0.to_owned())).collect()
}

async fn would_lose_work(shared: &Shared, Old { key, id, carry, is_unapplied, .. }: &Old, pruning: Pruning) -> bool {
    let (home, contained) = (&shared.home, carry.contained.as_ref());
    let is_superseded = carry.worktree.as_ref().is_some_and(|worktree| worktree.is_superseded(home, *key));
    let is_kept_with_the_run = (*is_unapplied == Some(true) && !is_superseded)
        || contained.is_some_and(|contained| contained.holds_stranded_work(home, id));
    if is_kept_with_the_run && !pruning.worktrees_only {
        return true;
    }
    let Some(worktree) = carry.worktree.as_ref().filter(|worktree| worktree.tree(home).exists()) else { return false };
    // Where no patch could be taken, the worktree is all that there is of the work.
    is_unapplied.is_none()
        || worktree.note_on_work_aside(home, contained).is_some()
        || worktree.is_edited_since_its_patch(shared).await
}

/// The directories of this kind that a run which stays still has.
fn names_in_use(store: &Store, kind: &str, released: &HashSet<i64>) -> Result<HashSet<String>> {
    let staying = store.directories_in_use(kind)?.into_iter().filter(|(key, _)| !released.contains(key));
    Ok(staying.map(|(_, name)| name).collect())
}

/// A directory is made only after its run is stored, so one that is listed first and then unused is stale.
fn unused_directories(
    Shared { store, home, owner: own, .. }: &Shared,
    released: &HashSet<i64>,
) -> Result<Vec<PathBuf>> {
    let mut unused = Vec::new();
    for (folder, kind) in
        [(home.rehearsals(), "rehearsed"), (home.worktrees(), "worktree"), (home.containers(), "contained")]
    {
        let present = entries(&folder).into_iter();
        let in_use = names_in_use(store, kind, released)?;
        unused.extend(present.filter(|(name, _)| name.starts_with("cli-") && !in_use.contains(name)));
    }
    // A process takes its lock a moment after it makes its directory.
    let age = |entry: &DirEntry| entry.metadata().ok()?.modified().ok()?.elapsed().ok();
    let is_dead = |(name, entry): &(String, DirEntry)| {
        name != own
            && entry.path().is_dir()
            && age(entry).is_some_and(|age| age.as_secs() > 10)
            && !owner::is_alive(home, name)
    };
    unused.extend(entries(&home.processes()).into_iter().filter(is_dead));
    Ok(unused.into_iter().map(|(_, entry)| entry.path()).collect())
}

/// Returns whether free pages remain.
fn release_some_pages(connection: &mut Connection) -> Result<bool> {
    connection.prepare("PRAGMA incremental_vacuum(200)")?.query_map([], |_| Ok(()))?.try_for_each(|row| row)?;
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
