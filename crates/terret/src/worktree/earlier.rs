//! Works out what the user's files still have of the turns that were applied before.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use super::{
    git::{Change, Git},
    merge,
};
use crate::Result;

/// The tree that the user's files `now` come from. `git` has a spare index.
///
/// Each file goes back from `applied` through the `older` trees, newest first, wherever it has none of the work done since.
/// Any other difference is the user's edit.
pub(super) async fn ancestor(git: &Git, applied: &str, older: &[&str], now: &str) -> Result<String> {
    let mut tree = applied.to_owned();
    for older in older {
        let undone = undone(git, &tree, older, now).await?;
        if !undone.is_empty() {
            git.bytes(&["read-tree", &tree]).await?;
            git.set(&undone).await?;
            tree = git.text(&["write-tree"]).await?;
        }
    }
    Ok(tree)
}

/// The files of `now` that lack some of the work from `base` to `end`.
pub(super) async fn overridden(git: &Git, base: &str, end: &str, now: &str) -> Result<Vec<String>> {
    let (work, edits, both) =
        tokio::try_join!(Distances::of(git, base, end), Distances::of(git, end, now), Distances::of(git, base, now))?;
    let is_short = |name: &String| work.total(name) + edits.total(name) > both.total(name);
    let mut names: Vec<String> = work.0.keys().filter(|name| is_short(name)).cloned().collect();
    names.sort_unstable();
    Ok(names)
}

/// The changes from `tree` back to `older` that `now` has too.
async fn undone(git: &Git, tree: &str, older: &str, now: &str) -> Result<Vec<Change>> {
    let (backwards, edits) = tokio::try_join!(git.changes(tree, older), git.changes(tree, now))?;
    let restored: HashSet<&Path> = backwards.iter().map(|back| &*back.path).collect();
    let renames = edits.iter().filter(|edit| edit.origin != edit.path && !restored.contains(&*edit.path));
    let renamed: HashSet<&Path> = renames.map(|edit| &*edit.origin).collect();
    let edits: HashMap<&Path, &Change> = edits.iter().map(|edit| (&*edit.path, edit)).collect();
    let (mut undone, mut doubtful) = (Vec::new(), Vec::new());
    for back in &backwards {
        let Some(&own) = edits.get(&*back.path).filter(|_| !renamed.contains(&*back.path)) else { continue };
        if own.mode == back.mode && (own.mode == 0 || own.id == back.id) {
            undone.push(back.clone());
        } else if own.is_file() && back.is_file() && back.was_file() && [own.mode, back.old_mode].contains(&back.mode) {
            doubtful.push((back, own));
        }
    }
    if doubtful.is_empty() {
        return Ok(undone);
    }
    let (work, from_older, from_tree) = tokio::try_join!(
        Distances::of(git, older, tree),
        Distances::of(git, older, now),
        Distances::of(git, tree, now)
    )?;
    for (back, own) in doubtful {
        let name = &*back.path.to_string_lossy();
        // All the lines that the agent took out are back, and none of its own is left.
        let has_old_lines =
            work.removed(name) > 0 && from_tree.total(name) == work.total(name) + from_older.total(name);
        let is_nearer = from_older.total(name) <= from_tree.total(name);
        if has_old_lines || (is_nearer && changes_nothing(git, back, own).await?) {
            undone.push(back.clone());
        }
    }
    Ok(undone)
}

/// Whether the user's file would stay as it is if the work were taken back.
async fn changes_nothing(git: &Git, back: &Change, own: &Change) -> Result<bool> {
    let texts = git.blobs([&own.id, &back.old_id, &back.id].into_iter().cloned()).await?;
    Ok(merge::texts(git, &texts[0], &texts[1], &texts[2]).await?.as_ref() == Some(&texts[0]))
}

/// The lines added and removed, for each file that differs. A binary file counts as one added.
struct Distances(HashMap<String, (u64, u64)>);

impl Distances {
    async fn of(git: &Git, from: &str, to: &str) -> Result<Self> {
        let listed = git.text(&["diff-tree", "-r", "--minimal", "--numstat", "-z", from, to]).await?;
        let files = super::changes(&listed).files.into_iter();
        Ok(Self(
            files.map(|file| (file.path, (file.lines_added.unwrap_or(1), file.lines_removed.unwrap_or(0)))).collect(),
        ))
    }

    fn removed(&self, name: &str) -> u64 {
        self.0.get(name).map_or(0, |(_, removed)| *removed)
    }

    fn total(&self, name: &str) -> u64 {
        self.0.get(name).map_or(0, |(added, removed)| added + removed)
    }
}
