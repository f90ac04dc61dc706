//! What a container is given of this machine, and what is taken back from it.

mod git_folders;
mod homecoming;
mod loan;
mod operation;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use terret_isolation::{Files, Image, Share, Site};
use terret_protocol::{Access, Isolation, Refusal, Request, RunId};
use terret_vendors::{Definition, Environment, Job, Recipe, View};

use self::loan::Loan;
use crate::{
    Error, Result,
    harness::Shared,
    home::{Home, create_private_dir, open_private_file},
    store::{Carry, Stored},
    worktree::git::{Git, write},
};

const WORKSPACE: &str = "/workspace";
const HOME: &str = "/home/agent";
/// A run's generated files, or a session's pane.
pub(crate) const OWN_FILES: &str = "/terret/run";

/// Lists those that were made for the run.
const MOUNT_POINTS: &str = "mount-points.json";

/// What is stored of a conversation that runs in containers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Contained {
    /// The run that its directory is named after.
    pub first_run: RunId,
}

impl Contained {
    fn directory(&self, home: &Home) -> PathBuf {
        home.containers().join(&self.first_run.0)
    }

    pub fn holds_stranded_work(&self, home: &Home, run: &RunId) -> bool {
        loan::stranded_in(&self.directory(home), run).exists()
    }

    /// The `.git` that its containers have.
    pub fn dot_git(&self, home: &Home) -> PathBuf {
        loan::tree_in(&self.directory(home)).join(".git")
    }
}

pub(crate) struct Enclosure {
    run_id: RunId,
    files: Files,
    /// The conversation's own, out of the agent's reach but for the parts that are shared.
    directory: PathBuf,
    /// What is at [`WORKSPACE`].
    workspace: Share,
    /// The directory that the workspace is, or is a copy of.
    original: PathBuf,
    home: PathBuf,
    own_files: PathBuf,
    mounts: Vec<Share>,
}

fn share(host: impl Into<PathBuf>, inside: impl Into<PathBuf>, read_only: bool) -> Share {
    Share { host: host.into(), inside: inside.into(), read_only, is_work_tree: false }
}

impl Enclosure {
    /// `None` for a run that sees all of this machine.
    pub fn of(shared: &Shared, run_id: &RunId, request: &Request, carry: &Carry) -> Option<Self> {
        let (home, isolation) = (&shared.home, request.isolation.as_ref()?);
        let directory = carry.contained.as_ref()?.directory(home);
        let (root, original) = match &carry.worktree {
            Some(worktree) => (worktree.tree(home), worktree.root.clone()),
            None => (request.workdir.clone(), request.workdir.clone()),
        };
        // The user's own commands may write.
        let read_only = request.access == Some(Access::ReadOnly) && request.setup.is_none() && request.verify.is_none();
        let mounts = if let Isolation::Docker(docker) = isolation { &docker.mounts[..] } else { &[] };
        let home_parent =
            carry.rehearsed.as_ref().map_or(directory.clone(), |rehearsed| home.rehearsal(&rehearsed.first_run));
        Some(Self {
            run_id: run_id.clone(),
            files: shared.isolators.get(isolation.name())?.files(),
            workspace: Share { is_work_tree: true, ..share(root, WORKSPACE, read_only) },
            original,
            home: home_parent.join("home"),
            own_files: if run_id.is_session() { home.pane(run_id) } else { home.private(&shared.owner, run_id) },
            mounts: mounts
                .iter()
                .map(|mount| share(&mount.host_path, &mount.container_path, mount.read_only))
                .collect(),
            directory,
        })
    }

    pub fn of_stored(shared: &Shared, run: &Stored) -> Result<Option<Self>> {
        if run.carry.contained.is_none() {
            return Ok(None);
        }
        Ok(Self::of(shared, &run.result.run_id, &shared.store.request(run.key)?, &run.carry))
    }

    /// Refuses what would break the enclosure. Returns what the user should know.
    pub fn check(&self, shared: &Shared) -> Result<Option<String>, Refusal> {
        let root = &self.workspace.host;
        let is_taken = |mount: &&Share| mount.inside == Path::new(WORKSPACE) || mount.inside.starts_with("/terret");
        if let Some(mount) = self.mounts.iter().find(is_taken) {
            return Err(Refusal::new("isolation.mounts", format!("Terret itself uses {}", mount.inside.display())));
        }
        // It holds every run's events, and the sockets by which they are steered.
        if shared.home.0.starts_with(root) {
            let refusal = Refusal::new("workdir", format!("{} holds Terret's own state", root.display()));
            return Err(refusal.hint("work in a project's own folder, or set `worktree`"));
        }
        if root.join(".git").is_symlink() {
            return Err(
                Refusal::new("workdir", "its .git is a link, which an agent could replace").hint("set `worktree`")
            );
        }
        let is_inside_repository =
            self.original == *root && root.ancestors().position(|dir| dir.join(".git").exists()) > Some(0);
        Ok(is_inside_repository.then(|| {
            "Only the working directory is in the container, so git finds no repository there. With `worktree` it would.".into()
        }))
    }

    fn loan(&self) -> Loan<'_> {
        Loan { directory: &self.directory, workspace: &self.workspace, files: self.files }
    }

    fn shares(&self, more: Vec<Share>) -> Vec<Share> {
        let own_files = share(&self.own_files, OWN_FILES, !self.run_id.is_session());
        let mut shares = vec![self.workspace.clone(), share(&self.home, HOME, false), own_files];
        for extra in more.into_iter().chain(self.mounts.clone()) {
            shares.retain(|share| share.inside != extra.inside);
            shares.push(extra);
        }
        shares.sort_by_key(|share| share.inside.iter().count());
        shares
    }

    pub fn view(&self) -> View {
        // Until a worktree is made, a job is planned on the original.
        let planned = (self.original.clone(), WORKSPACE.into());
        let shares = self.shares(Vec::new()).into_iter().map(|share| (share.host, share.inside));
        View::of_container([planned].into_iter().chain(shares))
    }

    /// Makes what the shares need on this machine, and returns them.
    pub async fn open(&self, shared: &Shared) -> Result<Vec<Share>> {
        [&self.directory, &self.home, &self.own_files].into_iter().try_for_each(|path| create_private_dir(path))?;
        self.make_mount_points()?;
        self.give_identity(shared).await?;
        let mut more = git_folders::protect(shared, &self.directory, &self.workspace).await?;
        more.retain(|_| self.files == Files::Mounted);
        if self.workspace.host.join(".git").exists() {
            more.extend(self.loan().lend(&shared.env).await?);
        }
        Ok(self.shares(more))
    }

    /// The engine would make them as root, and leave them in the user's project.
    fn make_mount_points(&self) -> Result<()> {
        let mut made = Vec::new();
        for (outer, mount) in [(&self.home, HOME), (&self.workspace.host, WORKSPACE)]
            .iter()
            .flat_map(|outer| self.mounts.iter().map(move |mount| (outer, mount)))
        {
            let Ok(point) = mount.inside.strip_prefix(outer.1).map(|within| outer.0.join(within)) else { continue };
            crate::home::check_unlinked(outer.0, &point)?;
            made.extend(point.ancestors().take_while(|path| !path.exists()).map(Path::to_owned));
            create_private_dir(if mount.host.is_dir() { &point } else { point.parent().unwrap_or(&point) })?;
            if !point.exists() {
                open_private_file(&point).map_err(Error::at("create", &point))?;
            }
        }
        write(&self.directory.join(MOUNT_POINTS), serde_json::to_vec(&made)?)
    }

    /// Only those that are still empty.
    fn remove_mount_points(&self) {
        let listed = std::fs::read(self.directory.join(MOUNT_POINTS)).unwrap_or_default();
        let mut made: Vec<PathBuf> = serde_json::from_slice(&listed).unwrap_or_default();
        made.sort();
        for point in made.iter().rev().filter(|point| point.canonicalize().is_ok_and(|real| real == **point)) {
            let is_empty_file = point.metadata().is_ok_and(|file| file.is_file() && file.len() == 0);
            let _ = if is_empty_file { std::fs::remove_file(point) } else { std::fs::remove_dir(point) };
        }
    }

    /// For repositories that the agent makes.
    async fn give_identity(&self, shared: &Shared) -> Result<()> {
        let (file, git) = (self.home.join(".gitconfig"), Git::at(&shared.env, &self.directory));
        if file.symlink_metadata().is_err() && !self.workspace.host.join(".git").exists() {
            for key in ["user.name", "user.email"] {
                let Ok(value) = git.text(&["config", "--global", "--includes", key]).await else { continue };
                git.bytes(&["config", "--file", &file.to_string_lossy(), key, &value]).await?;
            }
        }
        Ok(())
    }

    /// Must come before this machine's git looks at the workspace. Returns what the user should know.
    pub async fn defuse(&self, shared: &Shared) -> Result<Vec<String>> {
        git_folders::defuse(shared, &self.directory, &self.workspace.host).await
    }

    /// For when the container has gone. Returns what the user should know.
    pub async fn close(&self, shared: &Shared) -> Result<Vec<String>> {
        self.remove_mount_points();
        let mut notes = self.defuse(shared).await?;
        git_folders::forget(&self.directory);
        if self.original == self.workspace.host {
            notes.extend(self.loan().take_back(&shared.env, &self.run_id).await?);
        }
        Ok(notes)
    }
}

/// The site of a run that is about to start.
pub(crate) fn site_of_job(job: &Job, shares: Vec<Share>) -> Site {
    let variables = job.env.iter().filter(|_| job.view.is_contained());
    Site {
        run_id: job.run_id.clone(),
        isolation: job.request.isolation.clone().unwrap_or_default(),
        default_image: job.view.is_contained().then(|| default_image(job.vendor(), &job.definition)).flatten(),
        shares,
        credentials: variables.map(|(name, value)| (name.display().to_string(), value.display().to_string())).collect(),
        time_limit: job.request.budget.wall_clock.map(Duration::from_secs),
        lasting: job.run_id.is_session(),
    }
}

/// The site of a run that has started, in this process or another.
pub(crate) fn site_of_stored(shared: &Shared, run: &Stored) -> Result<Site> {
    let (run_id, request) = (run.result.run_id.clone(), shared.store.request(run.key)?);
    let enclosure = Enclosure::of(shared, &run_id, &request, &run.carry);
    Ok(Site {
        shares: enclosure.map(|enclosure| enclosure.shares(vec![enclosure.loan().share()])).unwrap_or_default(),
        isolation: request.isolation.unwrap_or_default(),
        lasting: run_id.is_session(),
        run_id,
        ..Site::default()
    })
}

pub(crate) fn default_image(vendor: &str, definition: &Definition) -> Option<Image> {
    let name = definition.image.clone().or_else(|| Some(Recipe::of(definition)?.tag))?;
    Some(Image { name, build_command: format!("terret image build {vendor}") })
}

/// All the variables that a container starts from: the fixed ones, and those of `names` that this machine has.
pub(crate) fn environment<'a>(host: &Environment, names: impl IntoIterator<Item = &'a String>) -> Environment {
    let fixed = [
        ("HOME", HOME),
        ("USER", "agent"),
        ("LANG", "C.UTF-8"),
        // The home is kept, and some CLIs unpack all of themselves into their cache.
        ("XDG_CACHE_HOME", "/tmp/cache"),
        ("npm_config_cache", "/tmp/cache/npm"),
        // A Pod's volumes belong to root.
        ("GIT_CONFIG_PARAMETERS", "'safe.directory=*'"),
    ];
    let passed = names.into_iter().filter_map(|name| Some((name.as_str(), host.get(name)?)));
    Environment::new(fixed.into_iter().chain(passed))
}
