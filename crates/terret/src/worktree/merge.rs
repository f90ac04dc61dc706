//! Merges a patch with the user's files in a scratch index, so that a conflict touches nothing.

use std::path::Path;

use super::git::{Git, paths, write};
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

/// `own` with the change from `old` to `new`. `None` if they conflict, or are binary.
pub(super) async fn texts(git: &Git, own: &[u8], old: &[u8], new: &[u8]) -> Result<Option<Vec<u8>>> {
    let scratch = tempfile::tempdir().map_err(Error::at("write in", &std::env::temp_dir()))?;
    let mut arguments = vec!["merge-file".into(), "--stdout".into()];
    for (name, text) in [("own", own), ("old", old), ("new", new)] {
        let path = scratch.path().join(name);
        write(&path, text)?;
        arguments.push(path);
    }
    Ok(git.bytes(&arguments).await.ok())
}

fn conflict(merge_says: &str, by_line: &str) -> Error {
    let place = |file: &str| {
        let start = format!("patch failed: {file}:");
        let line =
            by_line.lines().find_map(|line| line.split_once(&start)).map(|(_, line)| format!(", near line {line}"));
        format!("{file} has changed in the same place{}", line.unwrap_or_default())
    };
    let plain = |error: &str| {
        error.replace(": does not exist in index", " is missing: it was moved or deleted, or only the set-up made it")
    };
    let describe =
        |line: &str| line.strip_prefix("U ").map(place).or_else(|| Some(plain(line.split_once("error: ")?.1)));
    let places: Vec<String> = merge_says.lines().filter_map(describe).collect();
    let places = if places.is_empty() { merge_says.to_owned() } else { places.join("\n  ") };
    refusal(&places)
}

pub(super) fn refusal(cause: &str) -> Error {
    Error::Conflict(format!("the patch does not apply, so nothing was changed:\n  {cause}"))
}
