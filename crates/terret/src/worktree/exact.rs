//! Git's line-ending rules and filters change a file on its way in and out. The copy and `apply` keep the true bytes.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::File,
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

use super::git::{Change, Git, PATHS_AT_ONCE, paths};
use crate::Result;

/// Where a run's patch leads.
#[derive(Serialize, Deserialize)]
pub(super) struct End {
    pub tree: String,
    /// For each file that the run wrote, by its blob and path: the blob that holds it as it was on disk.
    unconverted: BTreeMap<String, String>,
}

impl End {
    /// `git` is on the worktree's files.
    pub async fn record(git: &Git, base: &str, tree: String) -> Result<Self> {
        let mut written = git.changes(base, &tree).await?;
        written.retain(Change::is_file);
        let mut unconverted = BTreeMap::new();
        for chunk in written.chunks(PATHS_AT_ONCE) {
            let mut arguments = ["hash-object", "-w", "--no-filters", "--"].map(OsStr::new).to_vec();
            arguments.extend(chunk.iter().map(|change| change.path.as_os_str()));
            let ids = git.bytes(&arguments).await?;
            unconverted.extend(chunk.iter().map(key).zip(String::from_utf8_lossy(&ids).lines().map(str::to_owned)));
        }
        Ok(Self { tree, unconverted })
    }

    /// `None` unless the change leads to just what the run left.
    pub fn unconverted(&self, change: &Change) -> Option<&str> {
        self.unconverted.get(&key(change)).map(String::as_str)
    }
}

fn key(change: &Change) -> String {
    format!("{} {}", change.id, change.path.display())
}

/// Gives each file of a checkout that git has converted its original's bytes. Returns their paths.
pub(super) fn undo_conversions(
    listed: &[u8],
    original: &Path,
    copy: &Path,
    read_at: SystemTime,
) -> io::Result<Vec<PathBuf>> {
    let mut undone = Vec::new();
    for path in paths(listed) {
        let (from, to) = (original.join(path), copy.join(path));
        let (Ok(own), Ok(copied)) = (from.symlink_metadata(), to.symlink_metadata()) else { continue };
        if own.is_file() && copied.is_file() && own.len() != copied.len() && !has_changed_since(&own, read_at) {
            io::copy(&mut File::open(from)?, &mut File::create(to)?)?;
            undone.push(path.into());
        }
    }
    Ok(undone)
}

pub(super) fn has_changed_since(file: &std::fs::Metadata, time: SystemTime) -> bool {
    SystemTime::UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32) > time
}

/// A merged file as git would check it out, but with the line endings of the user's own.
pub(super) async fn merged(git: &Git, change: &Change, users: &Path) -> Result<Vec<u8>> {
    let checked_out = async |id: &str| {
        let path = [b"--path=", change.path.as_os_str().as_bytes()].concat();
        git.bytes(&["cat-file".as_ref(), "--filters".as_ref(), OsStr::from_bytes(&path), id.as_ref()]).await
    };
    let new = checked_out(&change.id).await?;
    let own = (change.was_file() && users.is_file()).then(|| std::fs::read(users).ok()).flatten();
    let Some(own) = own else { return Ok(new) };
    let old = checked_out(&change.old_id).await?;
    if own == old || with_endings(&own, b"\n") != with_endings(&old, b"\n") {
        return Ok(new);
    }
    Ok(with_endings(&new, if own.contains(&b'\r') { b"\r\n" } else { b"\n" }))
}

fn with_endings(text: &[u8], ending: &[u8]) -> Vec<u8> {
    let lines = text.split_inclusive(|byte| *byte == b'\n');
    let bare =
        |line: &'_ [u8]| line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).map(|bare| [bare, ending].concat());
    lines.flat_map(|line| bare(line).unwrap_or_else(|| line.to_vec())).collect()
}
