//! The one thread of a process that writes. It commits whatever has gathered in one transaction.

use std::{
    io::ErrorKind,
    os::unix::net::UnixDatagram,
    sync::{Arc, Mutex, mpsc},
    thread::JoinHandle,
};

use rusqlite::{Connection, TransactionBehavior};
use terret_protocol::RunResult;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};

use super::{Entry, checkpoints::Checkpoints, connect};
use crate::{
    Error, Result,
    home::{Home, at_socket},
    lock,
    owner::DOORBELL,
};

/// Runs wait when this much is unwritten, which keeps memory flat and leaves the waiting to the CLI's pipe.
const QUEUED_BYTES: u32 = 512 * 1024;
const LARGEST_GROUP: usize = 256;

/// How far a run of this process has come.
#[derive(Default)]
pub(crate) struct Progress {
    pub stored_seq: u64,
    /// Why a write failed. Nothing later is written, since readers must never meet a gap.
    pub failure: Option<String>,
    pub outcome: Option<RunResult>,
}

struct Append {
    key: i64,
    entry: Entry,
    progress: watch::Sender<Progress>,
    _room: Option<OwnedSemaphorePermit>,
}

type Task = Box<dyn FnOnce(Result<&mut Connection>) + Send>;

enum Work {
    Append(Append),
    Task(Task),
}

pub(crate) struct Writer {
    /// Started by the first write, which commands that only read never make.
    thread: Mutex<Option<(mpsc::Sender<Work>, JoinHandle<()>)>>,
    room: Arc<Semaphore>,
    announcer: Announcer,
}

impl Writer {
    pub(super) fn new(home: Home, owner: &str, changed: watch::Sender<()>) -> Self {
        let announcer = Announcer { home, owner: owner.to_owned(), changed };
        Self { thread: Mutex::new(None), room: Arc::new(Semaphore::new(QUEUED_BYTES as usize)), announcer }
    }

    /// Waits until the queue has room for this many bytes.
    pub async fn room(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.room.clone().acquire_many_owned(bytes.clamp(256, QUEUED_BYTES as usize) as u32).await.ok()
    }

    pub fn append(
        &self,
        key: i64,
        entry: Entry,
        progress: &watch::Sender<Progress>,
        room: Option<OwnedSemaphorePermit>,
    ) {
        self.submit(Work::Append(Append { key, entry, progress: progress.clone(), _room: room }));
    }

    /// Runs `change` in a transaction of its own, after all that was submitted before.
    pub async fn transact<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.with_connection(|connection| in_transaction(connection, change)).await
    }

    pub async fn with_connection<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, outcome) = oneshot::channel();
        self.submit(Work::Task(Box::new(move |connection| drop(reply.send(connection.and_then(task))))));
        outcome.await.map_err(|_| Error::Store("its writer has stopped".into()))?
    }

    fn submit(&self, work: Work) {
        let mut thread = lock(&self.thread);
        let (queue, _) = thread.get_or_insert_with(|| {
            let (queue, inbox) = mpsc::channel();
            let announcer = self.announcer.clone();
            (queue, std::thread::spawn(move || serve(&inbox, &announcer)))
        });
        let _ = queue.send(work);
    }
}

impl Drop for Writer {
    /// A program may exit straight after, and what is queued must be stored first.
    fn drop(&mut self) {
        if let Some((queue, thread)) = lock(&self.thread).take() {
            drop(queue);
            let _ = thread.join();
        }
    }
}

fn serve(inbox: &mpsc::Receiver<Work>, announcer: &Announcer) {
    let mut connection = connect(&announcer.home.store()).map_err(|error| error.to_string());
    let mut checkpoints =
        connection.as_mut().ok().and_then(|connection| Checkpoints::of(connection, announcer.home.store()).ok());
    while let Ok(first) = inbox.recv() {
        let mut appends = Vec::new();
        for work in std::iter::once(first).chain(inbox.try_iter().take(LARGEST_GROUP)) {
            match work {
                Work::Append(append) => appends.push(append),
                Work::Task(task) => {
                    commit(&mut connection, std::mem::take(&mut appends));
                    task(connection.as_mut().map_err(|cause| Error::Store(cause.clone())));
                }
            }
        }
        commit(&mut connection, appends);
        if let Ok(connection) = &connection {
            announcer.announce(connection);
            checkpoints.iter_mut().for_each(|checkpoints| checkpoints.after_commit(connection));
        }
    }
    if let (Ok(connection), Some(checkpoints)) = (&connection, checkpoints) {
        checkpoints.finish(connection);
    }
}

fn commit(connection: &mut Result<Connection, String>, mut appends: Vec<Append>) {
    appends.retain(|append| append.progress.borrow().failure.is_none());
    if appends.is_empty() {
        return;
    }
    let write_all =
        |connection: &Connection| appends.iter().try_for_each(|append| append.entry.write(connection, append.key));
    let failure = match connection {
        Ok(connection) => in_transaction(connection, write_all).err().map(|error| error.to_string()),
        Err(cause) => Some(cause.clone()),
    };
    for Append { entry, progress, .. } in appends {
        let last_seq = entry.last_seq;
        drop(entry);
        progress.send_modify(|progress| match &failure {
            None => progress.stored_seq = progress.stored_seq.max(last_seq),
            Some(_) => progress.failure.clone_from(&failure),
        });
    }
}

fn in_transaction<T>(connection: &mut Connection, change: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let value = change(&transaction)?;
    transaction.commit()?;
    Ok(value)
}

/// Wakes readers after a commit, in this process and in others, so that none of them polls.
#[derive(Clone)]
struct Announcer {
    home: Home,
    owner: String,
    changed: watch::Sender<()>,
}

impl Announcer {
    fn announce(&self, connection: &Connection) {
        self.changed.send_replace(());
        let watchers =
            connection.prepare_cached("SELECT owner FROM watchers WHERE owner != ?").and_then(|mut query| {
                query.query_map([&self.owner], |row| row.get(0))?.collect::<rusqlite::Result<Vec<String>>>()
            });
        for watcher in watchers.unwrap_or_default() {
            let rung = at_socket(&self.home.process(&watcher).join(DOORBELL), |address| {
                let socket = UnixDatagram::unbound()?;
                // A full queue means that the watcher has been rung already.
                socket.set_nonblocking(true)?;
                socket.send_to(&[0], address)
            });
            if rung.is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)) {
                let _ = connection.execute("DELETE FROM watchers WHERE owner = ?", [watcher]);
            }
        }
    }
}
