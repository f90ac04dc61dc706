//! Looking without running: what a request would start, and which CLIs are there.

use std::{collections::BTreeSet, path::PathBuf, process::Stdio, time::Duration};

use serde::Serialize;
use terret_protocol::{Refusal, Request};
use terret_vendors::{Capability, Definition, Recipe};
use tokio::io::AsyncReadExt;

use crate::{Harness, Result, admission};

const VERSION_BYTES: u64 = 4096;
const VERSION_DEADLINE: Duration = Duration::from_secs(20);

/// What a request would start. It holds no secret and no variable's value.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct Plan {
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    /// The variables that would be set, beyond those inherited.
    pub env: Vec<String>,
    /// Inherited variables that would be removed.
    pub unset: Vec<String>,
    /// Private files that would be written for the run and removed after it.
    pub files: Vec<PathBuf>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct VendorInfo {
    pub name: String,
    pub title: Option<String>,
    pub dialect: String,
    pub installed: bool,
    /// Where the program is, or the name that was looked for.
    pub program: PathBuf,
    /// What the program says. A template's program is never run to find out.
    pub version: Option<String>,
    /// The version that Terret is tested with.
    pub tested_version: Option<String>,
    pub install: Option<String>,
    pub capabilities: BTreeSet<Capability>,
    /// It has a terminal interface, and so can be a session.
    pub has_terminal: bool,
}

impl Harness {
    /// Checks a request as [`start`](Self::start) does, and starts and stores nothing.
    pub fn dry_run(&self, request: Request) -> Result<Plan> {
        let admission::Admitted { job, mut launch, mask, note, .. } = admission::plan(&self.shared, request)?;
        let missing = admission::locate(&job, &launch).err().filter(|_| !job.view.is_contained());
        launch.notes.extend(missing.map(|refusal| refusal.to_string()).or(note));
        launch
            .notes
            .extend(job.request.worktree.then(|| "The run would work in a private copy of this directory.".into()));
        launch.argv.iter_mut().for_each(|argument| mask.text(argument));
        let names = |set: bool| {
            launch
                .env
                .changes()
                .iter()
                .filter(|(_, value)| value.is_some() == set)
                .map(|(name, _)| name.clone())
                .collect()
        };
        // A container inherits nothing.
        let all = || launch.env.iter().map(|(name, _)| name.display().to_string()).collect();
        let (env, unset) = (if job.view.is_contained() { all() } else { names(true) }, names(false));
        let files = launch.files.into_iter().map(|(path, _)| path).collect();
        Ok(Plan { argv: launch.argv, cwd: job.view.inside(&launch.cwd), env, unset, files, notes: launch.notes })
    }

    /// Builds a vendor's image on the Docker engine, and returns its name. `progress` gets the build's output.
    #[cfg(feature = "docker")]
    pub async fn build_image(
        &self,
        vendor: &str,
        base: Option<&str>,
        tag: Option<&str>,
        progress: terret_isolation::Progress<'_>,
    ) -> Result<String> {
        let (definition, recipe) = (self.catalog().get(vendor)?, self.recipe(vendor)?);
        let tag = tag.or(definition.image.as_deref()).unwrap_or(&recipe.tag);
        let docker = terret_isolation::Docker::new(|name| self.shared.env.get(name));
        let built = docker.build(tag, &recipe.dockerfile(base)?, progress).await;
        built.map(|()| tag.to_owned()).map_err(|error| crate::Error::Io(format!("{tag} could not be built: {error}")))
    }

    /// How a vendor's image is built.
    pub fn recipe(&self, vendor: &str) -> Result<Recipe> {
        let lacking = || {
            Refusal::new("vendor", format!("Terret does not know how to install {vendor}"))
                .hint("set its npm `package`, as NAME@VERSION, or build an image yourself")
        };
        Ok(Recipe::of(&*self.catalog().get(vendor)?).ok_or_else(lacking)?)
    }

    /// Where a vendor's program is, if it is installed.
    pub fn program(&self, definition: &Definition) -> Option<PathBuf> {
        which::which_in(self.shared.env.expand_home(&definition.program_name()), self.shared.env.get("PATH"), ".").ok()
    }

    /// Every vendor, with its version if it is installed.
    pub async fn vendors(&self) -> Result<Vec<VendorInfo>> {
        let with_version = async |mut vendor: VendorInfo| {
            let definition = self.catalog().get(&vendor.name)?;
            if vendor.installed && (definition.adapter.is_some() || definition.package.is_some()) {
                vendor.version = self.version_of(&vendor.program).await;
            }
            Ok(vendor)
        };
        futures_util::future::try_join_all(self.vendors_without_versions()?.into_iter().map(with_version)).await
    }

    /// It starts no program, and so answers at once.
    pub fn vendors_without_versions(&self) -> Result<Vec<VendorInfo>> {
        let describe = |name: &str| {
            let definition = self.catalog().get(name)?;
            let found = self.program(&definition);
            Ok(VendorInfo {
                name: name.to_owned(),
                title: definition.title.clone(),
                dialect: definition.dialect_name().to_owned(),
                installed: found.is_some(),
                program: found.unwrap_or_else(|| definition.program_name().into()),
                version: None,
                tested_version: definition
                    .package
                    .as_ref()
                    .and_then(|package| Some(package.rsplit_once('@')?.1.to_owned())),
                install: definition.install_command(),
                capabilities: definition.abilities(),
                has_terminal: definition.interactive.is_some(),
            })
        };
        self.catalog().names().into_iter().map(describe).collect()
    }

    async fn version_of(&self, program: &std::path::Path) -> Option<String> {
        let env = self.shared.env.iter().filter(|(name, _)| *name != "TERRET_TOKEN");
        let mut command = tokio::process::Command::new(program);
        // Not in the caller's directory, whose settings are not trusted.
        command.arg("--version").env_clear().envs(env).current_dir("/").stdin(Stdio::null()).kill_on_drop(true);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
        let (mut stdout, mut printed) = (child.stdout.take()?.take(VERSION_BYTES), Vec::new());
        tokio::time::timeout(VERSION_DEADLINE, stdout.read_to_end(&mut printed)).await.ok()?.ok()?;
        let text = String::from_utf8_lossy(&printed);
        let words = text.split_whitespace().map(|word| word.trim_start_matches('v').trim_end_matches('.'));
        words
            .into_iter()
            .find(|word| word.starts_with(|first: char| first.is_ascii_digit()) && word.contains('.'))
            .map(str::to_owned)
    }
}
