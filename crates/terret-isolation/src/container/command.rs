//! One command in a container: its pipes, and what its ending means.

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, Shared},
    stream::BoxStream,
};
use tokio::io::{AsyncWrite, AsyncWriteExt, DuplexStream, duplex};

use super::{KILLED, Side, State, output};
use crate::{Child, Command, Exit, Process, Writer};

pub(crate) const PIPE_BYTES: usize = 64 * 1024;

/// An engine reports an exit only once the output has ended, so nothing may be left to hold that open. Containerd
/// also waits until all input is read. The shell's own remarks about a killed child stay out of the command's stderr.
const THEN_SWEEP: &str = r#"trap : TERM; exec 3>&2 2>/dev/null; (exec "$@" 2>&3 3>&-); set -- $?; kill -KILL -1
exec 3<&0 >/dev/null; cat <&3 & exit "$1""#;
const PLAINLY: &str = r#"exec "$@""#;
/// Both versions of control groups count the kills in a line of this form.
const MEMORY_KILLS: &str =
    "cat /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control 2>/dev/null; exit 0";

/// A command that an engine has started.
pub(crate) struct Exec {
    /// Dropping it ends the input.
    pub stdin: Writer,
    /// It ends with the status, or with an error.
    pub output: BoxStream<'static, io::Result<Chunk>>,
}

pub(crate) enum Chunk {
    Stdout(Bytes),
    Stderr(Bytes),
    Status(i32),
}

impl Exec {
    /// For a command of Terret's own. The future moves the output, and fails with what the command said.
    pub fn into_pipes(self) -> (Writer, DuplexStream, impl Future<Output = io::Result<()>> + Send) {
        let (mut writer, stdout) = duplex(PIPE_BYTES);
        let ending = async move {
            let mut stderr = io::Cursor::new(vec![0; 4096].into_boxed_slice());
            let status = pump(self.output, &mut writer, &mut stderr).await?;
            let said = String::from_utf8_lossy(&stderr.get_ref()[..stderr.position() as usize]);
            let kind = if status == KILLED { io::ErrorKind::Interrupted } else { io::ErrorKind::Other };
            match said.trim() {
                _ if status == 0 => Ok(()),
                "" => Err(io::Error::new(kind, format!("a command exited with status {status}"))),
                said => Err(io::Error::new(kind, said)),
            }
        };
        (self.stdin, stdout, ending)
    }
}

pub(crate) fn shell(script: &str, arguments: &[&str]) -> Command {
    let argv = ["/bin/sh", "-c", script, "sh"].iter().chain(arguments).map(|&word| word.to_owned()).collect();
    Command { argv, cwd: "/".into(), ..Command::default() }
}

/// Output that nobody reads any more is dropped, so that the status still arrives.
async fn pump(
    mut output: BoxStream<'static, io::Result<Chunk>>,
    stdout: &mut (impl AsyncWrite + Unpin),
    stderr: &mut (impl AsyncWrite + Unpin),
) -> io::Result<i32> {
    loop {
        let _ = match output.next().await.ok_or_else(|| io::Error::other("the connection was closed"))?? {
            Chunk::Stdout(bytes) => stdout.write_all(&bytes).await,
            Chunk::Stderr(bytes) => stderr.write_all(&bytes).await,
            Chunk::Status(status) => return Ok(status),
        };
    }
}

pub(super) async fn spawn(state: Arc<State>, command: &Command) -> io::Result<Process> {
    let script = if state.lasting { PLAINLY } else { THEN_SWEEP };
    let mut wrapped = Command { env: command.env.clone(), cwd: command.cwd.clone(), ..shell(script, &[]) };
    wrapped.argv.extend_from_slice(&command.argv);
    state.is_stopping.store(false, Relaxed);
    state.needs_sweep.store(true, Relaxed);
    let Exec { stdin, output } = match state.engine.exec(Side::Agent, &wrapped).await {
        Ok(exec) => exec,
        Err(error) => return Err(state.engine.fate(error).await.map_or_else(|lost| lost, out_of_memory)),
    };
    let ((mut stdout_end, stdout), (mut stderr_end, stderr)) = (duplex(PIPE_BYTES), duplex(PIPE_BYTES));
    let own = state.clone();
    // The pipes stay open until the ending is explained, or the run would stop waiting for that.
    let task = tokio::spawn(async move { own.explain(pump(output, &mut stdout_end, &mut stderr_end).await).await });
    let exit = task.map(|ended| ended.map_err(io::Error::from).flatten().map_err(|error| error.to_string()));
    let child = Box::new(ContainedChild { state, exit: exit.boxed().shared() });
    Ok(Process { stdin, stdout: Box::pin(stdout), stderr: Box::pin(stderr), child })
}

fn out_of_memory(exit: Exit) -> io::Error {
    io::Error::new(io::ErrorKind::OutOfMemory, format!("the container {exit}"))
}

impl State {
    async fn explain(&self, status: io::Result<i32>) -> io::Result<Exit> {
        let status = match status {
            Ok(status) => status,
            Err(error) => return self.engine.fate(error).await,
        };
        let exit = if status == KILLED { Exit::Signal(9) } else { Exit::Code(status) };
        // With this status it may be the wrapper that was killed, before its sweep.
        self.needs_sweep.fetch_and(status == KILLED || self.lasting, Relaxed);
        if status == 0 || self.lasting || self.is_stopping.load(Relaxed) {
            return Ok(exit);
        }
        let counters = match output(&*self.engine, Side::Agent, &shell(MEMORY_KILLS, &[])).await {
            Ok(counters) => counters,
            Err(error) => return self.engine.fate(error).await,
        };
        let kills = String::from_utf8_lossy(&counters)
            .lines()
            .find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
            .unwrap_or(0);
        Ok(if self.memory_kills.swap(kills, Relaxed) < kills { Exit::OutOfMemory } else { exit })
    }
}

struct ContainedChild {
    state: Arc<State>,
    exit: Shared<BoxFuture<'static, Result<Exit, String>>>,
}

#[async_trait]
impl Child for ContainedChild {
    async fn wait(&mut self) -> io::Result<Exit> {
        self.exit.clone().await.map_err(io::Error::other)
    }

    async fn terminate(&mut self) -> io::Result<()> {
        self.state.signal_all("TERM").await
    }
}
