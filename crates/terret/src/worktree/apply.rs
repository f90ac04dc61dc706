//! Shows a run's patch, and brings it into the user's tree.

use std::path::{Path, PathBuf};

use terret_protocol::{Changes, RunResult};

use super::{Worktree, git::Git};
use crate::{
    Error, Result, Run,
    harness::Shared,
    home::open_private_file,
    store::{Stored, amend_result},
};

impl Run {
    /// The file that holds the run's patch, in git's format. It outlives the worktree.
    pub fn patch_file(&self) -> Result<PathBuf> {
        self.with_patch().map(|_| self.shared.home.patch(self.id()))
    }

    /// Brings the patch into the directory that the run started from, all or nothing. It changes only files: the
    /// branch, the index and the stash stay as they are.
    pub async fn apply(&self) -> Result<Changes> {
        let (worktree, changes) = self.with_patch()?;
        let (shared, key, patch) = (self.shared.clone(), self.key, self.patch_file()?);
        // A task, because a caller who gives up must not leave half of a patch.
        let applying = tokio::spawn(async move {
            if !changes.files.is_empty() {
                worktree.apply(&shared, &patch).await?;
            }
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
    /// Merges in a scratch index first, so that edits made since the start are kept and a conflict touches nothing.
    async fn apply(&self, shared: &Shared, patch: &Path) -> Result<()> {
        let lock_path = shared.home.patches().join("lock");
        let lock = tokio::task::spawn_blocking(move || {
            open_private_file(&lock_path).and_then(|file| file.lock().map(|()| file))
        });
        let _one_at_a_time = lock.await.map_err(std::io::Error::from).flatten().map_err(Error::at("lock", patch))?;
        let scratch = tempfile::tempdir_in(shared.home.patches()).map_err(Error::at("write beside", patch))?;
        let users = Git::at(&shared.env, &self.root);
        users
            .prepare(scratch.path(), Some(self.store(&shared.home).join("objects")).filter(|objects| objects.exists()))
            .await?;
        let (git, patch) = (users.writing_to(scratch.path()), patch.to_string_lossy());
        let before = git.snapshot().await?;
        if let Err(error) = git.bytes(&["apply", "--whitespace=nowarn", "--cached", "--3way", &patch]).await {
            // Without the merge, git names the line at which each file fails.
            git.bytes(&["read-tree", &before]).await?;
            let merge_says = error.to_string();
            let by_line =
                git.bytes(&["apply", "--cached", "--check", &patch]).await.err().map(|error| error.to_string());
            return Err(conflict(&merge_says, by_line.as_deref().unwrap_or_default()));
        }
        let (after, merged) = (git.text(&["write-tree"]).await?, scratch.path().join("merged.patch"));
        if after != before {
            git.write_patch(&before, &after, &merged).await?;
            let applied = git.bytes(&["apply", "--whitespace=nowarn", &merged.to_string_lossy()]).await;
            applied.map_err(|error| conflict(&error.to_string(), ""))?;
        }
        Ok(())
    }
}

fn conflict(merge_says: &str, by_line: &str) -> Error {
    let place = |file: &str| {
        let start = format!("patch failed: {file}:");
        let line =
            by_line.lines().find_map(|line| line.split_once(&start)).map(|(_, line)| format!(", near line {line}"));
        format!("{file} has changed in the same place{}", line.unwrap_or_default())
    };
    let describe =
        |line: &str| line.strip_prefix("U ").map(place).or_else(|| Some(line.split_once("error: ")?.1.to_owned()));
    let places: Vec<String> = merge_says.lines().filter_map(describe).collect();
    let places = if places.is_empty() { merge_says.to_owned() } else { places.join("\n  ") };
    Error::Conflict(format!("the patch does not apply, so nothing was changed:\n  {places}"))
}
