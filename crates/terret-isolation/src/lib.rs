//! Where a command runs, and how everything that it started is ended. This crate knows no vendor.

#[cfg(any(feature = "docker", feature = "kubernetes"))]
mod container;
#[cfg(feature = "docker")]
mod docker;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod local;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    pin::Pin,
    time::Duration,
};

pub use async_trait::async_trait;
#[cfg(feature = "docker")]
pub use docker::Docker;
#[cfg(feature = "kubernetes")]
pub use kubernetes::Kubernetes;
pub use local::{Local, MARKER_PREFIX, marker};
use terret_protocol::{Isolation, Refusal, RunId};
use tokio::io::{AsyncRead, AsyncWrite};

/// Images with this prefix are made on the spot. No registry is asked for one, since a stranger could answer.
pub const LOCAL_IMAGE: &str = "localhost/";

/// A kind of place to run in: this machine, a container, a Pod.
#[async_trait]
pub trait Isolator: Send + Sync {
    fn files(&self) -> Files {
        Files::Same
    }

    /// Refuses settings that cannot take effect, before anything starts. It may fill in the defaults that another
    /// process needs to find the place again.
    fn check(&self, _isolation: &mut Isolation) -> Result<(), Refusal> {
        Ok(())
    }

    /// The place in which all of one run's commands run. Entering a site again reaches the same place.
    async fn enter(&self, site: &Site) -> io::Result<Box<dyn Place>>;

    /// Removes what a run left behind when the process that owned it died.
    async fn clean_up(&self, site: &Site) -> io::Result<()>;
}

/// How a place has this machine's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Files {
    /// All of them, at their own paths.
    Same,
    /// Only the site's shares.
    Mounted,
    /// Only copies of the site's shares.
    Copied,
}

/// What a run needs of its place.
#[derive(Clone, Default)]
pub struct Site {
    pub run_id: RunId,
    pub isolation: Isolation,
    /// For an isolation that names none.
    pub default_image: Option<Image>,
    /// Outer ones come first. There are none where the files are [`Files::Same`].
    pub shares: Vec<Share>,
    /// The variables that may hold credentials. A command has one only if its own environment says so.
    pub credentials: BTreeMap<String, String>,
    pub time_limit: Option<Duration>,
    /// The place outlives this process, until its last command ends or [`Isolator::clean_up`].
    pub lasting: bool,
}

#[derive(Clone, Debug)]
pub struct Image {
    pub name: String,
    /// The command that makes it.
    pub build_command: String,
}

/// A file or directory of this machine that a place has.
#[derive(Clone, Debug)]
pub struct Share {
    pub host: PathBuf,
    pub inside: PathBuf,
    pub read_only: bool,
    /// A copy of it leaves out its `.git`, and comes back without the files that git ignores.
    pub is_work_tree: bool,
}

/// Takes a line for the user about something slow.
pub type Progress<'a> = &'a (dyn Fn(String) + Send + Sync);

/// One run's place.
#[async_trait]
pub trait Place: Send + Sync {
    /// Makes the place, once, before its first command. If this fails or is dropped, [`leave`](Self::leave) follows.
    async fn open(&self, _progress: Progress<'_>) -> io::Result<()> {
        Ok(())
    }

    /// Whether commands can still be started.
    async fn is_open(&self) -> io::Result<bool> {
        Ok(true)
    }

    async fn spawn(&self, command: &Command) -> io::Result<Process>;

    async fn spawn_terminal(&self, _command: &Command, _columns: u16, _rows: u16) -> io::Result<Terminal> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "this isolator has no terminals"))
    }

    /// The bytes of a file from `offset` on.
    async fn read_file(&self, path: &Path, offset: u64) -> io::Result<Vec<u8>>;

    /// Connects to a port on the place's own loopback interface.
    async fn connect(&self, port: u16) -> io::Result<Box<dyn Duplex>>;

    /// Leads a port of the place's loopback interface to `port` of this machine's. An `inside` of 0 takes a free one.
    async fn expose(&self, port: u16, _inside: u16) -> io::Result<Exposure> {
        Ok(Exposure { port, keeper: None })
    }

    /// Copies the share that has this host path in again, over what is there.
    async fn send(&self, _share: &Path) -> io::Result<()> {
        Ok(())
    }

    /// Makes the writable shares on this machine what their copies have become.
    async fn bring_back(&self) -> io::Result<()> {
        Ok(())
    }

    /// Kills every process that was started here, wherever it has moved. The place can be used again.
    async fn sweep(&self) -> io::Result<()>;

    /// Removes the place. It follows a sweep.
    async fn leave(&self) -> io::Result<()> {
        Ok(())
    }
}

/// A port inside a place, which leads out until this is dropped.
pub struct Exposure {
    pub port: u16,
    pub keeper: Option<Box<dyn Send + Sync>>,
}

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

#[derive(Clone, Debug, Default)]
pub struct Command {
    pub argv: Vec<String>,
    /// The whole environment: nothing of this process's is inherited. An image adds its own variables.
    pub env: BTreeMap<OsString, OsString>,
    pub cwd: PathBuf,
}

pub type Reader = Pin<Box<dyn AsyncRead + Send>>;
pub type Writer = Pin<Box<dyn AsyncWrite + Send>>;

/// A started command. Dropping `stdin` ends its input.
pub struct Process {
    pub stdin: Writer,
    pub stdout: Reader,
    pub stderr: Reader,
    pub child: Box<dyn Child>,
}

/// A command on a terminal. Dropping `child` ends it.
pub struct Terminal {
    pub screen: Reader,
    pub keyboard: Box<dyn Keyboard>,
    pub child: Box<dyn Child>,
}

#[async_trait]
pub trait Keyboard: Send {
    async fn write(&mut self, keys: &[u8]) -> io::Result<()>;

    async fn resize(&mut self, columns: u16, rows: u16) -> io::Result<()>;
}

#[async_trait]
pub trait Child: Send {
    /// Waits for the exit. The future may be dropped and asked for again. An error says how the place was lost.
    async fn wait(&mut self) -> io::Result<Exit>;

    /// Remembers the descendants, because they lose their parent when the command exits.
    fn note_descendants(&mut self) {}

    /// Asks the command to end, as SIGTERM does.
    async fn terminate(&mut self) -> io::Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// It failed after the system had killed it, or something that it started, for want of memory.
    OutOfMemory,
}

impl Exit {
    /// The exit status, or -1 after a signal.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(_) | Self::OutOfMemory => -1,
        }
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(formatter, "exited with status {code}"),
            Self::Signal(signal) => write!(formatter, "was ended by signal {signal}"),
            Self::OutOfMemory => write!(formatter, "was killed for using too much memory"),
        }
    }
}
