//! Where a command runs, and how everything that it started is ended. This crate knows no vendor.

mod local;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    pin::Pin,
};

pub use async_trait::async_trait;
pub use local::{Local, MARKER_PREFIX, marker};
use terret_protocol::{Isolation, Refusal, RunId};
use tokio::io::{AsyncRead, AsyncWrite};

/// A kind of place to run in: this machine, a container, a Pod.
#[async_trait]
pub trait Isolator: Send + Sync {
    /// Refuses settings that cannot take effect, before anything starts.
    fn check(&self, _isolation: &Isolation) -> Result<(), Refusal> {
        Ok(())
    }

    /// Makes the place in which all of one run's commands run.
    async fn enter(&self, site: &Site) -> io::Result<Box<dyn Place>>;

    /// Removes what a run left behind when the process that owned it died.
    async fn clean_up(&self, run_id: &RunId) -> io::Result<()>;
}

/// What a run needs of its place.
#[derive(Clone, Debug)]
pub struct Site {
    pub run_id: RunId,
    pub isolation: Isolation,
    pub workdir: PathBuf,
    /// Holds the run's generated files. It is made only if there are any.
    pub private_dir: PathBuf,
    /// The place outlives this process, until [`Isolator::clean_up`]. Entering it again reaches the same place.
    pub lasting: bool,
}

/// One run's place.
#[async_trait]
pub trait Place: Send + Sync {
    async fn spawn(&self, command: &Command) -> io::Result<Process>;

    async fn spawn_terminal(&self, _command: &Command, _columns: u16, _rows: u16) -> io::Result<Terminal> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "this isolator has no terminals"))
    }

    /// The bytes of a file from `offset` on.
    async fn read_file(&self, path: &Path, offset: u64) -> io::Result<Vec<u8>>;

    /// Connects to a port on the place's own loopback interface.
    async fn connect(&self, port: u16) -> io::Result<Box<dyn Duplex>>;

    /// Kills every process that was started here, wherever it has moved. The place can be used again.
    async fn sweep(&self) -> io::Result<()>;

    /// Removes the place. It follows a sweep.
    async fn leave(&self) -> io::Result<()> {
        Ok(())
    }
}

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

#[derive(Clone, Debug, Default)]
pub struct Command {
    pub argv: Vec<String>,
    /// The whole environment: nothing else is inherited.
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
    /// Waits for the exit. The future may be dropped and asked for again.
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
}

impl Exit {
    /// The exit status, or -1 after a signal.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(_) => -1,
        }
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(formatter, "exited with status {code}"),
            Self::Signal(signal) => write!(formatter, "was ended by signal {signal}"),
        }
    }
}
