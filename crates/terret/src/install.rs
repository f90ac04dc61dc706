//! Writes changes into the user's files, all or nothing.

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
    time::{Duration, SystemTime},
};

use crate::{Error, Result};

/// What becomes of one path, which is relative to the root.
pub(crate) struct Step {
    pub path: PathBuf,
    /// The file whose owner and permissions it takes. `None` if nothing may be in its place yet.
    pub origin: Option<PathBuf>,
    pub outcome: Outcome,
}

pub(crate) enum Outcome {
    Deleted,
    Link(Vec<u8>),
    File {
        bytes: Vec<u8>,
        /// For a new file, less the umask.
        mode: u32,
        /// `None` leaves an old file as it is.
        executable: Option<bool>,
    },
}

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

/// `read_at` is when the old files were read. A folder that this empties goes, unless it is among `kept`.
pub(crate) fn install(root: &Path, mut steps: Vec<Step>, read_at: SystemTime, kept: &[PathBuf]) -> Result<()> {
    // Deletions make way for a file that becomes a folder, and the reverse.
    steps.sort_by_key(|step| !matches!(step.outcome, Outcome::Deleted));
    let paths = steps.iter().map(|step| root.join(&step.path)).collect();
    let prefix = format!(".terret-{}-", uuid::Uuid::new_v4().simple());
    let mut installation = Installation { root, paths, prefix, done: Vec::new() };
    let Err(cause) = installation.take(&steps, read_at) else {
        installation.finish(kept);
        return Ok(());
    };
    Err(match installation.undo() {
        Ok(()) => Error::Conflict(format!("a file cannot be written, so nothing was changed:\n  {cause}")),
        Err(error) => Error::Io(format!(
            "a file cannot be written ({cause}), and not all could be put back ({error}). The old files are named .terret-*"
        )),
    })
}

impl Installation<'_> {
    fn take(&mut self, steps: &[Step], read_at: SystemTime) -> Result<(), String> {
        let about = |step: &Step, error: io::Error| format!("{}: {error}", step.path.display());
        let mut staged = Vec::new();
        for step in steps {
            staged.push((step, self.stage(step).map_err(|error| about(step, error))?));
        }
        let is_newer = |file: Metadata| !file.is_dir() && has_changed_since(&file, read_at);
        if let Some(step) = steps.iter().find(|step| self.root.join(&step.path).symlink_metadata().is_ok_and(is_newer))
        {
            return Err(about(step, io::Error::other("it changed just now")));
        }
        staged.into_iter().try_for_each(|(step, new)| self.replace(step, new).map_err(|error| about(step, error)))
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

    fn stage(&mut self, step: &Step) -> io::Result<Option<PathBuf>> {
        let new = self.spare_name(&self.root.join(&step.path));
        let (bytes, mode, executable) = match &step.outcome {
            Outcome::Deleted => return Ok(None),
            Outcome::Link(target) => {
                symlink(OsStr::from_bytes(target), &new)?;
                self.done.push(Done::Staged(new.clone()));
                return Ok(Some(new));
            }
            Outcome::File { bytes, mode, executable } => (bytes, *mode, executable),
        };
        let mut file = File::options().write(true).create_new(true).mode(mode).open(&new)?;
        self.done.push(Done::Staged(new.clone()));
        let old = step.origin.as_ref().and_then(|origin| self.root.join(origin).symlink_metadata().ok());
        if let Some(old) = old.filter(Metadata::is_file) {
            // Only root may give a file away, and others may still keep its group.
            let _ = fchown(&file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(&file, None, Some(old.gid())));
            let mode = old.mode() & 0o777;
            file.set_permissions(Permissions::from_mode(match executable {
                None => mode,
                Some(true) => mode | (mode & 0o444) >> 2,
                Some(false) => mode & !0o111,
            }))?;
        }
        file.write_all(bytes).map(|()| Some(new))
    }

    fn replace(&mut self, step: &Step, new: Option<PathBuf>) -> io::Result<()> {
        let path = self.root.join(&step.path);
        let folders = self.folders_of(&path);
        if folders.iter().any(|folder| folder.is_symlink()) {
            return Err(io::Error::other("one of its folders is a link"));
        }
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => self.remove_empty_folders(&path)?,
            Ok(_) if step.origin.as_ref() != Some(&step.path) => {
                return Err(io::Error::other("a file that git ignores is in the way"));
            }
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
            let permissions = entry.path().symlink_metadata()?.permissions();
            fs::remove_dir(entry.path())?;
            self.done.push(Done::RemovedFolder(entry.into_path(), permissions));
        }
        Ok(())
    }

    /// Removes the old files, and the folders that are then empty.
    fn finish(self, kept: &[PathBuf]) {
        let here = std::env::current_dir().unwrap_or_default();
        let may_go = |folder: &&Path| *folder != here && !kept.iter().any(|kept| kept == folder);
        for done in &self.done {
            if let Done::SetAside { from, to } = done {
                let _ = fs::remove_file(to);
                let _ = self.folders_of(from).into_iter().rev().take_while(may_go).try_for_each(fs::remove_dir);
            }
        }
    }

    /// It goes on past a failure, and returns the first.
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
        let failures: Vec<io::Error> = self.done.into_iter().rev().map(undo).filter_map(Result::err).collect();
        failures.into_iter().next().map_or(Ok(()), Err)
    }
}

pub(crate) fn has_changed_since(file: &Metadata, time: SystemTime) -> bool {
    SystemTime::UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32) > time
}
