//! Writes changes into the user's files, all or nothing. `git apply` removes every file first, and undoes nothing.

use std::{
    collections::HashSet,
    ffi::OsStr,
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
    Staged(PathBuf),
    SetAside { from: PathBuf, to: PathBuf },
    Placed(PathBuf),
    MadeFolder(PathBuf),
    RemovedFolder(PathBuf, Permissions),
}

struct Installation<'a> {
    root: &'a Path,
    /// All that the steps change.
    paths: HashSet<PathBuf>,
    /// Begins the name of a new file until its turn, and of an old one until the end.
    prefix: String,
    done: Vec<Done>,
}

/// `read_at` is when the files were read for the merge.
pub(super) fn install(root: &Path, mut steps: Vec<Step>, read_at: SystemTime) -> Result<()> {
    // Deletions make way for a file that becomes a folder, and the reverse.
    steps.sort_by_key(|(_, content)| content.is_some());
    let paths = steps.iter().map(|(change, _)| root.join(&change.path)).collect();
    let prefix = format!(".terret-{}-", uuid::Uuid::new_v4().simple());
    let mut installation = Installation { root, paths, prefix, done: Vec::new() };
    let Err(cause) = installation.take(&steps, read_at) else {
        installation.finish();
        return Ok(());
    };
    Err(match installation.undo() {
        Ok(()) => super::merge::refusal(&cause),
        Err(error) => Error::Io(format!(
            "the patch does not apply ({cause}), and not all could be put back ({error}). The old files are named .terret-*"
        )),
    })
}

impl Installation<'_> {
    fn take(&mut self, steps: &[Step], read_at: SystemTime) -> Result<(), String> {
        let about = |change: &Change, error: io::Error| format!("{}: {error}", change.path.display());
        let mut staged = Vec::new();
        for (change, content) in steps {
            let new = content.as_ref().map(|content| self.stage(change, content)).transpose();
            staged.push((change, new.map_err(|error| about(change, error))?));
        }
        let is_newer = |file: Metadata| !file.is_dir() && has_changed_since(&file, read_at);
        let mut changes = steps.iter().map(|(change, _)| change);
        if let Some(change) = changes.find(|change| self.root.join(&change.path).symlink_metadata().is_ok_and(is_newer))
        {
            return Err(about(change, io::Error::other("it changed just now")));
        }
        staged.into_iter().try_for_each(|(change, new)| self.replace(change, new).map_err(|error| about(change, error)))
    }

    /// Outermost first.
    fn folders_of<'a>(&self, path: &'a Path) -> Vec<&'a Path> {
        let mut folders: Vec<&Path> = path.ancestors().skip(1).take_while(|folder| *folder != self.root).collect();
        folders.reverse();
        folders
    }

    /// In the nearest folder that stays, which has the same file system and gives the same group.
    fn spare_name(&self, path: &Path) -> PathBuf {
        let stays = |folder: &&Path| {
            !self.paths.contains(*folder) && folder.symlink_metadata().is_ok_and(|found| found.is_dir())
        };
        let folder = self.folders_of(path).into_iter().take_while(stays).last().unwrap_or(self.root);
        folder.join(format!("{}{}", self.prefix, self.done.len()))
    }

    fn stage(&mut self, change: &Change, content: &[u8]) -> io::Result<PathBuf> {
        let new = self.spare_name(&self.root.join(&change.path));
        let mode = if change.mode == EXECUTABLE { 0o777 } else { 0o666 };
        let file = match change.mode {
            LINK => symlink(OsStr::from_bytes(content), &new).map(|()| None),
            _ => File::options().write(true).create_new(true).mode(mode).open(&new).map(Some),
        }?;
        self.done.push(Done::Staged(new.clone()));
        let Some(mut file) = file else { return Ok(new) };
        if let Some(old) = self.root.join(&change.origin).symlink_metadata().ok().filter(Metadata::is_file) {
            take_owner(&file, &old);
            file.set_permissions(Permissions::from_mode(match old.mode() & 0o777 {
                same if change.mode == change.old_mode || !change.was_file() => same,
                old if change.mode == EXECUTABLE => old | (old & 0o444) >> 2,
                old => old & !0o111,
            }))?;
        }
        file.write_all(content).map(|()| new)
    }

    fn replace(&mut self, change: &Change, new: Option<PathBuf>) -> io::Result<()> {
        let path = self.root.join(&change.path);
        let folders = self.folders_of(&path);
        if folders.iter().any(|folder| folder.is_symlink()) {
            return Err(io::Error::other("one of its folders is a link"));
        }
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => self.remove_empty_folders(&path)?,
            Ok(_) if change.is_new() => return Err(io::Error::other("a file that git ignores is in the way")),
            Ok(_) => {
                let to = self.spare_name(&path);
                fs::rename(&path, &to)?;
                self.done.push(Done::SetAside { from: path.clone(), to });
            }
            Err(_) if new.is_none() => return Err(io::Error::other("it is not checked out, so it cannot be deleted")),
            Err(_) => {}
        }
        let Some(new) = new else { return Ok(()) };
        for folder in folders.into_iter().filter(|folder| !folder.is_dir()) {
            fs::create_dir(folder)?;
            self.done.push(Done::MadeFolder(folder.to_owned()));
        }
        fs::rename(new, &path).map(|()| self.done.push(Done::Placed(path)))
    }

    fn remove_empty_folders(&mut self, top: &Path) -> io::Result<()> {
        for entry in walkdir::WalkDir::new(top)
            .contents_first(true)
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_dir())
        {
            let permissions = entry.metadata()?.permissions();
            fs::remove_dir(entry.path())?;
            self.done.push(Done::RemovedFolder(entry.into_path(), permissions));
        }
        Ok(())
    }

    /// Removes the old files, and the folders that are then empty.
    fn finish(self) {
        let here = std::env::current_dir().unwrap_or_default();
        for done in &self.done {
            if let Done::SetAside { from, to } = done {
                let _ = fs::remove_file(to);
                let _ = self
                    .folders_of(from)
                    .into_iter()
                    .rev()
                    .take_while(|folder| *folder != here)
                    .try_for_each(fs::remove_dir);
            }
        }
    }

    /// It goes on past a failure, and returns the last.
    fn undo(self) -> io::Result<()> {
        let undo = |done| match done {
            Done::Staged(path) | Done::Placed(path) if path.symlink_metadata().is_err() => Ok(()),
            Done::Staged(path) | Done::Placed(path) => fs::remove_file(path),
            Done::SetAside { from, to } => fs::rename(to, from),
            Done::MadeFolder(folder) => fs::remove_dir(folder),
            Done::RemovedFolder(folder, permissions) => {
                fs::create_dir(&folder).and_then(|()| fs::set_permissions(folder, permissions))
            }
        };
        self.done.into_iter().rev().map(undo).filter_map(Result::err).last().map_or(Ok(()), Err)
    }
}

/// Only root may give a file away, and others may still keep its group.
pub(crate) fn take_owner(file: &File, old: &Metadata) {
    let _ = fchown(file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(file, None, Some(old.gid())));
}
