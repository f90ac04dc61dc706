//! The `.git` that a container has in place of the workspace's own. Only data ever comes back from it.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use terret_isolation::{Files, Share};
use terret_protocol::RunId;
use terret_vendors::Environment;

use super::{homecoming::Homecoming, operation::Operation, share};
use crate::{
    Error, Result,
    home::{create_private_dir, remove},
    worktree::{
        copy_history,
        git::{Git, copy_index, write},
    },
};

const OBJECTS: &str = "/terret/objects";
/// Where it is mounted if the workspace's own `.git` is a file.
const APART: &str = "/terret/git";
pub(super) const ALTERNATES: &str = "objects/info/alternates";

pub(super) struct Loan<'a> {
    pub directory: &'a Path,
    pub workspace: &'a Share,
    pub files: Files,
}

/// How it was when it was lent. Until this is written, the loan is not whole.
#[derive(Serialize, Deserialize)]
pub(super) struct Terms {
    pub head: String,
    pub commit: Option<String>,
    pub refs: BTreeMap<String, String>,
    pub operation: Operation,
    pub config: String,
}

impl Loan<'_> {
    pub fn tree(&self) -> PathBuf {
        tree_in(self.directory)
    }

    pub fn lent_index(&self) -> PathBuf {
        self.tree().join("index")
    }

    pub fn dot_git(&self) -> PathBuf {
        self.tree().join(".git")
    }

    fn terms(&self) -> PathBuf {
        self.directory.join("loan.json")
    }

    pub fn share(&self) -> Share {
        share(self.dot_git(), self.workspace.inside.join(".git"), self.workspace.read_only)
    }

    /// A conversation in a worktree goes on with the one that it has.
    pub async fn lend(&self, env: &Environment) -> Result<Vec<Share>> {
        let (source, mut shares, is_made) =
            (Git::at(env, &self.workspace.host), vec![self.share()], self.terms().exists());
        if is_made && self.files == Files::Copied {
            return Ok(shares);
        }
        let counted = source.text(&["count-objects", "-v"]).await?;
        let borrowed = counted.lines().filter_map(|line| line.strip_prefix("alternate: ")).map(PathBuf::from);
        let stores: Vec<PathBuf> = [source.path_of("objects").await?].into_iter().chain(borrowed).collect();
        if !is_made {
            self.make(env, &source, &stores).await?;
        }
        if self.files == Files::Copied {
            return Ok(shares);
        }
        if self.workspace.host.join(".git").is_file() {
            let pointer = self.directory.join("pointer");
            write(&pointer, format!("gitdir: {APART}\n"))?;
            let usual = std::mem::replace(&mut shares[0].inside, APART.into());
            shares.push(share(pointer, usual, true));
        }
        let modules = source.path_of("modules").await?;
        if modules.is_dir() {
            let _ = fs::create_dir(self.dot_git().join("modules"));
            shares.push(share(modules, shares[0].inside.join("modules"), true));
        }
        let empty = self.directory.join("empty");
        create_private_dir(&empty)?;
        for (number, store) in stores.iter().enumerate() {
            shares.push(share(store, format!("{OBJECTS}/{number}"), true));
            // It names paths of this machine.
            shares.extend(
                store.join("info/alternates").exists().then(|| share(&empty, format!("{OBJECTS}/{number}/info"), true)),
            );
        }
        Ok(shares)
    }

    async fn make(&self, env: &Environment, source: &Git, stores: &[PathBuf]) -> Result<()> {
        let (tree, dot_git) = (self.tree(), self.dot_git());
        remove(&tree)?;
        create_private_dir(&tree)?;
        let own = copy_history(env, source, &tree, &stores[0]).await?;
        let config = fs::read_to_string(dot_git.join("config")).map_err(Error::at("read", &dot_git))?;
        let (commit, operation) = (own.commit().await, Operation::read(&source.git_dir().await?)?);
        let terms = Terms { head: own.head().await?, commit, refs: refs(&own).await?, operation, config };
        if self.files == Files::Copied {
            keep_only_head(&own, &dot_git, &terms).await?;
        } else {
            let index = source.path_of("index").await?;
            if index.exists() {
                copy_index(&index, &dot_git.join("index"))?;
                source.clone().with_index(&dot_git.join("index")).bytes(&["update-index", "--no-split-index"]).await?;
                copy_index(&dot_git.join("index"), &self.lent_index())?;
            }
            terms.operation.write(&dot_git)?;
            let inside = (0..stores.len()).map(|number| format!("{OBJECTS}/{number}\n"));
            write(&dot_git.join(ALTERNATES), inside.collect::<String>())?;
        }
        write(&self.terms(), serde_json::to_vec(&terms)?)
    }

    /// Ends the loan. Returns what the user should know.
    pub async fn take_back(&self, env: &Environment, run: &RunId) -> Result<Vec<String>> {
        let Ok(terms) = fs::read(self.terms()) else { return Ok(Vec::new()) };
        let notes = Homecoming::of(self, serde_json::from_slice(&terms)?, env, run).await;
        // It is never lent again, since the user's repository moves on.
        fs::remove_file(self.terms()).map_err(Error::at("remove", &self.terms()))?;
        let kept = stranded_in(self.directory, run);
        if notes.is_err() {
            fs::rename(self.tree(), &kept).map_err(Error::at("keep", &self.tree()))?;
        }
        remove(&self.tree())?;
        notes.map_err(|error| {
            Error::Io(format!(
                "{error}\nWhat the agent did in git may not all have come home. Its repository is {}",
                kept.display()
            ))
        })
    }
}

pub(super) fn tree_in(directory: &Path) -> PathBuf {
    directory.join("repository")
}

/// Where a run's repository stays if its work could not come home.
pub(super) fn stranded_in(directory: &Path, run: &RunId) -> PathBuf {
    directory.join(run.short())
}

pub(super) async fn refs(git: &Git) -> Result<BTreeMap<String, String>> {
    let listed = git.text(&["for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/tags"]).await?;
    Ok(listed.lines().filter_map(|line| line.split_once(' ')).map(|(name, id)| (name.into(), id.into())).collect())
}

/// A copy cannot borrow objects, so it gets those of one commit.
async fn keep_only_head(own: &Git, dot_git: &Path, Terms { head, commit, .. }: &Terms) -> Result<()> {
    if let Some(commit) = commit {
        let branch = head.strip_prefix("ref: ").map(|branch| format!("{commit} {branch}\n"));
        write(&dot_git.join("packed-refs"), branch.unwrap_or_default())?;
        write(&dot_git.join("shallow"), format!("{commit}\n"))?;
        own.bytes(&["read-tree", "HEAD"]).await?;
    }
    own.bytes(&["repack", "-a", "-d", "-q", "--window=0"]).await?;
    fs::remove_file(dot_git.join(ALTERNATES)).map_err(Error::at("change", dot_git))
}
