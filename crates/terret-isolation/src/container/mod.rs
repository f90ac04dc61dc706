//! What a Docker container and a Pod have in common: an engine runs commands in them, and shell scripts do the rest.

mod command;
mod relay;

use std::{
    io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use terret_protocol::{Refusal, Resources, RunId, is_image_name, limits};
use tokio::{io::AsyncReadExt, sync::Mutex};

pub(crate) use self::command::{Chunk, Exec, PIPE_BYTES, shell};
use crate::{Command, Duplex, Exit, Exposure, LOCAL_IMAGE, Place, Process, Progress, Site, Terminal};

/// The first process of a run's container.
pub(crate) const KEEPER: &str = include_str!("keeper.sh");
pub(crate) const RUN_LABEL: &str = "terret.run";
/// For an engine to answer, and for one of Terret's own short commands.
pub(crate) const DEADLINE: Duration = Duration::from_secs(60);
/// The status of a command that got SIGKILL.
const KILLED: i32 = 137;
const LEAST_MEMORY_MIB: u32 = (limits::LEAST_MEMORY_BYTES >> 20) as u32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    /// Among the agent's processes.
    Agent,
    /// On the same network, where neither the agent nor a sweep can signal it.
    Apart,
}

#[async_trait]
pub(crate) trait Engine: Send + Sync + 'static {
    async fn open(&self, progress: Progress<'_>) -> io::Result<()>;

    async fn is_open(&self) -> io::Result<bool>;

    async fn exec(&self, side: Side, command: &Command) -> io::Result<Exec>;

    /// Why a command's end was not seen, or no further one can start.
    async fn fate(&self, symptom: io::Error) -> io::Result<Exit>;

    async fn remove(&self) -> io::Result<()>;

    async fn terminal(self: Arc<Self>, _command: &Command, _columns: u16, _rows: u16) -> io::Result<Terminal> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn send(&self, _share: &Path) -> io::Result<()> {
        Ok(())
    }

    async fn bring_back(&self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) struct Container(Arc<State>);

struct State {
    engine: Arc<dyn Engine>,
    lasting: bool,
    /// Something of a command may be running.
    needs_sweep: AtomicBool,
    /// Terret has signalled the command, so its end needs no explaining.
    is_stopping: AtomicBool,
    memory_kills: AtomicU64,
}

impl Container {
    pub fn new(engine: impl Engine, site: &Site) -> Self {
        Self(Arc::new(State {
            engine: Arc::new(engine),
            lasting: site.lasting,
            needs_sweep: false.into(),
            is_stopping: false.into(),
            memory_kills: 0.into(),
        }))
    }
}

impl State {
    async fn signal_all(&self, signal: &str) -> io::Result<()> {
        self.is_stopping.store(true, Relaxed);
        match output(&*self.engine, Side::Agent, &shell(&format!("kill -{signal} -1; exit 0"), &[])).await {
            // The command's own sweep has come first.
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            Err(error) if self.engine.is_open().await.unwrap_or(true) => Err(error),
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Place for Container {
    async fn open(&self, progress: Progress<'_>) -> io::Result<()> {
        self.0.engine.open(progress).await
    }

    async fn is_open(&self) -> io::Result<bool> {
        self.0.engine.is_open().await
    }

    async fn spawn(&self, command: &Command) -> io::Result<Process> {
        command::spawn(self.0.clone(), command).await
    }

    async fn spawn_terminal(&self, command: &Command, columns: u16, rows: u16) -> io::Result<Terminal> {
        self.0.engine.clone().terminal(command, columns, rows).await
    }

    async fn read_file(&self, path: &Path, offset: u64) -> io::Result<Vec<u8>> {
        let command = shell(r#"exec tail -c "+$1" "$2""#, &[&(offset + 1).to_string(), &path.to_string_lossy()]);
        // The end of the run's command takes this one with it, if the two meet.
        match output(&*self.0.engine, Side::Agent, &command).await {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                output(&*self.0.engine, Side::Agent, &command).await
            }
            read => read,
        }
    }

    async fn connect(&self, port: u16) -> io::Result<Box<dyn Duplex>> {
        relay::connect(&*self.0.engine, port).await
    }

    async fn expose(&self, port: u16, inside: u16) -> io::Result<Exposure> {
        relay::expose(&*self.0.engine, port, inside).await
    }

    async fn send(&self, share: &Path) -> io::Result<()> {
        self.0.engine.send(share).await
    }

    async fn bring_back(&self) -> io::Result<()> {
        self.0.engine.bring_back().await
    }

    async fn sweep(&self) -> io::Result<()> {
        if self.0.needs_sweep.swap(false, Relaxed) { self.0.signal_all("KILL").await } else { Ok(()) }
    }

    async fn leave(&self) -> io::Result<()> {
        self.0.engine.remove().await
    }
}

/// Runs a short command of Terret's own, and returns what it printed.
pub(crate) async fn output(engine: &dyn Engine, side: Side, command: &Command) -> io::Result<Vec<u8>> {
    let run = async {
        let (stdin, stdout, ending) = engine.exec(side, command).await?.into_pipes();
        drop(stdin);
        let mut bytes = Vec::new();
        // It owns the pipe, so that what follows the limit is dropped and the command can end.
        let read = async { { stdout }.take(limits::FRAME_BYTES + 1).read_to_end(&mut bytes).await };
        let (read, ended) = tokio::join!(read, ending);
        if bytes.len() as u64 > limits::FRAME_BYTES {
            return Err(io::Error::other(format!("a command printed more than {} bytes", limits::FRAME_BYTES)));
        }
        read.and(ended).map(|()| bytes)
    };
    in_time(run).await
}

pub(crate) async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer came in {} s", DEADLINE.as_secs()));
    tokio::time::timeout(DEADLINE, work).await.map_err(late)?
}

/// Keeps a removal from overtaking a creation whose caller has given up.
#[derive(Default)]
pub(crate) struct Creation(Arc<Mutex<()>>);

impl Creation {
    pub async fn run<T: Send + 'static>(&self, create: impl Future<Output = T> + Send + 'static) -> io::Result<T> {
        let under_way = self.0.clone().lock_owned().await;
        Ok(tokio::spawn(async move { (create.await, drop(under_way)).0 }).await?)
    }

    pub async fn settled(&self) {
        drop(self.0.lock().await);
    }
}

/// Of a run's container, Pod and Secret.
pub(crate) fn name(run_id: &RunId) -> String {
    format!("terret-{}", run_id.random_part())
}

pub(crate) fn image<'a>(named: &'a Option<String>, site: &'a Site) -> io::Result<&'a str> {
    let image = named.as_deref().or(site.default_image.as_ref().map(|image| image.name.as_str()));
    image.ok_or_else(|| io::Error::other("no image is named"))
}

/// What to do about a local image that is not there.
pub(crate) fn how_to_build(image: &str, site: &Site) -> String {
    match site.default_image.as_ref().filter(|default| default.name == image) {
        Some(default) => format!("build it with `{}`", default.build_command),
        None => format!("an image under {LOCAL_IMAGE} is never pulled, so build it first"),
    }
}

pub(crate) fn check(image: &Option<String>, resources: &Resources) -> Result<(), Refusal> {
    let Resources { cpus, memory_mib, processes } = resources;
    let faults = [
        ("image", image.as_ref().is_some_and(|image| !is_image_name(image)), "it is not the name of an image".into()),
        (
            "resources.cpus",
            cpus.is_some_and(|cpus| !(0.01..=limits::MOST_CPUS as f64).contains(&cpus)),
            format!("it must be 0.01 to {}", limits::MOST_CPUS),
        ),
        (
            "resources.memory_mib",
            memory_mib.is_some_and(|mib| mib < LEAST_MEMORY_MIB),
            format!("it must be at least {LEAST_MEMORY_MIB}"),
        ),
        (
            "resources.processes",
            processes.is_some_and(|count| u64::from(count) < limits::LEAST_PROCESSES),
            format!("it must be at least {}", limits::LEAST_PROCESSES),
        ),
    ];
    let fault = faults.into_iter().find(|(_, is_wrong, _)| *is_wrong);
    fault.map_or(Ok(()), |(field, _, message): (_, _, String)| Err(Refusal::new(format!("isolation.{field}"), message)))
}

/// An error with its causes, since an HTTP client's outermost one says only that something failed.
pub(crate) fn explain(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string);
    causes.reduce(|all, cause| if all.contains(&cause) { all } else { format!("{all}: {cause}") }).unwrap_or_default()
}
