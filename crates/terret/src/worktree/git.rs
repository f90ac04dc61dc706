//! Runs git on the user's repository, with its settings and objects, and without ever writing to it.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Stdio,
};

use terret_vendors::Environment;
use tokio::process::Command;

use crate::{Error, Result, home::create_private_dir};

/// What a caller's environment may hold that would send git to another repository.
pub(crate) const REDIRECTS: [&str; 7] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
];
const SETTINGS: [&str; 8] = [
    "core.ignoreStat=false",
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "core.safecrlf=false",
    "core.quotePath=false",
    "advice.addEmbeddedRepo=false",
];

/// Git would pass over the files outside a sparse checkout's patterns, even where they are there.
const NOT_SPARSE: [&str; 2] = ["-c", "core.sparseCheckout=false"];
/// For one command line.
pub(super) const PATHS_AT_ONCE: usize = 200;

pub(super) const EXECUTABLE: u32 = 0o100755;
pub(super) const LINK: u32 = 0o120000;
pub(super) const SUBMODULE: u32 = 0o160000;

/// Of one path, between two trees. A mode of 0 means that it is absent.
#[derive(Clone)]
pub(super) struct Change {
    pub path: PathBuf,
    /// Another path if it was renamed, and then the old mode and id are that one's.
    pub origin: PathBuf,
    pub old_mode: u32,
    pub mode: u32,
    pub old_id: String,
    pub id: String,
}

impl Change {
    pub fn is_file(&self) -> bool {
        is_file(self.mode)
    }

    pub fn was_file(&self) -> bool {
        is_file(self.old_mode)
    }
}

/// Names a blob at a path.
pub(super) fn version(id: &str, path: &Path) -> String {
    format!("{id} {}", path.display())
}

fn is_file(mode: u32) -> bool {
    mode & !0o777 == 0o100000
}

#[derive(Clone)]
pub(crate) struct Git {
    program: PathBuf,
    env: Environment,
    directory: PathBuf,
    flags: Vec<String>,
}

impl Git {
    pub fn at(env: &Environment, directory: &Path) -> Self {
        let mut env = env.clone();
        REDIRECTS.into_iter().chain(["TERRET_TOKEN"]).for_each(|name| env.remove(name));
        env.set("LC_ALL", "C");
        let flags = SETTINGS.iter().flat_map(|setting| ["-c", setting]).map(str::to_owned).collect();
        // By its path, or the standard library would fork this whole process to search for it.
        let program = which::which_in("git", env.get("PATH"), directory).unwrap_or("git".into());
        Self { program, env, directory: directory.to_owned(), flags }
    }

    /// The index and any new objects go to `store`. So no lock is taken, and any number of runs can do this at once.
    pub fn writing_to(mut self, store: &Path) -> Self {
        self.env.set("GIT_OBJECT_DIRECTORY", store.join("objects").to_string_lossy());
        self.flags.extend(NOT_SPARSE.map(str::to_owned));
        self.with_index(&store.join("index"))
    }

    pub fn with_index(mut self, index: &Path) -> Self {
        self.env.set("GIT_INDEX_FILE", index.to_string_lossy());
        self
    }

    /// Works on the files of another directory, whose own `.git` is never read: an agent may have changed it.
    pub fn on_files_in(mut self, tree: &Path) -> Self {
        self.env.set("GIT_DIR", self.directory.join(".git").to_string_lossy());
        self.env.set("GIT_WORK_TREE", tree.to_string_lossy());
        self.flags.extend(NOT_SPARSE.map(str::to_owned));
        Self { directory: tree.to_owned(), ..self }
    }

    pub async fn bytes(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
        self.run(Stdio::null(), arguments).await
    }

    pub async fn reading(&self, input: &Path, arguments: &[&str]) -> Result<Vec<u8>> {
        self.run(std::fs::File::open(input).map_err(Error::at("read", input))?.into(), arguments).await
    }

    pub async fn fed(&self, input: &[u8], arguments: &[&str]) -> Result<Vec<u8>> {
        let file = tempfile::NamedTempFile::new().map_err(Error::at("write in", &std::env::temp_dir()))?;
        write(file.path(), input)?;
        self.reading(file.path(), arguments).await
    }

    async fn run(&self, input: Stdio, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
        let mut command = Command::new(&self.program);
        command.args(&self.flags).args(arguments).env_clear().envs(self.env.iter()).current_dir(&self.directory);
        let output = command.stdin(input).kill_on_drop(true).output().await;
        let output = output.map_err(Error::at("run git in", &self.directory))?;
        if !output.status.success() {
            let verb = arguments.first().map(|verb| verb.as_ref().to_string_lossy()).unwrap_or_default();
            let said = String::from_utf8_lossy(&output.stderr).trim().to_owned();
            return Err(Error::Io(format!(
                "git {verb} failed: {}",
                if said.is_empty() { output.status.to_string() } else { said }
            )));
        }
        Ok(output.stdout)
    }

    pub async fn text(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(arguments).await?).trim_end_matches('\n').to_owned())
    }

    /// As the file `HEAD` would have it: `ref: ` and a branch, or a commit.
    pub async fn head(&self) -> Result<String> {
        match self.text(&["symbolic-ref", "--quiet", "HEAD"]).await {
            Ok(branch) => Ok(format!("ref: {branch}")),
            Err(_) => self.text(&["rev-parse", "HEAD"]).await,
        }
    }

    /// `None` on a branch that has none yet.
    pub async fn commit(&self) -> Option<String> {
        self.text(&["rev-parse", "--verify", "HEAD"]).await.ok()
    }

    pub async fn git_dir(&self) -> Result<PathBuf> {
        self.text(&["rev-parse", "--absolute-git-dir"]).await.map(PathBuf::from)
    }

    /// Where the repository keeps one of its own files.
    pub async fn path_of(&self, name: &str) -> Result<PathBuf> {
        Ok(self.directory.join(self.text(&["rev-parse", "--git-path", name]).await?))
    }

    /// Starts `store` as a copy of the repository's index, with the repository's objects and `more` to draw on.
    pub async fn prepare(&self, store: &Path, more: Option<PathBuf>) -> Result<()> {
        create_private_dir(&store.join("objects/info"))?;
        let sources = [self.path_of("objects").await?].into_iter().chain(more);
        write(
            &store.join("objects/info/alternates"),
            sources.map(|path| format!("{}\n", path.display())).collect::<String>(),
        )?;
        let index = self.path_of("index").await?;
        if !index.exists() {
            return Ok(());
        }
        copy_index(&index, &store.join("index"))?;
        self.clone().writing_to(store).see_hidden_edits().await
    }

    /// People hide local edits with `--assume-unchanged` and `--skip-worktree`. A sparse checkout's gaps stay marked.
    async fn see_hidden_edits(&self) -> Result<()> {
        let listed = self.bytes(&["ls-files", "-v", "-z"]).await?;
        let entries =
            listed.split_inclusive(|byte| *byte == 0).filter_map(|entry| Some((*entry.first()?, entry.get(2..)?)));
        let is_present = |path: &[u8]| paths(path).all(|path| self.directory.join(path).symlink_metadata().is_ok());
        let marked: Vec<_> =
            entries.filter(|(mark, path)| *mark == b'h' || (b"Ss".contains(mark) && is_present(path))).collect();
        let hidden: Vec<u8> = marked.into_iter().flat_map(|(_, path)| path).copied().collect();
        for flag in ["--no-assume-unchanged", "--no-skip-worktree"].into_iter().filter(|_| !hidden.is_empty()) {
            self.fed(&hidden, &["update-index", flag, "-z", "--stdin"]).await?;
        }
        Ok(())
    }

    /// A rename is a deletion and a new path.
    pub(super) async fn changes(&self, from: &str, to: &str) -> Result<Vec<Change>> {
        let listed = self.bytes(&["diff-tree", "-r", "-M", "-z", "--raw", from, to]).await?;
        let (mut fields, mut changes) = (paths(&listed), Vec::new());
        while let Some((entry, origin)) = fields.next().zip(fields.next()) {
            let entry = entry.to_string_lossy();
            let [old_mode, mode, old_id, id, status] = entry[1..].split(' ').collect::<Vec<_>>()[..] else { break };
            let [old_mode, mode] = [old_mode, mode].map(|octal| u32::from_str_radix(octal, 8).unwrap_or(0));
            let mut change = Change {
                path: origin.into(),
                origin: origin.into(),
                old_mode,
                mode,
                old_id: old_id.into(),
                id: id.into(),
            };
            if status.starts_with('R') {
                changes.push(Change { mode: 0, ..change.clone() });
                change.path = fields.next().unwrap_or_default().into();
            }
            changes.push(change);
        }
        Ok(changes)
    }

    /// Their contents, in order.
    pub(super) async fn blobs(&self, ids: impl Iterator<Item = String>) -> Result<Vec<Vec<u8>>> {
        let ids: String = ids.map(|id| id + "\n").collect();
        let printed = self.fed(ids.as_bytes(), &["cat-file", "--batch=%(objectsize)"]).await?;
        let mut rest = &printed[..];
        let mut next = || {
            let (size, after) = rest.split_at(memchr::memchr(b'\n', rest)?);
            let (blob, after) = after[1..].split_at_checked(str::from_utf8(size).ok()?.parse().ok()?)?;
            rest = after.get(1..)?;
            Some(blob.to_vec())
        };
        ids.lines().map(|id| next().ok_or_else(|| Error::Io(format!("git has lost the object {id}")))).collect()
    }

    /// Puts these files in the index as they are, ignored or not.
    pub(super) async fn add(&self, files: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<()> {
        let listed: Vec<u8> = files.into_iter().flat_map(|path| [path.as_ref().as_bytes(), b"\0"].concat()).collect();
        self.fed(&listed, &["update-index", "--add", "--replace", "-z", "--stdin"]).await.map(drop)
    }

    /// Makes these changes in the index.
    pub(super) async fn set(&self, changes: &[Change]) -> Result<()> {
        let entry = |Change { mode, id, path, .. }: &Change| {
            [format!("{mode:o} {id}\t").as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat()
        };
        let entries: Vec<u8> = changes.iter().flat_map(entry).collect();
        self.fed(&entries, &["update-index", "--replace", "-z", "--index-info"]).await.map(drop)
    }

    /// Records the files as they are, less the ignored ones, and returns the tree's id.
    pub async fn snapshot(&self) -> Result<String> {
        self.bytes(&["add", "--all"]).await?;
        self.text(&["write-tree"]).await
    }

    /// Writes the patch between two trees. Plumbing, so that no setting of the user's changes its form.
    pub async fn write_patch(&self, from: &str, to: &str, file: &Path) -> Result<()> {
        let output = format!("--output={}", file.display());
        self.bytes(&["diff-tree", "-r", "-p", "-M", "--binary", "--full-index", &output, from, to]).await.map(drop)
    }
}

/// Splits what git lists with `-z`.
pub(super) fn paths(listed: &[u8]) -> impl Iterator<Item = &OsStr> {
    listed.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(OsStr::from_bytes)
}

/// Git trusts an entry's size and time only if it is older than the index, so the copy must not look newer.
pub(crate) fn copy_index(from: &Path, to: &Path) -> Result<()> {
    let copy = || {
        let mut source = std::fs::File::open(from)?;
        let mut target = std::fs::File::create(to)?;
        std::io::copy(&mut source, &mut target)?;
        target.set_modified(source.metadata()?.modified()?)
    };
    copy().map_err(Error::at("copy", from))
}

pub(crate) fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    std::fs::write(path, content).map_err(Error::at("write", path))
}
