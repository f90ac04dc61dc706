//! Shows a run's patch, and brings it into the user's tree.

use std::{path::PathBuf, time::SystemTime};

use serde::{Deserialize, Serialize};
use terret_protocol::{Changes, RunId, RunResult};

use super::{
    BASE, Worktree,
    exact::End,
    git::{Git, write},
    install::install,
    merge::Merge,
};
use crate::{
    Error, Result, Run, blocking,
    harness::Shared,
    home::lock_file,
    store::{Stored, amend_result},
};

const APPLIED: &str = "applied.json";

/// The latest run of a worktree whose patch was applied.
#[derive(Serialize, Deserialize)]
struct Applied {
    run: i64,
    /// The tree that its patch leads to.
    end: String,
}

impl Run {
    /// The file that holds the run's patch, in git's format. It outlives the worktree.
    pub fn patch_file(&self) -> Result<PathBuf> {
        self.with_patch().map(|_| self.shared.home.patch(self.id()))
    }

    /// Brings the patch into the directory that the run started from, all or nothing. It changes only files: the
    /// branch, the index and the stash stay as they are.
    pub async fn apply(&self) -> Result<Changes> {
        let (worktree, changes) = self.with_patch()?;
        let (shared, key, id) = (self.shared.clone(), self.key, self.id().clone());
        // A task, because a caller who gives up must not leave half of a patch.
        let applying = tokio::spawn(async move {
            worktree.apply(&shared, key, &id, changes.files.is_empty()).await?;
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
    async fn apply(&self, shared: &Shared, key: i64, run: &RunId, is_empty: bool) -> Result<()> {
        let (home, store) = (&shared.home, self.store(&shared.home));
        let lock_path = home.patches().join("lock");
        let _one_at_a_time = blocking(move || lock_file(&lock_path)).await?;
        let read = |path: PathBuf| std::fs::read_to_string(&path).map_err(Error::at("read", &path));
        let applied: Option<Applied> =
            read(store.join(APPLIED)).ok().map(|json| serde_json::from_str(&json)).transpose()?;
        let earlier = applied.as_ref().filter(|applied| applied.run <= key);
        if is_empty && earlier.is_none() {
            return Ok(());
        }
        let end: End = serde_json::from_str(&read(self.end_of(home, run))?)?;
        let scratch = tempfile::tempdir_in(home.patches()).map_err(Error::at("write in", &home.patches()))?;
        let users = Git::at(&shared.env, &self.root);
        users.prepare(scratch.path(), Some(store.join("objects"))).await?;
        let merge = Merge { git: users.writing_to(scratch.path()), file: scratch.path().join("step.patch") };
        let (base, read_at) = (read(store.join(BASE))?, SystemTime::now());
        let before = merge.snapshot(&self.root, &base, earlier.map(|earlier| earlier.end.as_str())).await?;
        match earlier {
            None => merge.take(&home.patch(run), &before).await?,
            // The whole patch would conflict with its own first part, and would not undo what the agent took back.
            Some(earlier) => {
                let restored = merge.restore(&base, &earlier.end, &before).await?;
                if earlier.end != end.tree {
                    merge.git.write_patch(&earlier.end, &end.tree, &merge.file).await?;
                    merge.take(&merge.file, &restored).await?;
                }
            }
        }
        let (root, steps) = (self.root.clone(), merge.steps(&before, &end, &self.root).await?);
        blocking(move || install(&root, steps, read_at)).await?;
        if applied.is_none_or(|applied| applied.run < key) {
            write(&store.join(APPLIED), serde_json::to_vec(&Applied { run: key, end: end.tree })?)?;
        }
        Ok(())
    }
}
