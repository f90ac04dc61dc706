//! Brings the store up to date with a session. Any process may do it, one at a time.

use std::{
    fs::{self, File, TryLockError},
    path::Path,
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use terret_protocol::{ErrorKind, EventBody, FinishReason, RunError, Timestamp};
use terret_vendors::{
    Transcript,
    dialect::{Action, Output},
};

use super::{Session, blocking, recording};
use crate::{
    Error, Result,
    harness::Shared,
    home::open_private_file,
    mask::Mask,
    recovery,
    rehearsal::Rehearsal,
    store::{Entry, Stored, Summary, last_seq},
    tally::{Tally, learn},
};

/// What stands in the store for the owner of an open session.
pub(crate) const OWNER: &str = "tmux";
pub(crate) const LOOK_EVERY: Duration = Duration::from_millis(250);
/// The values to mask, for whichever process reads on. The file goes when the session is closed.
pub(super) const SECRETS: &str = "secrets";

/// What is stored of an open session between looks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Terminal {
    pub transcript: Option<Transcript>,
    /// Where a rehearsed CLI expects its model.
    pub script_port: Option<u16>,
}

pub(crate) async fn sync_all(shared: &Arc<Shared>) -> Result<()> {
    for stored in shared.store.owned_by(OWNER)? {
        Session::new(shared.clone(), &stored).sync().await?;
    }
    Ok(())
}

fn try_lock(directory: &Path) -> Result<Option<File>> {
    crate::home::create_private_dir(directory)?;
    let file = open_private_file(&directory.join("lock")).map_err(Error::at("lock", directory))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(Error::at("lock", directory)(error)),
    }
}

pub(crate) async fn lock(directory: &Path) -> Result<File> {
    loop {
        if let Some(file) = try_lock(directory)? {
            return Ok(file);
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

impl Session {
    pub(super) async fn lock(&self) -> Result<File> {
        lock(&self.file("")).await
    }

    /// Catches up, unless another process is doing so.
    pub(super) async fn sync(&self) -> Result<Stored> {
        let stored = self.shared.store.get(self.key)?;
        match stored.owner.as_ref().map(|_| try_lock(&self.file(""))).transpose()?.flatten() {
            Some(one_at_a_time) => {
                // A task, because closing a session must not be given up half way.
                let session = self.clone();
                let task = tokio::spawn(async move { session.catch_up().await.inspect(|_| drop(one_at_a_time)) });
                task.await.map_err(|error| Error::Io(error.to_string()))?
            }
            None => Ok(stored),
        }
    }

    /// For a session whose tmux has stopped answering.
    pub(super) async fn await_end(&self) -> Result<()> {
        let _one_at_a_time = self.lock().await?;
        self.catch_up().await?.owner.map_or(Ok(()), |_| Err(Error::Io("the session's tmux does not answer".into())))
    }

    /// The caller holds the lock.
    pub(super) async fn catch_up(&self) -> Result<Stored> {
        if self.shared.store.get(self.key)?.owner.is_some() {
            if self.is_alive() { self.read_on().await? } else { self.close(None).await? }
        }
        self.shared.store.get(self.key)
    }

    async fn read_on(&self) -> Result<()> {
        loop {
            let mut stored = self.shared.store.get(self.key)?;
            let (mut out, mut is_stale) = (Output::new(stored.result.vendor.clone()), false);
            if let Some(transcript) = stored.carry.terminal.as_mut().and_then(|terminal| terminal.transcript.as_mut()) {
                is_stale = transcript.read(&mut out);
            }
            if let (Some(model), Some(rehearsed)) =
                (crate::lock(&self.shared.scripted_models).get(&self.id), &mut stored.carry.rehearsed)
            {
                is_stale |= std::mem::replace(&mut rehearsed.position, model.ledger().position) != rehearsed.position;
            }
            if !is_stale {
                return Ok(());
            }
            let mut events = Vec::new();
            for action in out.take() {
                match action {
                    Action::Event(event) => events.push(event),
                    Action::Learn(fact) => drop(learn(&mut stored.result, fact)),
                    _ => {}
                }
            }
            self.append(stored, events).await?;
        }
    }

    /// The events and the place in the session file are stored together, so none is read twice or missed.
    pub(super) async fn append(&self, Stored { result, mut carry, .. }: Stored, events: Vec<EventBody>) -> Result<()> {
        let (key, mask) = (self.key, self.mask());
        let append = move |connection: &rusqlite::Connection| {
            let (mut tally, mut entry, now) = (Tally::new(result), Entry::default(), Timestamp::now());
            tally.seq = last_seq(connection, key)?;
            for mut event in events {
                mask.event(&mut event);
                if let EventBody::Usage(usage) = event {
                    carry.usage += usage;
                }
                entry.push(&tally, &event, now);
                tally.apply(event, now);
            }
            entry.summary = Some(Summary::new(&mut tally.result, &carry)?);
            entry.write(connection, key)
        };
        self.shared.store.writer.transact(append).await
    }

    /// Ends what is left of it, keeps its recording and last screen, and removes the rest.
    pub(super) async fn close(&self, failure: Option<RunError>) -> Result<()> {
        let mut notes = Vec::new();
        if let Some(isolator) = self.shared.isolators.get(&self.shared.store.get(self.key)?.isolation) {
            notes.extend(
                isolator.clean_up(&self.id).await.err().map(|error| format!("Not everything could be ended: {error}")),
            );
        }
        self.read_on().await?;
        notes.extend(recovery::keep_patch(&self.shared, &self.shared.store.get(self.key)?).await?);
        crate::lock(&self.shared.scripted_models).remove(&self.id);
        let mut stored = self.shared.store.get(self.key)?;
        if !self.file("prompted").exists() && !stored.result.title.is_empty() {
            notes.push("The CLI never showed its input box, so the first prompt was not typed.".into());
        }
        let ending = fs::read_to_string(self.file("ending")).unwrap_or_default();
        stored.result.exit_code = ending.trim().parse().ok();
        let error = failure.or(match ending.trim() {
            "0" | "stopped" => None,
            "timeout" => Some(RunError::new(ErrorKind::Timeout, "the time limit passed")),
            "" => Some(RunError::new(ErrorKind::Crashed, "the session's tmux was killed")),
            status => Some(RunError::new(ErrorKind::Crashed, format!("the CLI exited with status {status}"))),
        });
        let unharmed = if ending == "stopped" { FinishReason::Cancelled } else { FinishReason::Completed };
        let reason = error.as_ref().map_or(unharmed, |error| error.kind.finish_reason());

        let (directory, started_at, mask) = (self.file(""), stored.result.started_at, self.mask());
        let kept = blocking(move || recording::keep(&directory, started_at, &mask)).await;
        notes.extend(kept.err().map(|error| format!("The recording could not be kept: {error}")));
        self.append(stored, notes.into_iter().map(EventBody::note).collect()).await?;
        let key = self.key;
        let directory = self.file("");
        // In the writer's own task, so that the unmasked files go even if this caller gives up.
        let close = move |connection: &rusqlite::Connection| {
            recovery::close(connection, key, reason, error)?;
            recording::remove_the_rest(&directory).map_err(Error::at("clear", &directory))
        };
        self.shared.store.writer.transact(close).await
    }

    pub(super) fn mask(&self) -> Mask {
        let secrets: Vec<String> =
            fs::read(self.file(SECRETS)).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        Mask::new(secrets.iter().map(String::as_str))
    }

    /// Takes over a rehearsed session's scripted model, if no process is serving it.
    pub(super) async fn serve_script(&self, stored: &Stored) {
        let port =
            stored.carry.terminal.as_ref().and_then(|terminal| terminal.script_port).filter(|_| stored.owner.is_some());
        let (Some(port), Some(progress)) = (port, stored.carry.rehearsed.clone()) else { return };
        if !crate::lock(&self.shared.scripted_models).contains_key(&self.id)
            && let Ok(rehearsal) = Rehearsal::load(&self.shared.home, None, progress)
            && let Ok(server) = rehearsal.serve(&stored.result.workdir, port).await
        {
            crate::lock(&self.shared.scripted_models).insert(self.id.clone(), server);
        }
    }
}
