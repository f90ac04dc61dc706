//! A dialect and an isolator written outside Terret, with nothing but its public interface.

use std::{
    io,
    path::Path,
    sync::{Arc, Mutex},
};

use terret::{
    isolation::{Child, Command, Duplex, Exit, Isolator, Place, Process, Site, async_trait},
    vendors::dialect::{Action, Dialect, Output, TurnEnd},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, duplex},
    task::JoinHandle,
};

/// A message is one line. The reply is lines of text, and then a line with a full stop.
pub struct Lines;

impl Dialect for Lines {
    fn is_two_way(&self) -> bool {
        true
    }

    fn send(&mut self, message: &str, out: &mut Output) {
        out.push(Action::Write(format!("{message}\n").into_bytes()));
    }

    fn frame(&mut self, frame: &[u8], out: &mut Output) {
        match frame {
            b"." => out.end_turn(TurnEnd::default()),
            text => out.text(&String::from_utf8_lossy(text)),
        }
    }
}

/// Runs no process: each command is a task that answers in capitals. It logs what it is asked to do.
#[derive(Clone, Default)]
pub struct InMemory {
    pub log: Arc<Mutex<Vec<String>>>,
}

impl InMemory {
    fn record(&self, entry: impl Into<String>) -> io::Result<()> {
        self.log.lock().map(|mut log| log.push(entry.into())).map_err(|_| io::Error::other("the log is poisoned"))
    }
}

#[async_trait]
impl Isolator for InMemory {
    async fn enter(&self, _: &Site) -> io::Result<Box<dyn Place>> {
        self.record("enter")?;
        Ok(Box::new(self.clone()))
    }

    async fn clean_up(&self, _: &Site) -> io::Result<()> {
        self.record("clean up")
    }
}

#[async_trait]
impl Place for InMemory {
    async fn spawn(&self, command: &Command) -> io::Result<Process> {
        self.record(command.argv.join(" "))?;
        let ((stdin, input), (mut output, stdout)) = (duplex(64), duplex(64));
        let task = tokio::spawn(async move {
            let mut lines = BufReader::new(input).lines();
            while let Some(line) = lines.next_line().await? {
                output.write_all(format!("{}\n.\n", line.to_uppercase()).as_bytes()).await?;
            }
            Ok(())
        });
        let stderr = Box::pin(tokio::io::empty());
        Ok(Process { stdin: Box::pin(stdin), stdout: Box::pin(stdout), stderr, child: Box::new(Task(task)) })
    }

    async fn read_file(&self, _: &Path, _: u64) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::NotFound.into())
    }

    async fn connect(&self, _: u16) -> io::Result<Box<dyn Duplex>> {
        Err(io::ErrorKind::ConnectionRefused.into())
    }

    async fn sweep(&self) -> io::Result<()> {
        self.record("sweep")
    }

    async fn leave(&self) -> io::Result<()> {
        self.record("leave")
    }
}

struct Task(JoinHandle<io::Result<()>>);

#[async_trait]
impl Child for Task {
    async fn wait(&mut self) -> io::Result<Exit> {
        (&mut self.0).await?.map(|()| Exit::Code(0))
    }

    async fn terminate(&mut self) -> io::Result<()> {
        self.0.abort();
        Ok(())
    }
}
