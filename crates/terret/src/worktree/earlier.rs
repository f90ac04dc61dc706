//! Works out what the user's files still have of the turns that were applied before.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    path::Path,
};

use serde::{Deserialize, Serialize};

use super::git::{Change, Git, version};
use crate::Result;

/// A run of the worktree whose patch was applied.
#[derive(Serialize, Deserialize)]
pub(super) struct Applied {
    pub run: i64,
    /// The tree that its patch leads to.
    pub end: String,
    /// The [`version`] of each file that it replaced.
    pub replaced: BTreeSet<String>,
}

/// The tree that the user's files `now` come from, after these `turns`. `git` has a spare index.
///
/// A file goes back over each turn that has been undone in it. Any other difference is the user's edit.
pub(super) async fn ancestor(git: &Git, base: &str, turns: &[Applied], now: &str) -> Result<String> {
    let mut ends: Vec<&str> = [base].into_iter().chain(turns.iter().map(|turn| &*turn.end)).collect();
    let mut tree = ends.pop().unwrap_or(base).to_owned();
    for (older, turn) in ends.into_iter().zip(turns).rev() {
        let undone = undone(git, &tree, older, &turn.replaced, now).await?;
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
    let (changes, edits) = tokio::try_join!(git.changes(base, end), git.changes(end, now))?;
    let edits = by_path(&edits);
    let edited: Vec<_> = changes.iter().filter_map(|change| Some((change, *edits.get(&*change.path)?))).collect();
    if edited.is_empty() {
        return Ok(Vec::new());
    }
    let (work, since, both) =
        tokio::try_join!(Distances::of(git, base, end), Distances::of(git, end, now), Distances::of(git, base, now))?;
    let lacking = edited.into_iter().filter_map(|(change, own)| {
        let name = change.path.to_string_lossy();
        let lacks_mode = change.mode != change.old_mode && own.mode != change.mode;
        let lacks_lines = work.total(&name) + since.total(&name) > both.total(&name);
        (lacks_mode || lacks_lines).then(|| name.into_owned())
    });
    Ok(lacking.collect())
}

/// The changes from `tree` back to `older` that `now` has too.
async fn undone(git: &Git, tree: &str, older: &str, replaced: &BTreeSet<String>, now: &str) -> Result<Vec<Change>> {
    let (backwards, edits) = tokio::try_join!(git.changes(tree, older), git.changes(tree, now))?;
    let restored = by_path(&backwards);
    let renames = edits.iter().filter(|edit| edit.origin != edit.path && !restored.contains_key(&*edit.path));
    let renamed: HashSet<&Path> = renames.map(|edit| &*edit.origin).collect();
    let (edits, mut undone, mut doubtful) = (by_path(&edits), Vec::new(), Vec::new());
    for back in &backwards {
        let Some(own) = edits.get(&*back.path).filter(|_| !renamed.contains(&*back.path)) else { continue };
        let is_as_before = own.mode == 0 || own.id == back.id || replaced.contains(&version(&own.id, &own.path));
        if own.mode == back.mode && is_as_before {
            undone.push(back.clone());
        } else if own.is_file() && back.is_file() && back.was_file() && [own.mode, back.old_mode].contains(&back.mode) {
            doubtful.push(back);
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
    // The lines that the agent took out are back, and none of its own is left. The second alone would also be true
    // of a line that the user has moved or adjusted.
    let has_old_lines = |back: &&Change| {
        let name = &*back.path.to_string_lossy();
        work.removed(name) > 0 && from_tree.total(name) == work.total(name) + from_older.total(name)
    };
    undone.extend(doubtful.into_iter().filter(has_old_lines).cloned());
    Ok(undone)
}

fn by_path(changes: &[Change]) -> HashMap<&Path, &Change> {
    changes.iter().map(|change| (&*change.path, change)).collect()
}

/// The lines added and removed, for each file that differs. A binary file counts as one added.
struct Distances(HashMap<String, (u64, u64)>);

impl Distances {
    async fn of(git: &Git, from: &str, to: &str) -> Result<Self> {
        let listed = git.text(&["diff-tree", "-r", "-M", "--minimal", "--numstat", "-z", from, to]).await?;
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
