//! The ignored files that are work all the same. Left out of a patch, a renamed one would only be deleted.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsStr,
    io::Read,
    ops::RangeInclusive,
    path::Path,
    time::SystemTime,
};

use serde::{Deserialize, Serialize};
use terret_protocol::limits;

use super::git::{Git, PATHS_AT_ONCE, copy_index, paths};
use crate::{Error, Result, home::open_regular_file};

const LIST_IGNORED: [&str; 4] = ["ls-files", "-z", "--ignored", "--exclude-standard"];

/// The making of a worktree.
#[derive(Serialize, Deserialize)]
pub(super) struct Copying {
    /// The times that its files were given.
    pub times: RangeInclusive<SystemTime>,
    /// What the agent's index began as.
    pub commit: Option<String>,
}

pub(super) struct Ignored<'a> {
    /// On the worktree's files, with `index`, which is up to date but for what git ignores.
    pub git: &'a Git,
    pub index: &'a Path,
    pub tree: &'a Path,
    pub agents_index: &'a Path,
    pub copying: Copying,
}

impl Ignored<'_> {
    /// The tree `now`, with those that the agent added to git and those to which it moved a file of `base` unchanged.
    pub async fn add_work(&self, base: &str, now: String) -> Result<String> {
        let (tracked, deleted) = tokio::try_join!(self.tracked_by_agent(), self.deleted_contents(base, &now))?;
        if tracked.is_empty() && deleted.is_empty() {
            return Ok(now);
        }
        let ignored = self.git.bytes(&[&LIST_IGNORED[..], &["--others"]].concat()).await?;
        let tracked: HashSet<&OsStr> = paths(&tracked).collect();
        let (mut work, others): (Vec<_>, Vec<_>) = paths(&ignored).partition(|path| tracked.contains(path));
        if let Some(commit) = self.copying.commit.as_ref().filter(|_| !work.is_empty()) {
            // The user has stopped tracking these, and has not committed that yet.
            let committed = self.git.bytes(&["ls-tree", "-r", "-z", "--name-only", commit]).await.unwrap_or_default();
            let committed: HashSet<&OsStr> = paths(&committed).collect();
            work.retain(|path| !committed.contains(path));
        }
        work.extend(self.moved(others, deleted).await?);
        if work.is_empty() {
            return Ok(now);
        }
        // In a copy, so that what the agent does to them later is judged afresh.
        let scratch = tempfile::NamedTempFile::new().map_err(Error::at("copy", self.index))?;
        copy_index(self.index, scratch.path())?;
        let git = self.git.clone().with_index(scratch.path());
        git.add(work).await?;
        git.text(&["write-tree"]).await
    }

    /// None if the agent has broken its index. Git reads a copy, since the agent may put anything in its place.
    async fn tracked_by_agent(&self) -> Result<Vec<u8>> {
        let Ok(index) = open_regular_file(self.agents_index) else { return Ok(Vec::new()) };
        let size = index.metadata().map_err(Error::at("read", self.agents_index))?.len();
        if size > limits::GIT_INDEX_BYTES {
            return Ok(Vec::new());
        }
        let mut copy = tempfile::NamedTempFile::new().map_err(Error::at("copy", self.agents_index))?;
        std::io::copy(&mut index.take(size), &mut copy).map_err(Error::at("copy", self.agents_index))?;
        let git = self.git.clone().with_index(copy.path());
        Ok(git.bytes(&[&LIST_IGNORED[..], &["--cached"]].concat()).await.unwrap_or_default())
    }

    /// How many deleted files had each id.
    async fn deleted_contents(&self, base: &str, now: &str) -> Result<HashMap<String, usize>> {
        let listed = self.git.text(&["diff-tree", "-r", "-M100%", "--diff-filter=D", base, now]).await?;
        let mut counts = HashMap::new();
        for id in listed.lines().filter_map(|line| line.split(' ').nth(2)) {
            *counts.entry(id.to_owned()).or_default() += 1;
        }
        Ok(counts)
    }

    /// A move keeps a file's time and content. A build's copy or a cache's link has another time.
    async fn moved<'a>(
        &self,
        mut files: Vec<&'a OsStr>,
        mut deleted: HashMap<String, usize>,
    ) -> Result<Vec<&'a OsStr>> {
        let is_of_the_copy = |file: std::fs::Metadata| {
            file.is_file() && file.len() > 0 && file.modified().is_ok_and(|time| self.copying.times.contains(&time))
        };
        files.retain(|path| !deleted.is_empty() && self.tree.join(path).symlink_metadata().is_ok_and(is_of_the_copy));
        let mut moved = Vec::new();
        for chunk in files.chunks(PATHS_AT_ONCE) {
            let ids = self.git.bytes(&[&["hash-object", "--"].map(OsStr::new), chunk].concat()).await?;
            for (path, id) in chunk.iter().zip(String::from_utf8_lossy(&ids).lines()) {
                if let Some(left @ 1..) = deleted.get_mut(id) {
                    *left -= 1;
                    moved.push(*path);
                }
            }
        }
        Ok(moved)
    }
}
