//! A merge, rebase or cherry-pick that is under way: the files in which git keeps it.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use terret_protocol::limits::GIT_OPERATION_BYTES;

use crate::{
    Error, Result,
    home::{remove, walk},
    worktree::git::write,
};

const NAMES: [&str; 11] = [
    "CHERRY_PICK_HEAD",
    "MERGE_AUTOSTASH",
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "REBASE_HEAD",
    "REVERT_HEAD",
    "SQUASH_MSG",
    "rebase-apply",
    "rebase-merge",
    "sequencer",
];
/// These hold options, which can name a program or a path.
const OPTIONS: [&str; 5] = ["apply-opt", "gpg_sign_opt", "opts", "strategy", "strategy_opts"];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Operation(BTreeMap<PathBuf, Vec<u8>>);

impl Operation {
    pub fn read(git_dir: &Path) -> Result<Self> {
        let entries = NAMES.iter().flat_map(|name| walk(git_dir.join(name))).flatten();
        let files: Vec<_> = entries.filter(|entry| entry.file_type().is_file()).collect();
        let sizes = files.iter().filter_map(|file| Some(file.metadata().ok()?.len()));
        if sizes.fold(0, u64::saturating_add) > GIT_OPERATION_BYTES {
            return Err(Error::Io(format!("the merge or rebase under way has more than {GIT_OPERATION_BYTES} bytes")));
        }
        let read = |entry: &walkdir::DirEntry| {
            Some((entry.path().strip_prefix(git_dir).ok()?.to_owned(), fs::read(entry.path()).ok()?))
        };
        Ok(Self(files.iter().filter_map(read).collect()))
    }

    /// In place of any other.
    pub fn write(&self, git_dir: &Path) -> Result<()> {
        NAMES.iter().try_for_each(|name| remove(&git_dir.join(name)))?;
        self.0.iter().try_for_each(|(name, bytes)| {
            let path = git_dir.join(name);
            fs::create_dir_all(path.with_file_name("")).map_err(Error::at("create", &path))?;
            write(&path, bytes)
        })
    }

    /// With only those commands and options that `users` has too.
    pub fn no_more_able_than(mut self, users: &Self) -> Self {
        let lines =
            |bytes: &'_ [u8]| bytes.split_inclusive(|byte| *byte == b'\n').map(<[u8]>::to_vec).collect::<Vec<_>>();
        for (path, bytes) in &mut self.0 {
            let (name, own) =
                (path.file_name().unwrap_or_default().to_string_lossy().to_lowercase(), users.0.get(path));
            if OPTIONS.contains(&name.as_str()) {
                *bytes = own.cloned().unwrap_or_default();
            } else if name.contains("todo") || name == "done" {
                let known = own.map(|own| lines(own)).unwrap_or_default();
                let runs = |line: &[u8]| {
                    line.trim_ascii_start().starts_with(b"x") || line.trim_ascii_start().starts_with(b"exec")
                };
                *bytes =
                    lines(bytes).into_iter().filter(|line| !runs(line) || known.contains(line)).flatten().collect();
            }
        }
        self
    }

    /// The commit in which git has put uncommitted changes aside until the operation ends.
    pub fn autostash(&self) -> Option<String> {
        let (_, id) =
            self.0.iter().find(|(path, _)| path.ends_with("autostash") || path.ends_with("MERGE_AUTOSTASH"))?;
        Some(String::from_utf8_lossy(id).trim().to_owned()).filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }
}
