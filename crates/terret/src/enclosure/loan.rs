//! The `.git` that a container has in place of the workspace's own. Only commits ever come back from it.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use terret_isolation::{Files, Share};
use terret_protocol::RunId;
use terret_vendors::Environment;

use super::share;
use crate::{
    Error, Result,
    home::create_private_dir,
    worktree::{
        copy_history,
        git::{Git, copy_index, write},
    },
};

const OBJECTS: &str = "/terret/objects";
/// Where it is mounted if the workspace's own `.git` is a file.
const APART: &str = "/terret/git";
const ALTERNATES: &str = "objects/info/alternates";

pub(super) struct Loan<'a> {
    pub directory: &'a Path,
    pub workspace: &'a Share,
    pub files: Files,
}

/// How it was when it was lent. Until this is written, the loan is not whole.
#[derive(Serialize, Deserialize)]
struct Terms {
    head: String,
    refs: BTreeMap<String, String>,
    config: String,
}

impl Loan<'_> {
    fn tree(&self) -> PathBuf {
        self.directory.join("repository")
    }

    fn dot_git(&self) -> PathBuf {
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
        let source = Git::at(env, &self.workspace.host);
        let counted = source.text(&["count-objects", "-v"]).await?;
        let borrowed = counted.lines().filter_map(|line| line.strip_prefix("alternate: ")).map(PathBuf::from);
        let stores: Vec<PathBuf> = [source.path_of("objects").await?].into_iter().chain(borrowed).collect();
        if !self.terms().exists() {
            self.make(env, &source, &stores).await?;
        }
        let mut shares = vec![self.share()];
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
        let _ = fs::remove_dir_all(&tree);
        create_private_dir(&tree)?;
        let own = copy_history(env, source, &tree, &stores[0]).await?;
        let config = fs::read_to_string(dot_git.join("config")).map_err(Error::at("read", &dot_git))?;
        let terms = Terms { head: own.head().await?, refs: refs(&own).await?, config };
        if self.files == Files::Copied {
            keep_only_head(&own, &dot_git, &terms.head).await?;
        } else {
            let index = source.path_of("index").await?;
            if index.exists() {
                copy_index(&index, &dot_git.join("index"))?;
                source.clone().with_index(&dot_git.join("index")).bytes(&["update-index", "--no-split-index"]).await?;
            }
            let inside = (0..stores.len()).map(|number| format!("{OBJECTS}/{number}\n"));
            write(&dot_git.join(ALTERNATES), inside.collect::<String>())?;
        }
        write(&self.terms(), serde_json::to_vec(&terms)?)
    }

    /// Does to the user's branches, tags and stash what the agent did to its own, short of deleting any.
    pub async fn take_commits(&self, env: &Environment, run: &RunId) -> Result<Vec<String>> {
        let Ok(terms) = fs::read(self.terms()) else { return Ok(Vec::new()) };
        let users = Git::at(env, &self.workspace.host);
        let notes = self.carry_over(env, &users, serde_json::from_slice(&terms)?, run).await.map_err(|error| {
            Error::Io(format!("the agent's commits are only in {}: {error}", self.dot_git().display()))
        })?;
        fs::remove_file(self.terms())
            .and_then(|()| fs::remove_dir_all(self.tree()))
            .map_err(Error::at("remove", &self.tree()))?;
        Ok(notes)
    }

    async fn carry_over(&self, env: &Environment, users: &Git, terms: Terms, run: &RunId) -> Result<Vec<String>> {
        self.make_safe(&terms.config, &users.path_of("objects").await?)?;
        let own = Git::at(env, &self.tree()).on_files_in(&self.tree());
        let (head, mut changed) = (own.head().await?, refs(&own).await?);
        changed.retain(|name, id| terms.refs.get(name) != Some(id));
        let stashes =
            own.text(&["log", "--walk-reflogs", "--format=%H %gs", "refs/stash", "--"]).await.unwrap_or_default();
        let stashes: Vec<(&str, &str)> = stashes.lines().rev().filter_map(|line| line.split_once(' ')).collect();
        let detached = Some(head.as_str()).filter(|head| *head != terms.head && !head.starts_with("ref: "));
        let wanted: Vec<&str> =
            changed.values().map(String::as_str).chain(stashes.iter().map(|(id, _)| *id)).chain(detached).collect();
        if !wanted.is_empty() {
            let settings =
                ["-c", "fetch.fsckObjects=true", "-c", "protocol.version=2", "-c", "protocol.file.allow=always"];
            let fetch =
                ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc"];
            users.bytes(&[&settings[..], &fetch, &[&self.dot_git().to_string_lossy()], &wanted].concat()).await?;
        }
        let (commit_before, reason) =
            (users.text(&["rev-parse", "HEAD"]).await.ok(), format!("terret: run {}", run.short()));
        let mut notes = Vec::new();
        for (name, id) in &changed {
            let before = terms.refs.get(name).map_or("", String::as_str);
            if users.bytes(&["update-ref", "-m", &reason, name, id, before]).await.is_err() {
                let aside = name.replacen("refs/", &format!("refs/terret/{}/", run.short()), 1);
                users.bytes(&["update-ref", &aside, id]).await?;
                notes.push(format!("{name} moved while the agent worked, so its commits are at {aside}."));
            }
        }
        for (id, message) in stashes {
            users.bytes(&["stash", "store", "--quiet", &format!("--message={message}"), id]).await?;
        }
        // The files are those of the branch that the agent ended on.
        match head.strip_prefix("ref: ") {
            _ if head == terms.head => {}
            Some(branch) => drop(users.bytes(&["symbolic-ref", "-m", &reason, "HEAD", branch]).await?),
            None => drop(users.bytes(&["update-ref", "-m", &reason, "--no-deref", "HEAD", &head]).await?),
        }
        if users.text(&["rev-parse", "HEAD"]).await.ok() != commit_before {
            users.bytes(&["reset", "--quiet"]).await?;
        }
        Ok(notes)
    }

    /// Leaves only data in it, so that this machine's git can read it.
    fn make_safe(&self, config: &str, objects: &Path) -> Result<()> {
        let dot_git = self.dot_git();
        for entry in walkdir::WalkDir::new(&dot_git).min_depth(1) {
            let entry = entry.map_err(|error| Error::Io(error.to_string()))?;
            if !entry.file_type().is_dir() && !entry.file_type().is_file() {
                fs::remove_file(entry.path()).map_err(Error::at("remove", entry.path()))?;
            }
        }
        // Git would take either for the way to another repository.
        for name in ["commondir", ".git"] {
            let _ = fs::remove_file(dot_git.join(name)).or_else(|_| fs::remove_dir_all(dot_git.join(name)));
        }
        create_private_dir(&dot_git.join("objects/info"))?;
        write(&dot_git.join(ALTERNATES), format!("{}\n", objects.display()))?;
        write(&dot_git.join("config"), config)
    }
}

async fn refs(git: &Git) -> Result<BTreeMap<String, String>> {
    let listed = git.text(&["for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/tags"]).await?;
    Ok(listed.lines().filter_map(|line| line.split_once(' ')).map(|(name, id)| (name.into(), id.into())).collect())
}

/// A copy cannot borrow objects, so it gets those of one commit.
async fn keep_only_head(own: &Git, dot_git: &Path, head: &str) -> Result<()> {
    if let Ok(commit) = own.text(&["rev-parse", "--verify", "HEAD"]).await {
        let branch = head.strip_prefix("ref: ").map(|branch| format!("{commit} {branch}\n"));
        write(&dot_git.join("packed-refs"), branch.unwrap_or_default())?;
        write(&dot_git.join("shallow"), commit + "\n")?;
        own.bytes(&["read-tree", "HEAD"]).await?;
    }
    own.bytes(&["repack", "-a", "-d", "-q", "--window=0"]).await?;
    fs::remove_file(dot_git.join(ALTERNATES)).map_err(Error::at("change", dot_git))
}
