//! The ignored files that are work all the same. Left out of a patch, a renamed one would only be deleted.

use std::{collections::HashSet, ffi::OsStr, os::unix::ffi::OsStrExt, path::Path, time::SystemTime};

use super::git::Git;
use crate::{Result, home::open_regular_file};

const LIST_IGNORED: [&str; 4] = ["ls-files", "-z", "--ignored", "--exclude-standard"];
/// For one command line.
const PATHS_AT_ONCE: usize = 200;

pub(super) struct Ignored<'a> {
    /// On the worktree's files, with Terret's index, which is up to date but for what git ignores.
    pub git: &'a Git,
    pub tree: &'a Path,
    pub agents_index: &'a Path,
    /// When the user's files had all been copied.
    pub copied_at: SystemTime,
}

impl Ignored<'_> {
    /// Adds those that the agent's git tracks, and those to which a file of `base` was moved. Returns whether any were.
    pub async fn add_work(&self, base: &str, now: &str) -> Result<bool> {
        let (tracked, deleted) = tokio::join!(self.tracked_by_agent(), self.deleted_contents(base, now));
        let (tracked, deleted) = (tracked.unwrap_or_default(), deleted?);
        if tracked.is_empty() && deleted.is_empty() {
            return Ok(false);
        }
        let ignored = self.git.bytes(&[&LIST_IGNORED[..], &["--others"]].concat()).await?;
        let tracked: HashSet<&OsStr> = paths(&tracked).collect();
        let (mut work, mut others): (Vec<_>, Vec<_>) = paths(&ignored).partition(|path| tracked.contains(path));
        // A move keeps a file's time, and a build's copy of it does not.
        others.retain(|path| !deleted.is_empty() && self.is_as_old_as_the_copy(path));
        for chunk in others.chunks(PATHS_AT_ONCE) {
            let ids = self.git.bytes(&[&["hash-object", "--"].map(OsStr::new), chunk].concat()).await?;
            let ids = String::from_utf8_lossy(&ids);
            work.extend(chunk.iter().zip(ids.lines()).filter(|(_, id)| deleted.contains(*id)).map(|(path, _)| path));
        }
        if !work.is_empty() {
            let listed: Vec<u8> = work.iter().flat_map(|path| [path.as_bytes(), b"\0"].concat()).collect();
            self.git.fed(&listed, &["update-index", "--add", "--replace", "-z", "--stdin"]).await?;
        }
        Ok(!work.is_empty())
    }

    /// `None` if the agent has broken its index. Git reads a copy, since the agent may put anything in its place.
    async fn tracked_by_agent(&self) -> Option<Vec<u8>> {
        let mut copy = tempfile::NamedTempFile::new().ok()?;
        std::io::copy(&mut open_regular_file(self.agents_index).ok()?, &mut copy).ok()?;
        self.git.clone().with_index(copy.path()).bytes(&[&LIST_IGNORED[..], &["--cached"]].concat()).await.ok()
    }

    /// Their ids.
    async fn deleted_contents(&self, base: &str, now: &str) -> Result<HashSet<String>> {
        let listed = self.git.text(&["diff-tree", "-r", "-M100%", "--diff-filter=D", base, now]).await?;
        Ok(listed.lines().filter_map(|line| line.split(' ').nth(2)).map(str::to_owned).collect())
    }

    fn is_as_old_as_the_copy(&self, path: &OsStr) -> bool {
        let file = self.tree.join(path).symlink_metadata();
        file.is_ok_and(|file| file.is_file() && file.modified().is_ok_and(|time| time <= self.copied_at))
    }
}

fn paths(listed: &[u8]) -> impl Iterator<Item = &OsStr> {
    listed.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(OsStr::from_bytes)
}
