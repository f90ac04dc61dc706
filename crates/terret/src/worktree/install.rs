//! Writes changes into the user's files, all or nothing. `git apply` removes every file first, and undoes nothing.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink},
    },
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::{
    exact::has_changed_since,
    git::{Change, EXECUTABLE, LINK},
};
use crate::{Error, Result};

/// With its new content, unless it is a deletion.
pub(super) type Step = (Change, Option<Vec<u8>>);

enum Done {
    Moved { from: PathBuf, to: PathBuf },
    MadeFolder(PathBuf),
    RemovedFolder(PathBuf, Permissions),
}

struct Installation<'a> {
    root: &'a Path,
    /// On the same file system. It holds the new files until their turn, and the old ones until the end.
    staging: &'a Path,
    /// When the files were read for the merge.
    read_at: SystemTime,
    done: Vec<Done>,
}

pub(super) fn install(root: &Path, mut steps: Vec<Step>, read_at: SystemTime) -> Result<()> {
    let staging =
        tempfile::Builder::new().prefix(".terret-apply-").tempdir_in(root).map_err(Error::at("write in", root))?;
    super::git::write(&staging.path().join(".gitignore"), "*\n")?;
    // Deletions make way for a file that becomes a folder, and the reverse.
    steps.sort_by_key(|(_, content)| content.is_some());
    let mut installation = Installation { root, staging: staging.path(), read_at, done: Vec::new() };
    let Err(cause) = installation.take(&steps) else { return Ok(()) };
    match installation.undo() {
        Ok(()) => Err(Error::Conflict(format!("the patch does not apply, so nothing was changed:\n  {cause}"))),
        Err(error) => Err(Error::Io(format!(
            "the patch does not apply ({cause}), and not all could be put back ({error}). The old files are in {}",
            staging.keep().display()
        ))),
    }
}

impl Installation<'_> {
    fn take(&mut self, steps: &[Step]) -> Result<(), String> {
        let about = |change: &Change, error: io::Error| format!("{}: {error}", change.path.display());
        for (number, (change, content)) in steps.iter().enumerate() {
            let Some(content) = content else { continue };
            self.stage(change, content, &self.staging.join(number.to_string()))
                .map_err(|error| about(change, error))?;
        }
        let is_newer = |file: Metadata| !file.is_dir() && has_changed_since(&file, self.read_at);
        if let Some((change, _)) =
            steps.iter().find(|(change, _)| self.root.join(&change.path).symlink_metadata().is_ok_and(is_newer))
        {
            return Err(about(change, io::Error::other("it changed just now")));
        }
        for (number, (change, content)) in steps.iter().enumerate() {
            let new = content.as_ref().map(|_| self.staging.join(number.to_string()));
            self.replace(change, new).map_err(|error| about(change, error))?;
        }
        Ok(())
    }

    fn stage(&self, change: &Change, content: &[u8], new: &Path) -> io::Result<()> {
        if change.mode == LINK {
            return symlink(std::ffi::OsStr::from_bytes(content), new);
        }
        let mode = if change.mode == EXECUTABLE { 0o777 } else { 0o666 };
        let mut file = File::options().write(true).create_new(true).mode(mode).open(new)?;
        file.write_all(content)?;
        let Some(old) = self.root.join(&change.origin).symlink_metadata().ok().filter(Metadata::is_file) else {
            return Ok(());
        };
        // Only root may give a file away, and others may still keep its group.
        let _ = fchown(&file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(&file, None, Some(old.gid())));
        let mode = match old.mode() & 0o777 {
            same if change.mode == change.old_mode || !change.was_file() => same,
            old if change.mode == EXECUTABLE => old | (old & 0o444) >> 2,
            old => old & !0o111,
        };
        file.set_permissions(Permissions::from_mode(mode))
    }

    fn replace(&mut self, change: &Change, new: Option<PathBuf>) -> io::Result<()> {
        let path = self.root.join(&change.path);
        let mut folders: Vec<&Path> = path.ancestors().skip(1).take_while(|folder| *folder != self.root).collect();
        if folders.iter().any(|folder| folder.is_symlink()) {
            return Err(io::Error::other("one of its folders is a link"));
        }
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => self.remove_folder(&path)?,
            Ok(_) if change.is_new() => return Err(io::Error::other("a file that git ignores is in the way")),
            Ok(_) => self.rename(path.clone(), self.staging.join(format!("old-{}", self.done.len())))?,
            Err(_) => {}
        }
        let Some(new) = new else {
            let here = std::env::current_dir().unwrap_or_default();
            // Until one is not empty.
            let _ = folders
                .into_iter()
                .take_while(|folder| *folder != here)
                .try_for_each(|folder| self.remove_folder(folder));
            return Ok(());
        };
        folders.retain(|folder| !folder.is_dir());
        for folder in folders.into_iter().rev() {
            fs::create_dir(folder)?;
            self.done.push(Done::MadeFolder(folder.to_owned()));
        }
        self.rename(new, path)
    }

    fn rename(&mut self, from: PathBuf, to: PathBuf) -> io::Result<()> {
        fs::rename(&from, &to).map(|()| self.done.push(Done::Moved { from, to }))
    }

    fn remove_folder(&mut self, folder: &Path) -> io::Result<()> {
        let permissions = folder.metadata()?.permissions();
        fs::remove_dir(folder).map(|()| self.done.push(Done::RemovedFolder(folder.to_owned(), permissions)))
    }

    /// It goes on past a failure, and returns the last.
    fn undo(self) -> io::Result<()> {
        let undo = |done| match done {
            Done::Moved { from, to } => fs::rename(to, from),
            Done::MadeFolder(folder) => fs::remove_dir(folder),
            Done::RemovedFolder(folder, permissions) => {
                fs::create_dir(&folder).and_then(|()| fs::set_permissions(folder, permissions))
            }
        };
        self.done.into_iter().rev().map(undo).filter_map(Result::err).last().map_or(Ok(()), Err)
    }
}
