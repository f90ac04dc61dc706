//! Readers of the store. Each gets every event once and in order, however slow or late it is.

use std::{collections::VecDeque, sync::Arc};

use futures_util::Stream;
use terret_protocol::Event;
use tokio::{io::AsyncReadExt, net::UnixStream, sync::watch};

use crate::{
    Error, Result,
    harness::Shared,
    owner, recovery,
    store::{Progress, decode},
};

/// Consecutive events of one run, as they were serialised when they were stored.
#[derive(Clone, Debug)]
pub struct Batch {
    /// Its place among all the batches of the store.
    pub position: u64,
    pub first_seq: u64,
    pub last_seq: u64,
    /// One JSON object a line, each line with its ending.
    pub ndjson: Vec<u8>,
}

/// One event's place among the events of all runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The [`Batch::position`] of its batch.
    pub batch: u64,
    pub seq: u64,
}

impl Batch {
    /// Each event's JSON, without its line ending.
    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', &self.ndjson)
            .map(move |end| &self.ndjson[std::mem::replace(&mut start, end + 1)..end])
    }

    pub fn events(&self) -> impl Iterator<Item = Result<Event>> {
        self.lines().map(decode)
    }

    /// Decodes only the events of these kinds.
    pub fn events_of<'a>(&'a self, kinds: &'a [&str]) -> impl Iterator<Item = Result<Event>> + 'a {
        let kind = |line: &'a [u8]| line.strip_prefix(br#"{"kind":""#)?.split(|byte| *byte == b'"').next();
        self.lines().filter(move |line| kinds.iter().any(|wanted| kind(line) == Some(wanted.as_bytes()))).map(decode)
    }

    fn skip_through(&mut self, seq: u64) {
        let skipped = seq.saturating_add(1).saturating_sub(self.first_seq);
        let length: usize = self.lines().take(skipped as usize).map(|line| line.len() + 1).sum();
        self.ndjson.drain(..length);
        self.first_seq = self.first_seq.saturating_add(skipped);
    }
}

/// A cursor over one run's events, which ends with the run, or over all runs' events, which does not end.
pub struct Events {
    shared: Arc<Shared>,
    scope: Scope,
    follow: bool,
    batches: VecDeque<Batch>,
    decoded: VecDeque<Event>,
    changed: watch::Receiver<()>,
}

enum Scope {
    /// A run of this process wakes only its own readers.
    Own {
        key: i64,
        after: u64,
        progress: watch::Receiver<Progress>,
    },
    /// The connection to the owner ends if the owner dies.
    Other {
        key: i64,
        after: u64,
        lifeline: Option<UnixStream>,
    },
    All {
        after: Position,
    },
}

impl Events {
    pub(crate) fn of_run(
        shared: Arc<Shared>,
        key: i64,
        progress: Option<watch::Receiver<Progress>>,
        after: u64,
    ) -> Self {
        let scope = progress.map_or(Scope::Other { key, after, lifeline: None }, |progress| Scope::Own {
            key,
            after,
            progress,
        });
        Self::new(shared, scope)
    }

    pub(crate) fn of_all(shared: Arc<Shared>, after: Position) -> Self {
        Self::new(shared, Scope::All { after })
    }

    fn new(shared: Arc<Shared>, scope: Scope) -> Self {
        let changed = shared.store.changed.subscribe();
        Self { shared, scope, follow: true, batches: VecDeque::new(), decoded: VecDeque::new(), changed }
    }

    /// Ends at the last stored event, and does not wait for more.
    pub fn so_far(self) -> Self {
        Self { follow: false, ..self }
    }

    /// The next event. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Event>> {
        while self.decoded.is_empty() {
            let Some(batch) = self.next_batch().await? else { break };
            self.decoded = batch.events().collect::<Result<_>>()?;
        }
        Ok(self.decoded.pop_front())
    }

    /// The next events, not decoded. This is the fast way to pass them on. Use it or [`next`](Self::next), not both.
    pub async fn next_batch(&mut self) -> Result<Option<Batch>> {
        // A long replay never waits, and must still let other tasks run.
        tokio::task::consume_budget().await;
        while self.batches.is_empty() {
            self.changed.mark_unchanged();
            // Asked before reading, so that nothing can be stored between the last read and the end.
            let is_over = self.is_over()?;
            self.fetch()?;
            if self.batches.is_empty() {
                if is_over || !self.follow {
                    return self.end();
                }
                self.wait().await?;
            }
        }
        Ok(self.batches.pop_front())
    }

    /// [`next`](Self::next), as a `Stream`.
    pub fn into_stream(self) -> impl Stream<Item = Result<Event>> + Send {
        futures_util::stream::try_unfold(self, |mut events| async move {
            Ok(events.next().await?.map(|event| (event, events)))
        })
    }

    fn is_over(&mut self) -> Result<bool> {
        Ok(match &mut self.scope {
            Scope::Own { progress, .. } => progress.borrow_and_update().outcome.is_some(),
            Scope::Other { key, .. } => self.shared.store.get(*key)?.owner.is_none(),
            Scope::All { .. } => false,
        })
    }

    fn fetch(&mut self) -> Result<()> {
        let store = &self.shared.store;
        match &mut self.scope {
            Scope::Own { after, progress, .. } if progress.borrow().stored_seq <= *after => {}
            Scope::Own { key, after, .. } | Scope::Other { key, after, .. } => {
                self.batches = store.batches(*key, *after)?.into();
                if self.batches.front().is_none_or(|batch| batch.first_seq > after.saturating_add(1)) {
                    // It fails if the run was pruned under a slow reader.
                    store.get(*key)?;
                }
                self.batches.front_mut().into_iter().for_each(|batch| batch.skip_through(*after));
                *after = self.batches.back().map_or(*after, |batch| batch.last_seq);
            }
            Scope::All { after } => loop {
                let is_whole = after.seq == u64::MAX;
                self.batches = store.batches_from(after.batch.saturating_add(is_whole.into()))?.into();
                let Some(last) = self.batches.back().map(|batch| batch.position) else { break };
                self.batches
                    .front_mut()
                    .filter(|batch| batch.position == after.batch)
                    .into_iter()
                    .for_each(|batch| batch.skip_through(after.seq));
                self.batches.retain(|batch| !batch.ndjson.is_empty());
                *after = Position { batch: last, seq: u64::MAX };
                if !self.batches.is_empty() {
                    break;
                }
            },
        }
        Ok(())
    }

    fn end(&self) -> Result<Option<Batch>> {
        match &self.scope {
            Scope::Own { progress, .. } => {
                progress.borrow().failure.clone().map_or(Ok(None), |cause| Err(Error::Io(cause)))
            }
            _ => Ok(None),
        }
    }

    async fn wait(&mut self) -> Result<()> {
        if let Scope::Own { progress, .. } = &mut self.scope {
            return progress.changed().await.map_err(|_| Error::Conflict("the run's task has gone".into()));
        }
        // Other processes ring only from now on, so the first wait ends at once and the store is read again.
        if owner::watch_store(&self.shared).await? {
            return Ok(());
        }
        let Scope::Other { key, lifeline, .. } = &mut self.scope else {
            let _ = self.changed.changed().await;
            return Ok(());
        };
        if lifeline.is_none() {
            let Some(owner) = self.shared.store.get(*key)?.owner else { return Ok(()) };
            if owner == crate::session::OWNER {
                let _ = tokio::time::timeout(crate::session::LOOK_EVERY, self.changed.changed()).await;
                return recovery::close_if_abandoned(&self.shared, *key).await;
            }
            *lifeline = owner::connect(&self.shared.home, &owner).ok();
        }
        if let Some(connection) = lifeline {
            tokio::select! {
                _ = self.changed.changed() => return Ok(()),
                _ = connection.read_u8() => *lifeline = None,
            }
        }
        // A dying process closes its socket a moment before its lock.
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        recovery::close_if_abandoned(&self.shared, *key).await
    }
}
