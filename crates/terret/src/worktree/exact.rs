//! Git's line-ending rules and filters change a file on its way in and out. The copy and `apply` keep the true bytes.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::File,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::git::{Change, EXECUTABLE, Git, LINK, PATHS_AT_ONCE, SUBMODULE, paths, version};
use crate::{
    Result,
    install::{Outcome, Step, has_changed_since},
};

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

    /// Gives each change to the files in `root` its content. They were copied for the agent at `copied_at`.
    pub async fn steps(
        &self,
        git: &Git,
        mut changes: Vec<Change>,
        root: &Path,
        copied_at: SystemTime,
    ) -> Result<Vec<Step>> {
        // A submodule's own files are in no patch.
        changes.retain(|change| change.mode != SUBMODULE && (change.old_mode, change.mode) != (SUBMODULE, 0));
        let (written, deleted): (Vec<_>, Vec<_>) = changes.into_iter().partition(|change| change.mode != 0);
        let edited = |change: &Change| {
            let path = root.join(&change.origin);
            let is_edited =
                path.symlink_metadata().is_ok_and(|file| file.is_file() && has_changed_since(&file, copied_at));
            (is_edited && change.was_file() && change.is_file()).then(|| std::fs::read(path).ok()).flatten()
        };
        let written: Vec<_> = written.into_iter().map(|change| (edited(&change), change)).collect();
        let new = written.iter().map(|(_, change)| self.unconverted.get(&key(change)).unwrap_or(&change.id).clone());
        let old = written.iter().filter(|(own, _)| own.is_some()).map(|(_, change)| change.old_id.clone());
        let (new, mut old) = (git.blobs(new).await?, git.blobs(old).await?.into_iter());
        let mut steps: Vec<Step> = deleted.into_iter().map(|change| step(change, Vec::new())).collect();
        for ((own, change), new) in written.into_iter().zip(new) {
            let is_converted = own.is_some() && own != old.next();
            let is_as_left = change.mode == LINK || self.unconverted.contains_key(&key(&change));
            let content = if is_as_left && !is_converted {
                new
            } else {
                merged(git, &change, &root.join(&change.origin)).await?
            };
            steps.push(step(change, content));
        }
        Ok(steps)
    }
}

fn key(change: &Change) -> String {
    version(&change.id, &change.path)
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

/// A deletion has no content.
fn step(change: Change, content: Vec<u8>) -> Step {
    let is_executable = change.mode == EXECUTABLE;
    let outcome = match change.mode {
        0 => Outcome::Deleted,
        LINK => Outcome::Link(content),
        _ => Outcome::File {
            bytes: content,
            mode: if is_executable { 0o777 } else { 0o666 },
            executable: (change.mode != change.old_mode).then_some(is_executable),
        },
    };
    Step { origin: (change.old_mode != 0).then_some(change.origin), path: change.path, outcome }
}

/// The file at `users` with the change made, and with all in it that git does not see.
async fn merged(git: &Git, change: &Change, users: &Path) -> Result<Vec<u8>> {
    let checked_out = async |id: &str| {
        let path = [b"--path=", change.path.as_os_str().as_bytes()].concat();
        git.bytes(&["cat-file".as_ref(), "--filters".as_ref(), OsStr::from_bytes(&path), id.as_ref()]).await
    };
    let new = checked_out(&change.id).await?;
    let own = (change.was_file() && users.is_file()).then(|| std::fs::read(users).ok()).flatten();
    let Some(own) = own else { return Ok(new) };
    let old = checked_out(&change.old_id).await?;
    if own == old {
        return Ok(new);
    }
    let count = |ending: &str| memchr::memmem::find_iter(&own, ending).count();
    let ending = if 2 * count("\r\n") > count("\n") { "\r\n" } else { "\n" };
    let [old, new] = [old, new].map(|text| with_endings(&text, ending.as_bytes()));
    super::merge::texts(git, &own, &old, &new).await?.ok_or_else(|| {
        super::merge::refusal(&format!(
            "{} has changed in the same place, in a way that git hides",
            change.path.display()
        ))
    })
}

fn with_endings(text: &[u8], ending: &[u8]) -> Vec<u8> {
    let lines = text.split_inclusive(|byte| *byte == b'\n');
    let bare =
        |line: &'_ [u8]| line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).map(|bare| [bare, ending].concat());
    lines.flat_map(|line| bare(line).unwrap_or_else(|| line.to_vec())).collect()
}
