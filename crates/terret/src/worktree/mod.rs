//! A private copy of a repository's working tree, and the patch that a run makes of it.
//!
//! It is a repository of its own that borrows the user's objects. A linked `git worktree` would share the user's
//! branches, stash and locks with the agent.

mod apply;
mod aside;
mod earlier;
mod exact;
pub(crate) mod git;
mod history;
mod ignored;
mod merge;

use std::{
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use terret_protocol::{Changes, FileChange, Refusal, RunId};

pub(crate) use self::history::copy_history;
use self::{
    exact::{End, undo_conversions},
    git::{Git, SUBMODULE, copy_index, paths, write},
    ignored::{Copying, Ignored},
};
use crate::{
    Error, Result, blocking,
    enclosure::Contained,
    harness::Shared,
    home::{Home, create_private_dir, remove},
    mask::Mask,
};

/// Holds the id of the tree that patches start from. Until it exists, the worktree is not whole.
const BASE: &str = "base";
const COPYING: &str = "copying.json";
/// While it exists, all that is in the copy is the set-up command's.
const SETTING_UP: &str = "setting-up";
const STARTING_POINTS: &str = "starting-points";
/// The parts that only a further run needs.
pub(crate) const COPY: [&str; 2] = ["tree", "index"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Worktree {
    /// The run that its directory is named after.
    pub first_run: RunId,
    /// The user's repository.
    pub root: PathBuf,
    /// The working directory within that.
    inside: PathBuf,
}

impl Worktree {
    pub fn plan(shared: &Shared, first_run: RunId, workdir: &Path) -> Result<Self, Refusal> {
        let refuse = |message: String| Refusal::new("worktree", message);
        let root = workdir.ancestors().find(|dir| dir.join(".git").exists());
        let root = root.ok_or_else(|| {
            refuse(format!("{} is not in a git repository", workdir.display())).hint("run `git init` there")
        })?;
        which::which_in("git", shared.env.get("PATH"), ".")
            .map_err(|_| refuse("it needs git, which is not on PATH".into()))?;
        Ok(Self { first_run, root: root.to_owned(), inside: workdir.strip_prefix(root).unwrap_or(workdir).to_owned() })
    }

    /// Terret's own index and objects, out of the agent's reach.
    fn store(&self, home: &Home) -> PathBuf {
        home.worktrees().join(&self.first_run.0)
    }

    /// It has the repository's own name, which tools and people expect.
    pub fn tree(&self, home: &Home) -> PathBuf {
        self.store(home).join("tree").join(self.root.file_name().unwrap_or("root".as_ref()))
    }

    pub fn workdir(&self, home: &Home) -> PathBuf {
        self.tree(home).components().chain(self.inside.components()).collect()
    }

    pub fn exists(&self, home: &Home) -> bool {
        self.store(home).join(BASE).exists() && self.tree(home).is_dir()
    }

    fn agents_git(&self, home: &Home, contained: Option<&Contained>) -> PathBuf {
        contained.map_or_else(|| self.tree(home).join(".git"), |contained| contained.dot_git(home))
    }

    /// Holds a run's [`End`].
    fn end_of(&self, home: &Home, run: &RunId) -> PathBuf {
        self.store(home).join(format!("end-{}.json", run.random_part()))
    }

    fn in_tree(&self, shared: &Shared) -> Git {
        Git::at(&shared.env, &self.root).writing_to(&self.store(&shared.home)).on_files_in(&self.tree(&shared.home))
    }

    /// Copies the files as they are now. Returns what the user should know.
    pub async fn create(&self, shared: &Shared, has_set_up: bool) -> Result<Option<String>> {
        let (store, tree, users) =
            (self.store(&shared.home), self.tree(&shared.home), Git::at(&shared.env, &self.root));
        let inside = self.inside.to_string_lossy();
        if !inside.is_empty() && users.bytes(&["check-ignore", "--quiet", "--", &inside]).await.is_ok() {
            return Err(Error::Io(format!("git ignores {inside}, so no patch could hold the work in it")));
        }
        users.prepare(&store, None).await?;
        let read_at = SystemTime::now();
        let base = users.clone().writing_to(&store).snapshot().await?;
        std::fs::remove_file(store.join("index")).ok();
        create_private_dir(&tree)?;
        // A file that has been in a Pod has lost the fraction of its second.
        let began = modified(&tree)? - Duration::from_secs(1);
        self.in_tree(shared)
            .bytes(&["-c", "checkout.workers=0", "read-tree", "--reset", "-u", "--no-recurse-submodules", &base])
            .await?;
        let base = self.make_exact(shared, read_at).await?.unwrap_or(base);
        // The file system's own clock, which may be coarser than the machine's.
        write(&store.join(COPYING), "")?;
        let copying = Copying { times: began..=modified(&store.join(COPYING))?, commit: users.commit().await };
        write(&store.join(COPYING), serde_json::to_vec(&copying)?)?;
        create_private_dir(&self.workdir(&shared.home))?;
        self.give_history(shared, &users).await?;
        write(&store.join(STARTING_POINTS), aside::starting_points(&tree.join(".git")))?;
        if has_set_up {
            write(&store.join(SETTING_UP), "")?;
        }
        write(&store.join(BASE), &base)?;
        let has_submodules = users
            .writing_to(&store)
            .text(&["ls-tree", "-r", "-d", &base])
            .await?
            .lines()
            .any(|entry| entry.starts_with(&format!("{SUBMODULE:o} ")));
        Ok(has_submodules.then(|| {
            "Submodules and nested repositories are empty in the worktree, and no patch holds their files.".into()
        }))
    }

    /// Returns the tree's id if any file had to be mended.
    async fn make_exact(&self, shared: &Shared, read_at: SystemTime) -> Result<Option<String>> {
        let (git, root, tree) = (self.in_tree(shared), self.root.clone(), self.tree(&shared.home));
        let listed = git.bytes(&["ls-files", "-z"]).await?;
        let undone =
            blocking(move || undo_conversions(&listed, &root, &tree, read_at).map_err(Error::at("copy", &root)))
                .await?;
        if undone.is_empty() {
            return Ok(None);
        }
        git.add(undone).await?;
        git.text(&["write-tree"]).await.map(Some)
    }

    /// The agent's git then shows the user's branch, history and uncommitted changes.
    async fn give_history(&self, shared: &Shared, users: &Git) -> Result<()> {
        let (store, tree) = (self.store(&shared.home), self.tree(&shared.home));
        let own = copy_history(&shared.env, users, &tree, &store.join("objects")).await?;
        if store.join("index").exists() {
            copy_index(&store.join("index"), &tree.join(".git/index"))?;
        }
        own.bytes(&["reset", "--quiet"]).await.map(drop)
    }

    /// What a set-up command made is no work of the agent's.
    pub async fn start_from_here(&self, shared: &Shared) -> Result<()> {
        let store = self.store(&shared.home);
        write(&store.join(BASE), self.in_tree(shared).snapshot().await?)?;
        remove(&store.join(SETTING_UP))
    }

    /// Keeps all that differs from the starting state as the run's patch. `None` if the worktree was never made.
    pub async fn capture(
        &self,
        shared: &Shared,
        run: &RunId,
        contained: Option<&Contained>,
        mask: &Mask,
    ) -> Result<Option<Changes>> {
        let (git, store) = (self.in_tree(shared), self.store(&shared.home));
        // A Terret that was killed may have left either.
        let _ = std::fs::remove_file(store.join("index.lock"));
        if store.join(SETTING_UP).exists() {
            self.start_from_here(shared).await?;
        }
        let Ok(base) = std::fs::read_to_string(store.join(BASE)) else { return Ok(None) };
        let now = self.snapshot(shared, &git, &base, contained).await?;
        create_private_dir(&shared.home.patches())?;
        let patch = shared.home.patch(run);
        let (end, (), mut changes) = tokio::try_join!(
            End::record(&git, &base, now.clone()),
            git.write_patch(&base, &now, &patch),
            count_changes(&git, &base, &now),
        )?;
        write(&self.end_of(&shared.home, run), serde_json::to_vec(&end)?)?;
        mask.changes(&mut changes);
        Ok(Some(changes))
    }

    pub fn note_on_work_aside(&self, home: &Home, contained: Option<&Contained>) -> Option<String> {
        let starting_points = std::fs::read_to_string(self.store(home).join(STARTING_POINTS)).ok()?;
        let dot_git = self.agents_git(home, contained);
        let names = aside::refs_aside(&dot_git, &starting_points).join(", ");
        (!names.is_empty()).then(|| {
            format!(
                "The patch has only the files that the agent left checked out. It has more in {}: {names}",
                dot_git.display()
            )
        })
    }

    /// People finish an agent's work by hand, in the copy. Once their repository has gone, git cannot tell.
    pub async fn is_edited_since_its_patch(&self, shared: &Shared) -> bool {
        let (git, tree) = (self.in_tree(shared), self.tree(&shared.home));
        let listed = git.bytes(&["ls-files", "-z", "--modified", "--others", "--exclude-standard"]).await;
        paths(&listed.unwrap_or_default()).any(|path| tree.join(path).symlink_metadata().is_ok())
    }

    /// Records all that counts as work, and returns the tree's id.
    async fn snapshot(&self, shared: &Shared, git: &Git, base: &str, contained: Option<&Contained>) -> Result<String> {
        let (store, tree) = (self.store(&shared.home), self.tree(&shared.home));
        let now = self.snapshot_through_new_repositories(shared, git).await?;
        let dot_git = self.agents_git(&shared.home, contained);
        let (index, agents_index) = (&store.join("index"), &dot_git.join("index"));
        let ignored = Ignored { git, index, tree: &tree, agents_index, copying: read_json(&store.join(COPYING))? };
        ignored.add_work(base, now).await
    }

    /// Scaffolding tools run `git init`, and git would record such a folder as a bare link or not at all.
    async fn snapshot_through_new_repositories(&self, shared: &Shared, git: &Git) -> Result<String> {
        let tree = self.tree(&shared.home);
        loop {
            let untracked = git.text(&["ls-files", "--others", "--exclude-standard", "-z"]).await?;
            let nested: Vec<&str> =
                untracked.split('\0').filter(|path| path.ends_with('/') && tree.join(path).is_dir()).collect();
            if nested.is_empty() {
                return git.snapshot().await;
            }
            // Git enters a folder once the index has a path in it. The next `add` drops this one, which has no file.
            let empty = git.text(&["hash-object", "-w", "--stdin"]).await?;
            for folder in nested {
                git.bytes(&[
                    "update-index",
                    "--add",
                    "--replace",
                    "--cacheinfo",
                    "100644",
                    &empty,
                    &format!("{folder}.terret-way-in"),
                ])
                .await?;
            }
        }
    }
}

fn modified(path: &Path) -> Result<SystemTime> {
    path.metadata().and_then(|file| file.modified()).map_err(Error::at("read", path))
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    Ok(serde_json::from_slice(&std::fs::read(path).map_err(Error::at("read", path))?)?)
}

async fn count_changes(git: &Git, from: &str, to: &str) -> Result<Changes> {
    Ok(changes(&git.text(&["diff-tree", "-r", "-M", "--numstat", "-z", from, to]).await?))
}

/// Reads `--numstat -z`, where a rename has no path of its own and is followed by two.
fn changes(numstat: &str) -> Changes {
    let (mut fields, mut changes) = (numstat.split('\0'), Changes::default());
    while let Some([added, removed, path]) =
        fields.next().and_then(|entry| <[&str; 3]>::try_from(entry.splitn(3, '\t').collect::<Vec<_>>()).ok())
    {
        let renamed_from = path.is_empty().then(|| fields.next()).flatten().map(str::to_owned);
        let path = if path.is_empty() { fields.next().unwrap_or_default() } else { path }.to_owned();
        let (lines_added, lines_removed) = (added.parse().ok(), removed.parse().ok());
        changes.lines_added += lines_added.unwrap_or(0);
        changes.lines_removed += lines_removed.unwrap_or(0);
        changes.files.push(FileChange { path, renamed_from, lines_added, lines_removed });
    }
    changes
}
