//! The layout of `TERRET_HOME`.

use std::{
    fs::{DirBuilder, File, Permissions, TryLockError},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use rustix::fs::OFlags;
use terret_protocol::RunId;
use terret_vendors::Content;

use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct Home(pub PathBuf);

impl Home {
    pub fn store(&self) -> PathBuf {
        self.0.join("store.sqlite")
    }

    pub fn processes(&self) -> PathBuf {
        self.0.join("live")
    }

    /// A process's lock, sockets and its runs' private files. It goes with the process.
    pub fn process(&self, owner: &str) -> PathBuf {
        self.processes().join(owner)
    }

    /// Has a mark for each batch whose runs must not be pruned yet.
    pub fn batches_of(&self, owner: &str) -> PathBuf {
        self.process(owner).join("batches")
    }

    /// A headless run's generated files.
    pub fn private(&self, owner: &str, id: &RunId) -> PathBuf {
        self.process(owner).join(id.short())
    }

    /// A terminal session's files, and afterwards its recording.
    pub fn session(&self, id: &RunId) -> PathBuf {
        self.0.join("sessions").join(&id.0)
    }

    /// The part of them that tmux and the CLI use. An agent in a container can put anything here.
    pub fn pane(&self, id: &RunId) -> PathBuf {
        self.session(id).join("pane")
    }

    /// For each conversation that runs in containers, its home and its `.git`.
    pub fn containers(&self) -> PathBuf {
        self.0.join("containers")
    }

    pub fn worktrees(&self) -> PathBuf {
        self.0.join("worktrees")
    }

    pub fn patches(&self) -> PathBuf {
        self.0.join("patches")
    }

    pub fn patch(&self, id: &RunId) -> PathBuf {
        self.patches().join(format!("{id}.patch"))
    }

    pub fn rehearsals(&self) -> PathBuf {
        self.0.join("rehearsals")
    }

    /// Named after the first run of a rehearsed conversation.
    pub fn rehearsal(&self, first: &RunId) -> PathBuf {
        self.rehearsals().join(&first.0)
    }
}

pub(crate) fn create_private_dir(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::at("create", path))
}

pub(crate) fn open_private_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
}

pub(crate) fn write_private_file(path: &Path, content: &Content) -> Result<()> {
    path.parent().map_or(Ok(()), create_private_dir)?;
    let _ = std::fs::remove_file(path);
    match content {
        Content::Text(text) => open_private_file(path).and_then(|mut file| file.write_all(text.as_bytes())),
        Content::Copy(source) => std::fs::copy(source, path).map(drop),
        Content::Link(target) => symlink(target, path),
        Content::LinkToFolder { folder, target } => {
            std::fs::create_dir_all(folder).and_then(|()| symlink(target, path))
        }
    }
    .map_err(Error::at("write", path))
}

/// Whatever is there, if anything. It follows no link.
pub(crate) fn remove(path: &Path) -> Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => std::fs::remove_dir_all(path).or_else(|_| {
            open_up(path);
            std::fs::remove_dir_all(path)
        }),
        Ok(_) => std::fs::remove_file(path),
        Err(_) => Ok(()),
    }
    .map_err(Error::at("remove", path))
}

/// Some tools leave folders that cannot be written, as Go does in its module cache.
fn open_up(top: &Path) {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = std::fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
    }
}

/// Blocks until it has the lock, which lasts as long as the file.
pub(crate) fn lock_file(path: &Path) -> Result<File> {
    open_private_file(path).and_then(|file| file.lock().map(|()| file)).map_err(Error::at("lock", path))
}

/// `None` while another holds the folder's lock.
pub(crate) fn try_lock_folder(directory: &Path) -> Result<Option<File>> {
    create_private_dir(directory)?;
    let file = open_private_file(&directory.join("lock")).map_err(Error::at("lock", directory))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(Error::at("lock", directory)(error)),
    }
}

pub(crate) async fn lock_folder(directory: &Path) -> Result<File> {
    loop {
        if let Some(file) = try_lock_folder(directory)? {
            return Ok(file);
        }
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
}

/// For a path in a folder that a container has had. A link there could lead a write to anywhere on this machine.
pub(crate) fn check_unlinked(folder: &Path, path: &Path) -> Result<()> {
    match path.ancestors().take_while(|part| *part != folder).find(|part| part.is_symlink()) {
        Some(link) => Err(Error::Io(format!("{} has been replaced by a link", link.display()))),
        None => Ok(()),
    }
}

/// Opens a file that a container may have replaced by a link or a pipe.
pub(crate) fn open_regular_file(path: &Path) -> io::Result<File> {
    let file =
        File::options().read(true).custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidData.into()) }
}

/// For a tree that an agent made. With a descriptor for each level, a deep one could hide what lies below.
pub(crate) fn walk(root: impl AsRef<Path>) -> walkdir::WalkDir {
    walkdir::WalkDir::new(root).max_open(8)
}

/// Binds or connects. A socket's address holds about 100 bytes, so on Linux a long path goes by its open directory.
pub(crate) fn at_socket<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(dir), Some(name)) if cfg!(target_os = "linux") && path.as_os_str().len() > 100 => {
            let dir = File::open(dir)?;
            open(&Path::new("/proc/self/fd").join(dir.as_raw_fd().to_string()).join(name))
        }
        _ => open(path),
    }
}

/// A directory that goes when this is dropped.
pub(crate) struct Scratch(pub PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = remove(&self.0);
    }
}
