//! Shows a run's patch, and brings it into the user's tree.

use std::{collections::BTreeSet, path::PathBuf, time::SystemTime};

use terret_protocol::{Changes, RunId, RunResult};

use super::{
    BASE, COPYING, Worktree, count_changes,
    earlier::{self, Applied},
    exact::End,
    git::{Git, version, write},
    ignored::Copying,
    merge, read_json,
};
use crate::{
    Error, Result, Run, blocking,
    harness::Shared,
    home::{Home, lock_file},
    install::install,
    store::{Stored, amend_result},
};

const APPLIED: &str = "applied.json";

impl Run {
    /// The file that holds the run's patch, in git's format. It outlives the worktree.
    pub fn patch_file(&self) -> Result<PathBuf> {
        self.with_patch().map(|_| self.shared.home.patch(self.id()))
    }

    /// Brings the patch into the directory that the run started from, all or nothing. It changes only files: the
    /// branch, the index and the stash stay as they are. Returns what it changed, which is less than the patch if some of
    /// that was there already.
    pub async fn apply(&self) -> Result<Changes> {
        let (worktree, changes) = self.with_patch()?;
        let (shared, key, id) = (self.shared.clone(), self.key, self.id().clone());
        // A task, because a caller who gives up must not leave half of a patch.
        let applying = tokio::spawn(async move {
            let changes = worktree.apply(&shared, key, &id, changes.files.is_empty()).await?;
            let mark = |result: &mut RunResult| result.changes.iter_mut().for_each(|changes| changes.applied = true);
            shared.store.writer.transact(move |connection| amend_result(connection, key, mark)).await?;
            Ok(Changes { applied: true, ..changes })
        });
        applying.await.map_err(|error| Error::Io(error.to_string()))?
    }

    fn with_patch(&self) -> Result<(Worktree, Changes)> {
        let Stored { owner, result, carry, .. } = self.shared.store.get(self.key)?;
        let lack = |why: &str| Error::Conflict(format!("run {} has no patch: {why}", self.id().short()));
        let worktree = carry.worktree.ok_or_else(|| lack("it worked in the directory itself, not in a worktree"))?;
        let why = if owner.is_some() { "it is still at work" } else { "none could be taken, and its notes say why" };
        Ok((worktree, result.changes.ok_or_else(|| lack(why))?))
    }
}

impl Worktree {
    /// Oldest first.
    fn applied(&self, home: &Home) -> Vec<Applied> {
        read_json(&self.store(home).join(APPLIED)).unwrap_or_default()
    }

    /// A later turn has been applied, whose patch holds this run's work too.
    pub fn is_superseded(&self, home: &Home, key: i64) -> bool {
        self.applied(home).last().is_some_and(|applied| applied.run > key)
    }

    /// Returns what it changed.
    async fn apply(&self, shared: &Shared, key: i64, run: &RunId, is_empty: bool) -> Result<Changes> {
        let (home, store) = (&shared.home, self.store(&shared.home));
        let lock_path = home.patches().join("lock");
        let _one_at_a_time = blocking(move || lock_file(&lock_path)).await?;
        let mut turns = self.applied(home);
        turns.retain(|applied| applied.run <= key);
        if is_empty && turns.is_empty() {
            return Ok(Changes::default());
        }
        if !self.root.is_dir() {
            let (root, run) = (self.root.display(), run.short());
            return Err(Error::Conflict(format!(
                "{root} has gone; in its new place, run `terret diff {run} | git apply`"
            )));
        }
        let scratch = tempfile::tempdir_in(home.patches()).map_err(Error::at("write in", &home.patches()))?;
        let users = Git::at(&shared.env, &self.root);
        users.prepare(scratch.path(), Some(store.join("objects"))).await?;
        let (git, read_at) = (users.writing_to(scratch.path()), SystemTime::now());
        let base = std::fs::read_to_string(store.join(BASE)).map_err(Error::at("read", &store.join(BASE)))?;
        let last = turns.last().map(|applied| &*applied.end);
        let before = merge::snapshot(&git, &self.root, &base, last).await?;
        let end: End = read_json(&self.end_of(home, run))?;
        let mut patch = home.patch(run);
        // The whole patch would conflict with its own first part, and would not undo what the agent took back.
        if last.is_some() {
            let spare = git.clone().with_index(&scratch.path().join("spare"));
            patch = scratch.path().join("rest.patch");
            git.write_patch(&earlier::ancestor(&spare, &base, &turns, &before).await?, &end.tree, &patch).await?;
        }
        let is_empty = patch.metadata().is_ok_and(|file| file.len() == 0);
        let after = if is_empty { before.clone() } else { merge::merge(&git, &patch, &before).await? };
        let copied_at = *read_json::<Copying>(&store.join(COPYING))?.times.start();
        let (made, mut changes) = tokio::try_join!(git.changes(&before, &after), count_changes(&git, &before, &after))?;
        let mut replaced: BTreeSet<String> =
            made.iter().map(|change| version(&change.old_id, &change.origin)).collect();
        let steps = end.steps(&git, made, &self.root, copied_at).await?;
        if last.is_some() {
            changes.overridden = earlier::overridden(&git, &base, &end.tree, &after).await?;
        }
        // Not by `git apply`, which removes every file first and undoes nothing.
        let root = self.root.clone();
        blocking(move || install(&root, steps, read_at, &[])).await?;
        if after != before || !self.is_superseded(home, key) {
            replaced.extend(turns.pop_if(|applied| applied.run == key).into_iter().flat_map(|again| again.replaced));
            turns.push(Applied { run: key, end: end.tree, replaced });
            write(&store.join(APPLIED), serde_json::to_vec(&turns)?)?;
        }
        Ok(changes)
    }
}
