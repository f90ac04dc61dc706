//! Merges patches with the user's files in a scratch index, so that a conflict touches nothing.

use std::{
    collections::HashSet,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use super::{
    exact::{self, End},
    git::{Change, Git, LINK, PATHS_AT_ONCE, SUBMODULE, paths},
    install::Step,
};
use crate::{Error, Result};

pub(super) struct Merge {
    pub git: Git,
    /// For the patch of one step.
    pub file: PathBuf,
}

impl Merge {
    /// The user's files as a tree, with any ignored ones that the patch from `base` to `applied` gave them.
    pub async fn snapshot(&self, root: &Path, base: &str, applied: Option<&str>) -> Result<String> {
        if let Some(applied) = applied {
            let given =
                self.git.bytes(&["diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", base, applied]).await?;
            let present =
                paths(&given).filter(|path| root.join(path).symlink_metadata().is_ok_and(|file| !file.is_dir()));
            self.git.add(present).await?;
        }
        self.git.snapshot().await
    }

    async fn merge_in(&self, patch: &Path) -> Result<()> {
        self.git.reading(patch, &["apply", "--whitespace=nowarn", "--cached", "--3way"]).await.map(drop)
    }

    /// `now` is the tree that the index holds.
    pub async fn take(&self, patch: &Path, now: &str) -> Result<()> {
        let Err(merge_says) = self.merge_in(patch).await else { return Ok(()) };
        // Without the merge, git names the line at which each file fails.
        self.git.bytes(&["read-tree", now]).await?;
        let by_line = self.git.reading(patch, &["apply", "--cached", "--check"]).await.err();
        Err(conflict(&merge_says.to_string(), &by_line.map(|error| error.to_string()).unwrap_or_default()))
    }

    /// Brings back what the user has undone of an applied patch, and leaves what they have edited. Returns the new tree.
    pub async fn restore(&self, base: &str, applied: &str, now: &str) -> Result<String> {
        let changed = async |from, to| self.git.bytes(&["diff-tree", "-r", "-z", "--name-only", from, to]).await;
        let (by_agent, by_user) = (changed(base, applied).await?, changed(applied, now).await?);
        let by_user: HashSet<&OsStr> = paths(&by_user).collect();
        let by_both: Vec<&OsStr> = paths(&by_agent).filter(|path| by_user.contains(path)).collect();
        let (mut groups, mut now) = (Vec::from_iter(by_both.chunks(PATHS_AT_ONCE)), now.to_owned());
        while let Some(group) = groups.pop() {
            self.git.write_patch_of(base, applied, group, &self.file).await?;
            if self.merge_in(&self.file).await.is_ok() {
                now = self.git.text(&["write-tree"]).await?;
            } else {
                self.git.bytes(&["read-tree", &now]).await?;
                groups.extend(group.chunks(group.len().div_ceil(2)).filter(|_| group.len() > 1));
            }
        }
        Ok(now)
    }

    /// What takes the files in `root` from the tree `before` to what the index holds.
    pub async fn steps(&self, before: &str, end: &End, root: &Path) -> Result<Vec<Step>> {
        let mut changes = self.git.changes(before, &self.git.text(&["write-tree"]).await?).await?;
        changes.retain(|change| change.mode != SUBMODULE && change.old_mode != SUBMODULE);
        let as_stored = |change: &Change| {
            if change.mode == LINK { Some(change.id.clone()) } else { end.unconverted(change).map(str::to_owned) }
        };
        let mut stored = self.git.blobs(changes.iter().filter_map(as_stored)).await?.into_iter();
        let mut steps = Vec::new();
        for change in changes {
            let content = match as_stored(&change) {
                Some(_) => stored.next(),
                None if change.is_file() => Some(exact::merged(&self.git, &change, &root.join(&change.origin)).await?),
                None => None,
            };
            steps.push((change, content));
        }
        Ok(steps)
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
