//! One SQLite database, shared by every Terret process of a user.

mod checkpoints;
mod read;
mod records;
mod survey;
mod writer;

use std::{
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use rusqlite::{Connection, config::DbConfig};
use tokio::sync::watch;

pub use self::read::RunFilter;
pub(crate) use self::{
    read::{Old, Stored, batches_of, decode, last_seq},
    records::{Carry, Entry, NewRun, Rehearsed, Summary, amend_result, delete_runs, delete_some_events, insert_run},
    survey::Mark,
    writer::{Progress, Writer},
};
use crate::{
    Error, Result,
    home::{Home, lock_file, open_private_file},
    lock,
};

const SCHEMA_VERSION: i32 = 1;
const BUSY_TRIES: i32 = 30_000;

pub(crate) struct Store {
    path: PathBuf,
    reader: Mutex<Connection>,
    pub writer: Writer,
    /// Signals each commit of this process and, once it watches, of the others.
    pub changed: watch::Sender<()>,
}

impl Store {
    pub fn open(home: &Home, owner: &str) -> Result<Self> {
        let path = home.store();
        let in_file = |error: Error| match error {
            Error::Store(cause) => Error::Store(format!("{}: {cause}", path.display())),
            other => other,
        };
        let reader = open_current(&path).map_err(in_file)?;
        let changed = watch::Sender::new(());
        Ok(Self {
            path,
            reader: Mutex::new(reader),
            writer: Writer::new(home.clone(), owner, changed.clone()),
            changed,
        })
    }

    fn reader(&self) -> MutexGuard<'_, Connection> {
        lock(&self.reader)
    }
}

fn open_current(path: &Path) -> Result<Connection> {
    // Closing any descriptor of the database would drop this process's locks on it, so only a new file is opened.
    let creating = || lock_file(&path.with_extension("lock"));
    if !path.exists() {
        let _one_at_a_time = creating()?;
        if !path.exists() {
            open_private_file(path).map_err(Error::at("create", path))?;
        }
    }
    let connection = connect(path)?;
    let version = || connection.pragma_query_value(None, "user_version", |row| row.get::<_, i32>(0));
    if version()? == 0 {
        let _one_at_a_time = creating()?;
        if version()? == 0 {
            // A home inside a repository must never end up in a commit or a worktree.
            let _ = std::fs::File::create_new(path.with_file_name(".gitignore"))
                .and_then(|mut file| std::io::Write::write_all(&mut file, b"*\n"));
            let schema = include_str!("schema.sql");
            connection.execute_batch(&format!(
                "PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
                 BEGIN IMMEDIATE; {schema} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;"
            ))?;
        }
    }
    match version()? {
        SCHEMA_VERSION => Ok(connection),
        newer => Err(Error::Store(format!(
            "it has format {newer}, and this Terret reads up to {SCHEMA_VERSION}; upgrade Terret or set another TERRET_HOME"
        ))),
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let mut connection = Connection::open(path)?;
    // SQLite's own back-off sleeps up to 100 ms, which readers of a live run would feel.
    connection.busy_handler(Some(|tries| {
        std::thread::sleep(Duration::from_micros(if tries < 20 { 100 } else { 1000 }));
        tries < BUSY_TRIES
    }))?;
    // A checkpoint at every exit would add two syncs to each command.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection
        .execute_batch("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -256; PRAGMA journal_size_limit = 41943040")?;
    Ok(connection)
}
