//! Brings the store up to date with a session. Any process may do it, one at a time.

use std::{
    fs::{self, File},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use terret_protocol::{ErrorKind, EventBody, FinishReason, RunError, Timestamp};
use terret_vendors::{
    Transcript,
    dialect::{Action, Output},
};

use super::{STOPPED, Session, recording};
use crate::{
    Error, Result, blocking,
    enclosure::Enclosure,
    harness::Shared,
    home::{lock_folder, try_lock_folder},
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

/// One that fails is left for the next look.
pub(crate) async fn sync_all(shared: &Arc<Shared>) {
    for stored in shared.store.owned_by(OWNER).unwrap_or_default() {
        let _ = Session::new(shared.clone(), &stored).sync().await;
    }
}

impl Session {
    pub(super) async fn lock(&self) -> Result<File> {
        lock_folder(&self.file("")).await
    }

    /// Catches up, unless another process is doing so.
    pub(crate) async fn sync(&self) -> Result<Stored> {
        let stored = self.shared.store.get(self.key)?;
        match stored.owner.as_ref().map(|_| try_lock_folder(&self.file(""))).transpose()?.flatten() {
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
            if self.is_alive().await { self.read_on().await? } else { self.close(None).await? }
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
                is_stale |=
                    std::mem::replace(&mut rehearsed.position, model.server.ledger().position) != rehearsed.position;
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
        let mut notes = recovery::clean_up(&self.shared, &self.shared.store.get(self.key)?).await?;
        self.read_on().await?;
        notes.extend(recovery::keep_patch(&self.shared, &self.shared.store.get(self.key)?, &self.mask()).await?);
        crate::lock(&self.shared.scripted_models).remove(&self.id);
        let mut stored = self.shared.store.get(self.key)?;
        if !self.pane_file("prompted").exists() && !stored.result.title.is_empty() {
            notes.push("The CLI never showed its input box, so the first prompt was not typed.".into());
        }
        let ending =
            if self.file(STOPPED).exists() { STOPPED.into() } else { recording::from_pane(&self.file(""), "ending") };
        stored.result.exit_code = ending.trim().parse().ok();
        let error = failure.or(match ending.trim() {
            "0" | STOPPED => None,
            "timeout" => Some(RunError::new(ErrorKind::Timeout, "the time limit passed")),
            "memory" => Some(RunError::new(ErrorKind::OutOfMemory, "the CLI was killed for using too much memory")),
            "" => Some(RunError::new(ErrorKind::Crashed, "the session's tmux was killed")),
            status => Some(RunError::new(ErrorKind::Crashed, format!("the CLI exited with status {status}"))),
        });
        let unharmed = if ending == STOPPED { FinishReason::Cancelled } else { FinishReason::Completed };
        let reason = error.as_ref().map_or(unharmed, |error| error.kind.finish_reason());

        let (directory, started_at, mask) = (self.file(""), stored.result.started_at, self.mask());
        let kept =
            blocking(move || recording::keep(&directory, started_at, &mask).map_err(Error::at("write in", &directory)))
                .await;
        notes.extend(kept.err().map(|error| format!("The recording could not be kept: {error}")));
        self.append(stored, notes.into_iter().map(EventBody::note).collect()).await?;
        let key = self.key;
        let directory = self.file("");
        // In the writer's own task, so that the unmasked files go even if this caller gives up.
        let close = move |connection: &rusqlite::Connection| {
            recovery::close(connection, key, reason, error).map(|_| recording::remove_the_rest(&directory))
        };
        self.shared.store.writer.transact(close).await
    }

    pub(super) fn mask(&self) -> Mask {
        let secrets: Vec<String> =
            fs::read(self.file(SECRETS)).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        Mask::new(secrets.iter().map(String::as_str))
    }

    fn workdir_inside(&self, stored: &Stored) -> PathBuf {
        let enclosure = Enclosure::of_stored(&self.shared, stored).ok().flatten();
        enclosure.map(|enclosure| enclosure.view()).unwrap_or_default().inside(&stored.result.workdir)
    }

    /// Takes over a rehearsed session's scripted model, if no process is serving it.
    pub(super) async fn serve_script(&self, stored: &Stored) {
        let port =
            stored.carry.terminal.as_ref().and_then(|terminal| terminal.script_port).filter(|_| stored.owner.is_some());
        let (Some(port), Some(progress)) = (port, stored.carry.rehearsed.clone()) else { return };
        if !crate::lock(&self.shared.scripted_models).contains_key(&self.id)
            && let Ok(rehearsal) = Rehearsal::load(&self.shared.home, None, progress)
            && let Ok(place) = self.place().await
            && let Ok(server) = rehearsal.serve(self.workdir_inside(stored), port, &*place, self.is_contained).await
        {
            crate::lock(&self.shared.scripted_models).insert(self.id.clone(), server);
        }
    }
}
