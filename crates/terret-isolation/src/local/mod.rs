//! Runs commands on this machine.

mod family;
mod guardian;
mod terminal;
mod unix;
#[cfg(target_os = "linux")]
mod vfork;

use std::{
    io::{self, SeekFrom},
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use terret_protocol::RunId;
use tokio::{
    io::{AsyncReadExt, AsyncSeekExt},
    net::{TcpStream, unix::pipe},
    sync::OnceCell,
};

#[cfg(any(feature = "docker", feature = "kubernetes"))]
pub(crate) use self::family::lock;
use self::{family::Family, guardian::Guardian};
use crate::{Child, Command, Duplex, Exit, Isolator, Place, Process, Site, Terminal};

/// Each run's processes carry a variable of their own with this prefix, so nested runs keep their parents' too.
pub const MARKER_PREFIX: &str = "TERRET_MARK_";

/// The local isolator.
pub struct Local {
    scratch: PathBuf,
    guardian: OnceCell<Arc<Guardian>>,
}

impl Local {
    /// `scratch` is removed when this value is dropped or its process dies, if it has run anything.
    pub fn new(scratch: PathBuf) -> Self {
        Self { scratch, guardian: OnceCell::new() }
    }
}

#[async_trait]
impl Isolator for Local {
    async fn enter(&self, site: &Site) -> io::Result<Box<dyn Place>> {
        let family = Arc::new(Family::new(marker(&site.run_id)));
        if site.lasting {
            return Ok(Box::new(LocalPlace { family, guardian: None }));
        }
        let guardian = self.guardian.get_or_try_init(|| async { Guardian::start(&self.scratch).map(Arc::new) }).await?;
        guardian.watch(family.marker());
        Ok(Box::new(LocalPlace { family, guardian: Some(guardian.clone()) }))
    }

    async fn clean_up(&self, site: &Site) -> io::Result<()> {
        Family::orphaned(marker(&site.run_id)).kill_all().await
    }
}

/// The name of the variable that a run's local processes carry.
pub fn marker(run_id: &RunId) -> String {
    let unique: String = run_id.random_part().chars().filter(char::is_ascii_alphanumeric).collect();
    format!("{MARKER_PREFIX}{unique}")
}

struct LocalPlace {
    family: Arc<Family>,
    /// A lasting place has none.
    guardian: Option<Arc<Guardian>>,
}

impl LocalPlace {
    fn forget_roots(&self) {
        for root in self.family.take_roots() {
            self.guardian.iter().for_each(|guardian| guardian.forget(root));
        }
    }
}

#[async_trait]
impl Place for LocalPlace {
    async fn spawn(&self, command: &Command) -> io::Result<Process> {
        let mut marked = command.clone();
        marked.env.insert(self.family.marker().into(), "1".into());
        let ((its_stdin, stdin), (stdout, its_stdout), (stderr, its_stderr)) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let reader = |end: io::PipeReader| pipe::Receiver::from_owned_fd(end.into()).map(Box::pin);
        let (stdin, stdout, stderr) = (pipe::Sender::from_owned_fd(stdin.into())?, reader(stdout)?, reader(stderr)?);
        let child = unix::start_in_new_session(&marked, [its_stdin.into(), its_stdout.into(), its_stderr.into()])?;
        let pid = child.id().ok_or_else(|| io::Error::other("the child has no id"))?;
        self.guardian.iter().for_each(|guardian| guardian.watch(pid));
        self.family.add_root(pid);
        let child = Box::new(LocalChild { child, family: self.family.clone() });
        Ok(Process { stdin: Box::pin(stdin), stdout, stderr, child })
    }

    async fn spawn_terminal(&self, command: &Command, columns: u16, rows: u16) -> io::Result<Terminal> {
        let (screen, keyboard, child) = terminal::spawn(command, columns, rows).map_err(io::Error::other)?;
        Ok(Terminal { screen, keyboard, child: Box::new(child) })
    }

    async fn read_file(&self, path: &Path, offset: u64) -> io::Result<Vec<u8>> {
        let mut file = tokio::fs::File::open(path).await?;
        file.seek(SeekFrom::Start(offset)).await?;
        let mut bytes = Vec::new();
        file.take(terret_protocol::limits::FRAME_BYTES).read_to_end(&mut bytes).await?;
        Ok(bytes)
    }

    async fn connect(&self, port: u16) -> io::Result<Box<dyn Duplex>> {
        Ok(Box::new(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?))
    }

    async fn sweep(&self) -> io::Result<()> {
        let killed = self.family.kill_all().await;
        self.forget_roots();
        killed
    }
}

impl Drop for LocalPlace {
    /// A run's task can be dropped in mid-run, when the host's runtime shuts down.
    fn drop(&mut self) {
        if self.guardian.is_some() && self.family.has_roots() {
            let _ = self.family.kill_once();
        }
        self.forget_roots();
        self.guardian.iter().for_each(|guardian| guardian.forget(self.family.marker()));
    }
}

struct LocalChild {
    child: unix::Started,
    family: Arc<Family>,
}

#[async_trait]
impl Child for LocalChild {
    async fn wait(&mut self) -> io::Result<Exit> {
        self.child.wait().await.map(unix::exit)
    }

    fn note_descendants(&mut self) {
        let _ = self.family.find();
    }

    async fn terminate(&mut self) -> io::Result<()> {
        self.family.find()?;
        // Once the child is reaped it has no id, and its number may be another process's.
        self.child.id().into_iter().for_each(unix::terminate_group);
        Ok(())
    }
}
