//! Does to the user's repository what the agent did to its loan, short of deleting a branch or undoing the user's own doing.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use terret_protocol::RunId;
use terret_vendors::Environment;

use super::{
    loan::{ALTERNATES, Loan, Terms, refs},
    operation::Operation,
};
use crate::{
    Error, Result,
    home::{create_private_dir, remove, walk},
    worktree::git::{Git, write},
};

pub(super) struct Homecoming<'a> {
    loan: &'a Loan<'a>,
    terms: Terms,
    agents: Git,
    users: Git,
    run: &'a RunId,
    notes: Vec<String>,
}

struct Checkout {
    head: String,
    commit: Option<String>,
    operation: Operation,
}

impl<'a> Homecoming<'a> {
    /// Returns what the user should know.
    pub async fn of(loan: &'a Loan<'a>, terms: Terms, env: &Environment, run: &'a RunId) -> Result<Vec<String>> {
        let (agents, users) =
            (Git::at(env, &loan.tree()).on_files_in(&loan.tree()), Git::at(env, &loan.workspace.host));
        let mut homecoming = Self { loan, terms, agents, users, run, notes: Vec::new() };
        homecoming.leave_only_data()?;
        let objects = homecoming.users.path_of("objects").await?;
        // A sparse index cannot be read without them.
        homecoming.borrow(&objects)?;
        let staged = homecoming.staged().await?;
        // Before the objects are taken, so that this one is among them. An index with conflicts has none.
        let staged_tree =
            if staged.is_empty() { None } else { homecoming.agents.text(&["write-tree", "--missing-ok"]).await.ok() };
        homecoming.take_objects(&objects).await?;
        homecoming.take_history(&staged, staged_tree).await.map(|()| homecoming.notes)
    }

    /// So that this machine's git can read it.
    fn leave_only_data(&self) -> Result<()> {
        let dot_git = self.loan.dot_git();
        for entry in walk(&dot_git).min_depth(1) {
            let entry = entry.map_err(|error| Error::Io(error.to_string()))?;
            if !entry.file_type().is_dir() && !entry.file_type().is_file() {
                fs::remove_file(entry.path()).map_err(Error::at("remove", entry.path()))?;
            }
        }
        // Each would lead git to another repository.
        ["commondir", ".git", ALTERNATES].iter().try_for_each(|name| remove(&dot_git.join(name)))?;
        create_private_dir(&dot_git.join("objects/info"))?;
        write(&dot_git.join("config"), &self.terms.config)
    }

    fn borrow(&self, objects: &Path) -> Result<()> {
        write(&self.loan.dot_git().join(ALTERNATES), format!("{}\n", objects.display()))
    }

    /// All of them, so that what only the index, a rebase or a reflog reaches is not lost either.
    async fn take_objects(&self, objects: &Path) -> Result<()> {
        let (dot_git, pack) = (self.loan.dot_git(), self.loan.tree().join("objects"));
        remove(&dot_git.join(ALTERNATES))?;
        let ids = self.agents.bytes(&["cat-file", "--batch-all-objects", "--batch-check=%(objectname)"]).await?;
        self.borrow(objects)?;
        if ids.is_empty() {
            return Ok(());
        }
        let name = self.agents.fed(&ids, &["pack-objects", "--quiet", &pack.to_string_lossy()]).await?;
        let pack = format!("{}-{}.pack", pack.display(), String::from_utf8_lossy(&name).trim());
        self.users.reading(Path::new(&pack), &["index-pack", "--stdin", "--fsck-objects"]).await?;
        let (from, to) = (dot_git.join("lfs/objects"), objects.with_file_name("lfs/objects"));
        for file in walk(&from).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
            let target = to.join(file.path().strip_prefix(&from).unwrap_or(file.path()));
            if !target.exists() {
                let copied =
                    fs::create_dir_all(target.with_file_name("")).and_then(|()| fs::copy(file.path(), &target));
                copied.map_err(Error::at("copy", file.path()))?;
            }
        }
        Ok(())
    }

    async fn take_history(&mut self, staged: &[u8], staged_tree: Option<String>) -> Result<()> {
        let (head, mut changed) = (self.agents.head().await?, refs(&self.agents).await?);
        changed.retain(|name, id| self.terms.refs.get(name) != Some(id));
        let stashes = self
            .agents
            .text(&["log", "--walk-reflogs", "--format=%H %gs", "refs/stash", "--"])
            .await
            .unwrap_or_default();
        let operation = Operation::read(&self.loan.dot_git())?;
        let has_moved = !changed.is_empty() || head != self.terms.head || operation != self.terms.operation;
        if !has_moved && stashes.is_empty() && staged.is_empty() {
            return Ok(());
        }
        let commit = self.agents.commit().await;
        let tips: String = changed.values().chain(&commit).map(|id| format!("{id}\n")).collect();
        self.users.fed(tips.as_bytes(), &["rev-list", "--quiet", "--objects", "--stdin", "--not", "--all"]).await?;

        let is_as_lent = self.users.head().await? == self.terms.head
            && self.users.commit().await == self.terms.commit
            && Operation::read(&self.users.git_dir().await?)? == self.terms.operation;
        let barred = self.take_refs(&changed, is_as_lent).await?;
        let stranded = operation.autostash().filter(|_| !is_as_lent && operation != self.terms.operation);
        let stashes = stashes.lines().rev().filter_map(|line| line.split_once(' '));
        for (id, message) in stashes.chain(stranded.as_deref().map(|id| (id, "autostash"))) {
            self.users.bytes(&["stash", "store", "--quiet", &format!("--message={message}"), id]).await?;
        }
        if is_as_lent {
            return self.check_out(Checkout { head, commit, operation }, &barred, staged).await;
        }
        if let Some(commit) = commit.filter(|_| !head.starts_with("ref: ") && head != self.terms.head) {
            self.set_aside("commits are", "refs/HEAD", &commit, "your checkout moved").await?;
        }
        let committed = self.agents.text(&["rev-parse", "--verify", "HEAD^{tree}"]).await.ok();
        if let Some(tree) = staged_tree.filter(|tree| Some(tree) != committed.as_ref()) {
            self.set_aside("staged files are", "refs/staged", &tree, "your checkout moved").await?;
        }
        self.notes
            .push("Your checkout moved while the agent worked, so HEAD and the index are as you left them.".into());
        Ok(())
    }

    /// The files are those of the commit that the agent ended on, so the rest must follow.
    async fn check_out(&self, agents: Checkout, barred: &BTreeSet<String>, staged: &[u8]) -> Result<()> {
        let Checkout { head, commit, operation } = agents;
        let reason = self.reason();
        match (head.strip_prefix("ref: ").filter(|branch| !barred.contains(*branch)), commit) {
            _ if head == self.terms.head => {}
            (Some(branch), _) => drop(self.users.bytes(&["symbolic-ref", "-m", &reason, "HEAD", branch]).await?),
            (None, Some(commit)) => {
                drop(self.users.bytes(&["update-ref", "-m", &reason, "--no-deref", "HEAD", &commit]).await?)
            }
            (None, None) => {}
        }
        if operation != self.terms.operation {
            operation.no_more_able_than(&self.terms.operation).write(&self.users.git_dir().await?)?;
        }
        if !staged.is_empty() {
            self.users.fed(staged, &["update-index", "--replace", "-z", "--index-info"]).await?;
            self.users.bytes(&["update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh"]).await?;
        }
        Ok(())
    }

    /// Returns the branches that HEAD must not be put on.
    async fn take_refs(&mut self, changed: &BTreeMap<String, String>, is_as_lent: bool) -> Result<BTreeSet<String>> {
        let listed = self.users.text(&["worktree", "list", "--porcelain"]).await?;
        let mut barred: BTreeSet<String> =
            listed.lines().filter_map(|line| line.strip_prefix("branch ")).map(Into::into).collect();
        barred.retain(|branch| !is_as_lent || self.terms.head.strip_prefix("ref: ") != Some(branch));
        for (name, id) in changed {
            let before = self.terms.refs.get(name).map_or("", String::as_str);
            if barred.contains(name) {
                self.set_aside("commits are", name, id, &format!("you are working on {name}")).await?;
            } else if self.users.bytes(&["update-ref", "-m", &self.reason(), name, id, before]).await.is_err() {
                self.set_aside("commits are", name, id, &format!("{name} moved meanwhile")).await?;
                barred.insert(name.clone());
            }
        }
        Ok(barred)
    }

    async fn set_aside(&mut self, what: &str, name: &str, id: &str, why: &str) -> Result<()> {
        let aside = name.replacen("refs/", &format!("refs/terret/{}/", self.run.short()), 1);
        self.users.bytes(&["update-ref", &aside, id]).await?;
        self.notes.push(format!("The agent's {what} at {aside}, because {why}."));
        Ok(())
    }

    fn reason(&self) -> String {
        format!("terret: run {}", self.run.short())
    }

    /// What the agent changed in the index, as `update-index` takes it. That checks each path, which a copy would not.
    async fn staged(&self) -> Result<Vec<u8>> {
        let (now, lent) = (self.loan.dot_git().join("index"), self.loan.lent_index());
        let size = |index: &Path| fs::metadata(index).ok().map(|file| file.len());
        if size(&now) == size(&lent) && fs::read(&now).ok() == fs::read(&lent).ok() {
            return Ok(Vec::new());
        }
        let list =
            async |index: &Path| self.agents.clone().with_index(index).bytes(&["ls-files", "--stage", "-z"]).await;
        let (now, lent) = (list(&now).await?, list(&lent).await?);
        let [now, lent] =
            [&now, &lent].map(|listed| listed.split_inclusive(|byte| *byte == 0).collect::<BTreeSet<_>>());
        let path = |entry: &'_ [u8]| entry.splitn(2, |byte| *byte == b'\t').nth(1).unwrap_or_default().to_vec();
        let touched: BTreeMap<Vec<u8>, &[u8]> =
            now.symmetric_difference(&lent).map(|entry| (path(entry), *entry)).collect();
        // A mode of 0 removes every stage of a path.
        let removals = touched.values().flat_map(|entry| [b"0", entry.get(6..).unwrap_or_default()].concat());
        let additions =
            now.iter().filter(|entry| touched.contains_key(&path(entry))).flat_map(|entry| entry.iter().copied());
        Ok(removals.chain(additions).collect())
    }
}
