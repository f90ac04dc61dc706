//! A run's events on their way to the store: masked, numbered and serialised once.

use std::sync::Arc;

use terret_protocol::{ErrorKind, EventBody, FinishReason, RunError, RunResult, Timestamp, limits};
use tokio::sync::{OwnedSemaphorePermit, watch};

use crate::{
    harness::Shared,
    lock,
    mask::{Mask, Stream},
    recovery,
    store::{Carry, Entry, Progress, Summary},
    tally::Tally,
};

pub(super) struct Journal {
    shared: Arc<Shared>,
    key: i64,
    progress: watch::Sender<Progress>,
    pub mask: Mask,
    pub tally: Tally,
    pub carry: Carry,
    entry: Entry,
    /// Of the events that have gone to the store.
    bytes: u64,
    summary_is_stale: bool,
    reply: Stream,
    reasoning: Stream,
}

impl Journal {
    pub fn new(shared: Arc<Shared>, key: i64, result: RunResult, carry: Carry, mask: Mask) -> Self {
        Self {
            shared,
            key,
            progress: watch::Sender::default(),
            mask,
            tally: Tally::new(result),
            carry,
            entry: Entry::default(),
            bytes: 0,
            summary_is_stale: false,
            reply: Stream::default(),
            reasoning: Stream::default(),
        }
    }

    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    pub fn failure(&self) -> Option<RunError> {
        self.progress.borrow().failure.clone().map(|cause| RunError::new(ErrorKind::Store, cause))
    }

    /// A CLI that prints without end would fill the memory and the disk.
    pub fn overflow(&self) -> Option<RunError> {
        let reply = self.result().final_text.len() as u64;
        let measures = [("one reply", reply, limits::REPLY_BYTES), ("the run's events", self.bytes, limits::RUN_BYTES)];
        let (what, _, limit) = measures.into_iter().find(|(_, size, limit)| size > limit)?;
        Some(RunError::new(
            ErrorKind::BadOutput,
            format!("the CLI printed more than the {} MiB that {what} may have", limit >> 20),
        ))
    }

    pub fn result(&self) -> &RunResult {
        &self.tally.result
    }

    /// For changes that no event carries.
    pub fn edit(&mut self) -> &mut RunResult {
        self.summary_is_stale = true;
        &mut self.tally.result
    }

    pub fn note(&mut self, message: impl Into<String>) {
        self.record(EventBody::note(message));
    }

    pub fn record(&mut self, mut event: EventBody) {
        let piece = match &mut event {
            EventBody::AssistantTextDelta { text } => Some((&mut self.reply, text)),
            EventBody::ReasoningDelta { text } => Some((&mut self.reasoning, text)),
            EventBody::Note { .. }
            | EventBody::MessageQueued { .. }
            | EventBody::RawVendorEvent { .. }
            | EventBody::Usage(_) => None,
            _ => {
                self.end_text();
                None
            }
        };
        if let Some((stream, text)) = piece {
            *text = stream.push(&self.mask, std::mem::take(text));
            if text.is_empty() {
                return;
            }
        }
        self.append(event);
    }

    /// Passes on any text that was held back because it began like a secret.
    pub fn end_text(&mut self) {
        let (reasoning, reply) = (self.reasoning.finish(), self.reply.finish());
        if !reasoning.is_empty() {
            self.append(EventBody::ReasoningDelta { text: reasoning });
        }
        if !reply.is_empty() {
            self.append(EventBody::AssistantTextDelta { text: reply });
        }
    }

    fn append(&mut self, mut event: EventBody) {
        let (start, now) = (self.entry.events.len(), Timestamp::now());
        self.entry.push(&self.tally, &event, now);
        // One pass over the bytes finds nothing in nearly every event, and is far cheaper than a walk.
        if self.mask.finds_in_json(&self.entry.events[start..]) {
            self.entry.events.truncate(start);
            self.mask.event(&mut event);
            self.entry.push(&self.tally, &event, now);
        }
        if let EventBody::Usage(usage) = event {
            self.carry.usage += usage;
        }
        self.summary_is_stale |= self.tally.apply(event, now);
    }

    /// Hands what has gathered to the store, as one row. It waits only if the store is far behind.
    pub async fn flush(&mut self) {
        if !self.entry.events.is_empty() || self.summary_is_stale {
            let room = self.shared.store.writer.room(self.entry.events.len()).await;
            self.submit(room);
        }
    }

    fn submit(&mut self, room: Option<OwnedSemaphorePermit>) {
        let mut entry = std::mem::take(&mut self.entry);
        self.bytes += entry.events.len() as u64;
        if std::mem::take(&mut self.summary_is_stale) {
            entry.summary = Summary::new(&mut self.tally.result, &self.carry).ok();
        }
        self.shared.store.writer.append(self.key, entry, &self.progress, room);
    }

    fn close(&mut self, reason: FinishReason, error: Option<RunError>) {
        self.end_text();
        self.tally.closing_events(reason, error).into_iter().for_each(|event| self.append(event));
        self.submit(None);
    }

    /// Stores the last event. The outcome is published when the journal is dropped.
    pub async fn finish(mut self, reason: FinishReason, error: Option<RunError>) {
        self.close(reason, error);
        let (mut progress, last_seq) = (self.progress(), self.tally.seq);
        let _ = progress.wait_for(|progress| progress.stored_seq >= last_seq || progress.failure.is_some()).await;
        let Some(error) = self.failure() else { return };
        let result = &mut self.tally.result;
        (result.finish_reason, result.error) = (Some(FinishReason::StreamError), Some(error.clone()));
        // A small write may still fit. If not, the next process to look closes the run.
        let key = self.key;
        if let Ok(last_seq) = self
            .shared
            .store
            .writer
            .transact(move |connection| recovery::close(connection, key, FinishReason::StreamError, Some(error)))
            .await
        {
            self.progress.send_modify(|progress| (progress.stored_seq, progress.failure) = (last_seq, None));
        }
    }
}

impl Drop for Journal {
    /// The run's task is dropped unfinished when the host's runtime shuts down.
    fn drop(&mut self) {
        if self.result().finish_reason.is_none() {
            self.close(FinishReason::Cancelled, None);
        }
        let outcome = std::mem::take(&mut self.tally.result);
        lock(&self.shared.live).remove(&outcome.run_id);
        self.progress.send_modify(|progress| progress.outcome = Some(outcome));
    }
}
