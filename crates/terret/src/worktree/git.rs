//! Runs git on the user's repository, with its settings and objects, and without ever writing to it.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Stdio,
};

use terret_vendors::Environment;
use tokio::process::Command;

use crate::{Error, Result, home::create_private_dir};

/// What a caller's environment may hold that would send git to another repository.
const REDIRECTS: [&str; 7] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
];
const SETTINGS: [&str; 7] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "core.safecrlf=false",
    "core.quotePath=false",
    "advice.addEmbeddedRepo=false",
];

#[derive(Clone)]
pub(crate) struct Git {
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
        Self { env, directory: directory.to_owned(), flags }
    }

    /// The index and any new objects go to `store`. So no lock is taken, and any number of runs can do this at once.
    pub fn writing_to(mut self, store: &Path) -> Self {
        self.env.set("GIT_OBJECT_DIRECTORY", store.join("objects").to_string_lossy());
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
        self.flags.extend(["-c", "core.sparseCheckout=false"].map(str::to_owned));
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
        // By its path, or the standard library would fork this whole process to search for it.
        let program = which::which_in("git", self.env.get("PATH"), &self.directory).unwrap_or("git".into());
        let mut command = Command::new(program);
        command.args(&self.flags).args(arguments).env_clear().envs(self.env.iter()).current_dir(&self.directory);
        let output = command.stdin(input).kill_on_drop(true).output().await;
        let output = output.map_err(Error::at("run git in", &self.directory))?;
        if !output.status.success() {
            let verb = arguments.first().map(|verb| verb.as_ref().to_string_lossy()).unwrap_or_default();
            return Err(Error::Io(format!("git {verb} failed: {}", String::from_utf8_lossy(&output.stderr).trim())));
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
        if index.exists() { copy_index(&index, &store.join("index")) } else { Ok(()) }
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
