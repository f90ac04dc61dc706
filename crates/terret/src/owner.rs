//! A process's presence: a lock that shows it to be alive, a socket for controls, and a doorbell for new events.

use std::{
    fs::{File, TryLockError},
    io,
    sync::{Arc, Weak},
    time::Duration,
};

use terret_protocol::limits;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixDatagram, UnixListener, UnixStream},
    task::JoinHandle,
};

use crate::{
    Error, Result,
    control::{Rejection, Remote, Reply},
    harness::Shared,
    home::{Home, Scratch, at_socket, create_private_dir, lock_file},
    lock,
};

const LOCK: &str = "lock";
const SOCKET: &str = "control";
pub(crate) const DOORBELL: &str = "bell";
/// An owner that takes longer has been suspended.
const REPLY_DEADLINE: Duration = Duration::from_secs(40);

/// A lock and not a process id, because the system frees it however the process ends, and never reuses it.
pub(crate) struct Presence {
    _listener: Background,
    _directory: Scratch,
    _lock: File,
}

/// A task that ends when this is dropped.
pub(crate) struct Background(pub JoinHandle<()>);

impl Drop for Background {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Makes this process able to own runs.
pub(crate) fn be_present(shared: &Arc<Shared>) -> Result<()> {
    let mut presence = lock(&shared.presence);
    if presence.is_none() {
        let directory = shared.home.process(&shared.owner);
        create_private_dir(&directory)?;
        let lock = lock_file(&directory.join(LOCK))?;
        let listener = at_socket(&directory.join(SOCKET), |address| UnixListener::bind(address));
        let listener = listener.map_err(Error::at("listen in", &directory))?;
        let listener = Background(tokio::spawn(listen(listener, Arc::downgrade(shared))));
        *presence = Some(Presence { _listener: listener, _directory: Scratch(directory), _lock: lock });
    }
    Ok(())
}

pub(crate) fn is_alive(home: &Home, owner: &str) -> bool {
    match File::open(home.process(owner).join(LOCK)) {
        Ok(file) => matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock | TryLockError::Error(_))),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

/// Has other processes wake this one after their commits. Returns whether they may not have done so until now.
pub(crate) async fn watch_store(shared: &Arc<Shared>) -> Result<bool> {
    if shared.doorbell.initialized() {
        return Ok(false);
    }
    let install = || async {
        be_present(shared)?;
        let path = shared.home.process(&shared.owner).join(DOORBELL);
        let _ = std::fs::remove_file(&path);
        let doorbell =
            at_socket(&path, |address| UnixDatagram::bind(address)).map_err(Error::at("listen at", &path))?;
        let (owner, changed) = (shared.owner.clone(), shared.store.changed.clone());
        let register = move |connection: &rusqlite::Connection| {
            Ok(connection.execute("REPLACE INTO watchers VALUES (?)", [owner])?)
        };
        shared.store.writer.transact(register).await?;
        Ok::<_, Error>(Background(tokio::spawn(async move {
            while doorbell.recv(&mut [0]).await.is_ok() {
                changed.send_replace(());
            }
        })))
    };
    shared.doorbell.get_or_try_init(install).await.map(|_| true)
}

pub(crate) fn connect(home: &Home, owner: &str) -> io::Result<UnixStream> {
    let stream =
        at_socket(&home.process(owner).join(SOCKET), |address| std::os::unix::net::UnixStream::connect(address))?;
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream)
}

/// Hands a control to the process that owns its run.
pub(crate) async fn request(home: &Home, owner: &str, remote: &Remote) -> io::Result<Reply> {
    let exchange = async {
        let mut stream = connect(home, owner)?;
        write_line(&mut stream, remote).await?;
        read_line(&mut stream).await
    };
    tokio::time::timeout(REPLY_DEADLINE, exchange).await?
}

async fn listen(listener: UnixListener, shared: Weak<Shared>) {
    let mut connections = tokio::task::JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(connections.spawn(serve(stream, shared.clone()))),
            // Descriptors have run out, and some will be freed.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

/// A follower sends nothing, and keeps its connection only to see it end.
async fn serve(mut stream: UnixStream, shared: Weak<Shared>) -> io::Result<()> {
    let Remote { run_id, control } = read_line(&mut stream).await?;
    let link = shared.upgrade().and_then(|shared| shared.link(&run_id));
    let reply = match link {
        Some(link) => link.request(control).await,
        None => Err(Rejection::Finished),
    };
    write_line(&mut stream, &reply).await
}

async fn write_line(stream: &mut UnixStream, message: &impl serde::Serialize) -> io::Result<()> {
    stream.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await
}

async fn read_line<T: serde::de::DeserializeOwned>(stream: &mut UnixStream) -> io::Result<T> {
    let mut line = Vec::new();
    // JSON can take six bytes for one of a prompt.
    BufReader::new(stream.take(6 * limits::PROMPT_BYTES + 1024)).read_until(b'\n', &mut line).await?;
    Ok(serde_json::from_slice(&line)?)
}
