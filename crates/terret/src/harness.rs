//! The library's front door.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    num::NonZeroU32,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use terret_isolation::{Isolator, Local};
use terret_protocol::{Refusal, Request, RunId, RunResult, limits};
use terret_vendors::{Catalog, Dialect, DialectFactory, Environment, Job};
use tokio::sync::{OnceCell, Semaphore};

use crate::{
    Config, Error, Events, Position, Price, Result, Run, RunFilter, RunHandle, admission,
    control::Link,
    home::{Home, create_private_dir},
    lock,
    owner::{self, Background, Presence},
    recovery, run,
    store::{Store, Stored},
};

/// Starts runs and reads the store. Clones share everything. Its methods need a Tokio runtime.
#[derive(Clone)]
pub struct Harness {
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    // First, so that its last writes land while this process still holds its lock.
    pub store: Store,
    pub home: Home,
    /// This process's name in the store.
    pub owner: String,
    pub env: Environment,
    pub config_file: Option<PathBuf>,
    pub catalog: Catalog,
    pub prices: BTreeMap<String, Price>,
    pub isolators: BTreeMap<String, Arc<dyn Isolator>>,
    pub slots: Arc<Semaphore>,
    /// Room for runs that work or wait.
    pub places: Arc<Semaphore>,
    pub live: Mutex<HashMap<RunId, Link>>,
    /// The scripted models that this process serves to rehearsed sessions.
    pub scripted_models: Mutex<HashMap<RunId, crate::rehearsal::ScriptedModel>>,
    pub doorbell: OnceCell<Background>,
    pub presence: Mutex<Option<Presence>>,
}

impl Shared {
    pub fn link(&self, id: &RunId) -> Option<Link> {
        lock(&self.live).get(id).cloned()
    }
}

/// What started a run, beyond its request.
#[derive(Default)]
pub(crate) struct Origin {
    /// A key under which a repeated request starts nothing.
    pub once: Option<String>,
    pub lineage: Option<crate::mcp::Lineage>,
    /// Its id, and the number of its tasks.
    pub batch: Option<(String, u32)>,
}

pub(crate) fn digest(bytes: impl AsRef<[u8]>) -> u128 {
    uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_OID, bytes.as_ref()).as_u128()
}

/// Stored keys are digests of this, so it must not depend on the order of any fields.
pub(crate) fn canonical(request: &Request) -> Result<String> {
    let mut value = serde_json::to_value(request)?;
    value.sort_all_objects();
    Ok(value.to_string())
}

/// Settings for a [`Harness`]. Each has the same default as the `terret` command.
#[derive(Default)]
pub struct Builder {
    home: Option<PathBuf>,
    config: Option<Config>,
    config_file: Option<PathBuf>,
    env: Option<Environment>,
    at_once: Option<NonZeroU32>,
    dialects: BTreeMap<String, DialectFactory>,
    isolators: BTreeMap<String, Arc<dyn Isolator>>,
}

impl Builder {
    /// Where state is kept. The default is `TERRET_HOME`, or `terret` in the platform's data directory.
    pub fn home(self, path: impl Into<PathBuf>) -> Self {
        Self { home: Some(path.into()), ..self }
    }

    /// A configuration to use in place of any file.
    pub fn config(self, config: Config) -> Self {
        Self { config: Some(config), ..self }
    }

    /// The default is `TERRET_CONFIG`, or `terret/config.toml` in the platform's config directory if that exists.
    pub fn config_file(self, path: impl Into<PathBuf>) -> Self {
        Self { config_file: Some(path.into()), ..self }
    }

    /// The variables that CLIs inherit, in place of this process's own.
    pub fn environment(self, variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>) -> Self {
        Self { env: Some(Environment::new(variables)), ..self }
    }

    /// Overrides the configuration's `max_concurrent_runs`.
    pub fn max_concurrent_runs(self, runs: NonZeroU32) -> Self {
        Self { at_once: Some(runs), ..self }
    }

    /// Adds a dialect that definitions can name.
    pub fn dialect(
        mut self,
        name: &str,
        factory: impl Fn(&Job) -> Result<Box<dyn Dialect>, Refusal> + Send + Sync + 'static,
    ) -> Self {
        self.dialects.insert(name.to_owned(), Arc::new(factory));
        self
    }

    /// Adds an isolator that requests can name with [`Isolation::Custom`](terret_protocol::Isolation::Custom).
    pub fn isolator(mut self, name: &str, isolator: impl Isolator + 'static) -> Self {
        self.isolators.insert(name.to_owned(), Arc::new(isolator));
        self
    }

    /// Reads and checks the configuration, and opens the store.
    pub fn open(mut self) -> Result<Harness> {
        let env = self.env.unwrap_or_else(|| Environment::new(std::env::vars_os()));
        let named = |variable: &str| env.get(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
        let standard = || dirs::config_dir().map(|dir| dir.join("terret/config.toml")).filter(|path| path.exists());
        let file =
            self.config_file.or_else(|| named("TERRET_CONFIG")).or_else(standard).filter(|_| self.config.is_none());
        let config = file.as_deref().map(Config::load).transpose()?.or(self.config).unwrap_or_default();
        let catalog = config.check_prices().and_then(|()| Catalog::new(&config.vendors, self.dialects));
        let catalog =
            catalog.map_err(|refusal| file.iter().fold(refusal, |refusal, file| refusal.within(file.display())))?;

        let home = self.home.or_else(|| named("TERRET_HOME")).or_else(|| Some(dirs::data_dir()?.join("terret")));
        let home =
            home.ok_or_else(|| Refusal::new("TERRET_HOME", "it must be set where there is no home directory"))?;
        create_private_dir(&home)?;
        let home = Home(home.canonicalize().map_err(Error::at("open", &home))?);
        let owner = uuid::Uuid::new_v4().simple().to_string()[16..].to_owned();
        self.isolators.entry("local".into()).or_insert_with(|| Arc::new(Local::new(home.process(&owner))));
        #[cfg(feature = "docker")]
        self.isolators
            .entry("docker".into())
            .or_insert_with(|| Arc::new(terret_isolation::Docker::new(|name| env.get(name))));
        #[cfg(feature = "kubernetes")]
        self.isolators
            .entry("kubernetes".into())
            .or_insert_with(|| Arc::new(terret_isolation::Kubernetes::new(|name| env.get(name))));
        let at_once =
            self.at_once.or(config.max_concurrent_runs).map_or(limits::CONCURRENT_RUNS, |runs| runs.get().into())
                as usize;
        let shared = Shared {
            store: Store::open(&home, &owner)?,
            home,
            owner,
            env,
            config_file: file,
            catalog,
            prices: config.prices,
            isolators: self.isolators,
            slots: Arc::new(Semaphore::new(at_once)),
            places: Arc::new(Semaphore::new(at_once + limits::QUEUED_RUNS as usize)),
            live: Mutex::default(),
            scripted_models: Mutex::default(),
            doorbell: OnceCell::new(),
            presence: Mutex::default(),
        };
        Ok(Harness { shared: Arc::new(shared) })
    }
}

impl Harness {
    /// A harness with the user's own configuration and store.
    pub fn open() -> Result<Self> {
        Self::builder().open()
    }

    pub fn builder() -> Builder {
        Builder::default()
    }

    pub fn home(&self) -> &Path {
        &self.shared.home.0
    }

    /// The file that the configuration came from.
    pub fn config_file(&self) -> Option<&Path> {
        self.shared.config_file.as_deref()
    }

    /// The vendors, built in and configured.
    pub fn catalog(&self) -> &Catalog {
        &self.shared.catalog
    }

    /// Checks and stores the request, and starts it as soon as there is a free slot.
    pub async fn start(&self, request: Request) -> Result<RunHandle> {
        self.start_under(Origin::default(), request).await
    }

    /// Starts a detached run, unless a stored run has this key already, and then returns that one.
    pub async fn start_once(&self, key: &str, request: Request) -> Result<Run> {
        let digest = |text: &str| format!("{:032x}", digest(text));
        let once = digest(key) + &digest(&canonical(&request)?);
        let earlier = || match self.shared.store.started_under(&digest(key))? {
            Some((_, stored)) if stored != once => Err(Error::Conflict("that key was used for another request".into())),
            found => Ok(found.map(|(run, _)| self.reach(run))),
        };
        if let Some(run) = earlier()? {
            return Ok(run);
        }
        // A task, because a caller who has given up will ask again and must find the run alive.
        let (harness, once) = (self.clone(), once.clone());
        let starting = tokio::spawn(async move {
            harness.start_under(Origin { once: Some(once), ..Origin::default() }, request).await.map(RunHandle::detach)
        });
        // The store's unique index lets only one of two simultaneous calls through.
        starting.await.map_err(|error| Error::Io(error.to_string()))?.or_else(|error| earlier()?.ok_or(error))
    }

    pub(crate) async fn start_under(&self, origin: Origin, request: Request) -> Result<RunHandle> {
        if request.mode == terret_protocol::Mode::Interactive {
            return Err(Refusal::new("mode", "a run is headless")
                .hint("start a session for a terminal interface")
                .into());
        }
        let place = self.shared.places.clone().try_acquire_owned().map_err(|error| match error {
            tokio::sync::TryAcquireError::Closed => Error::Busy("Terret is shutting down".into()),
            _ => Error::Busy(format!("{} runs are already waiting, which is the limit", limits::QUEUED_RUNS)),
        })?;
        self.look_around().await;
        let mut admitted = admission::admit(&self.shared, request)?;
        if let Some(lineage) = &origin.lineage {
            admitted.mask = crate::mask::Mask::new([admitted.mask.secrets(), lineage.mask.secrets()].concat());
        }
        owner::be_present(&self.shared)?;
        // A task, so that a caller who gives up in between leaves no stored run without one.
        let starting = tokio::spawn(run::start(self.shared.clone(), admitted, origin, place));
        starting.await.map_err(|error| Error::Io(error.to_string()))?
    }

    /// Starts a run and waits for its result.
    pub async fn run(&self, request: Request) -> Result<RunResult> {
        self.start(request).await?.result().await
    }

    /// A run of any process, by its id or any unique start of the id's random part.
    pub async fn find(&self, name: &str) -> Result<Run> {
        self.look_around().await;
        Ok(self.reach(self.shared.store.find(name)?))
    }

    pub(crate) fn reach(&self, stored: Stored) -> Run {
        let id = stored.result.run_id;
        Run::new(self.shared.clone(), stored.key, self.shared.link(&id), id)
    }

    /// Results without their tool calls and final text, newest first.
    pub async fn runs(&self, filter: &RunFilter) -> Result<Vec<RunResult>> {
        self.look_around().await;
        Ok(self.shared.store.list(filter).await?.into_iter().map(|stored| stored.result).collect())
    }

    /// The events of all runs, those of other processes too, from now on.
    pub fn events(&self) -> Result<Events> {
        Ok(self.events_after(self.position()?))
    }

    /// The place after the last event that is stored.
    pub fn position(&self) -> Result<Position> {
        Ok(Position { batch: self.shared.store.last_position()?, seq: u64::MAX })
    }

    /// The events of all runs that come after this one.
    pub fn events_after(&self, position: Position) -> Events {
        Events::of_all(self.shared.clone(), position)
    }

    /// Refuses further runs, cancels those of this harness, and waits until they are stored.
    pub async fn shut_down(&self) {
        self.shared.places.close();
        let links: Vec<Link> = lock(&self.shared.live).values().cloned().collect();
        links.iter().for_each(Link::cancel);
        for link in links {
            let _ = link.finished().await;
        }
    }

    /// Closes the runs of processes that have died. Every look-up does so too.
    pub async fn look_around(&self) {
        recovery::close_abandoned(&self.shared).await;
    }
}
