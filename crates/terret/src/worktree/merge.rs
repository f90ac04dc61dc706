//! Merges a patch with the user's files in a scratch index, so that a conflict touches nothing.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use super::git::{Git, paths};
use crate::{Error, Result};

/// The user's files as a tree, with any ignored ones that the patch from `base` to `applied` gave them.
pub(super) async fn snapshot(git: &Git, root: &Path, base: &str, applied: Option<&str>) -> Result<String> {
    if let Some(applied) = applied {
        let given = git.bytes(&["diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", base, applied]).await?;
        git.add(paths(&given).filter(|path| root.join(path).symlink_metadata().is_ok_and(|file| !file.is_dir())))
            .await?;
    }
    git.snapshot().await
}

/// `now` is the tree that the index holds. Returns the merged one.
pub(super) async fn merge(git: &Git, patch: &Path, now: &str) -> Result<String> {
    let Err(merge_says) = git.reading(patch, &["apply", "--whitespace=nowarn", "--cached", "--3way"]).await else {
        return git.text(&["write-tree"]).await;
    };
    // Without the merge, git names the line at which each file fails.
    git.bytes(&["read-tree", now]).await?;
    let by_line = git.reading(patch, &["apply", "--cached", "--check"]).await.err();
    Err(conflict(&merge_says.to_string(), &by_line.map(|error| error.to_string()).unwrap_or_default()))
}

/// The tree that the user's files `now` come from, after a patch from `base` to `applied`. `git` has a spare index.
///
/// They may have edited a file since, or undone the patch in it. It counts as undone unless it is nearer to `applied`,
/// since the worst that this can lead to is a conflict.
pub(super) async fn ancestor(git: &Git, base: &str, applied: &str, now: &str) -> Result<String> {
    let (from_base, from_applied) = (distances(git, base, now).await?, distances(git, applied, now).await?);
    let since = git.changes(applied, now).await?;
    let renamed: HashSet<&Path> =
        since.iter().filter(|change| change.origin != change.path).map(|change| &*change.origin).collect();
    let missing: HashSet<&Path> = since.iter().filter(|change| change.mode == 0).map(|change| &*change.path).collect();
    let mut undone = Vec::new();
    for back in git.changes(applied, base).await? {
        let (path, name) = (&*back.path, back.path.to_string_lossy());
        let is_kept = match missing.contains(path) {
            true => back.mode == 0 && renamed.contains(path),
            false => from_applied.get(&*name) < from_base.get(&*name),
        };
        if !is_kept {
            undone.push(back);
        }
    }
    git.bytes(&["read-tree", applied]).await?;
    git.set(&undone).await?;
    git.text(&["write-tree"]).await
}

/// The lines that differ, for each file that does.
async fn distances(git: &Git, from: &str, to: &str) -> Result<HashMap<String, u64>> {
    let files = super::changes(&git.text(&["diff-tree", "-r", "--numstat", "-z", from, to]).await?).files.into_iter();
    Ok(files.map(|file| (file.path, file.lines_added.unwrap_or(0) + file.lines_removed.unwrap_or(0))).collect())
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
    refusal(&places)
}

pub(super) fn refusal(cause: &str) -> Error {
    Error::Conflict(format!("the patch does not apply, so nothing was changed:\n  {cause}"))
}
