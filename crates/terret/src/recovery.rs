//! Closes the runs of processes that died.

use std::sync::Arc;

use rusqlite::Connection;
use terret_protocol::{ErrorKind, EventBody, FinishReason, RunError, RunResult, Timestamp, Usage};

use crate::{
    Result,
    enclosure::{Enclosure, site_of_stored},
    harness::Shared,
    owner, session,
    store::{Entry, Stored, Summary, amend_result, batches_of},
    tally::Tally,
};

pub(crate) async fn close_abandoned(shared: &Arc<Shared>) -> Result<()> {
    for dead in shared.store.other_owners(&shared.owner)?.iter().filter(|name| !owner::is_alive(&shared.home, name)) {
        if dead == session::OWNER {
            Box::pin(session::sync_all(shared)).await?;
            continue;
        }
        // Two processes must not take one run's patch at once.
        let _one_at_a_time = crate::home::lock_folder(&shared.home.0).await?;
        // Leftovers go first, so that a process that dies here leaves the work for the next.
        let _ = std::fs::remove_dir_all(shared.home.process(dead));
        for run in shared.store.owned_by(dead)? {
            let mut message = "the Terret process that owned the run died".to_owned();
            clean_up(shared, &run).await?.into_iter().for_each(|note| message += &format!(". {note}"));
            message.extend(keep_patch(shared, &run).await?.map(|failure| format!(". {failure}")));
            let error = RunError::new(ErrorKind::Interrupted, message);
            shared
                .store
                .writer
                .transact(move |connection| close(connection, run.key, FinishReason::Interrupted, Some(error)))
                .await?;
        }
    }
    Ok(())
}

/// Removes the place of a run that has no task to do so. Returns what the user should know.
pub(crate) async fn clean_up(shared: &Shared, run: &Stored) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    if let Some(isolator) = shared.isolators.get(&run.isolation) {
        let removed = isolator.clean_up(&site_of_stored(shared, run)?).await;
        notes.extend(removed.err().map(|error| format!("Not everything could be ended: {error}")));
    }
    if let Some(enclosure) = Enclosure::of_stored(shared, run)? {
        notes.extend(
            enclosure
                .close(shared)
                .await
                .unwrap_or_else(|error| vec![format!("Not all of the work was kept: {error}")]),
        );
    }
    Ok(notes)
}

/// Ends a run from what is stored of it, unless someone else has. Returns the number of its last event.
pub(crate) fn close(connection: &Connection, key: i64, reason: FinishReason, error: Option<RunError>) -> Result<u64> {
    let Stored { owner: Some(_), result, carry, .. } = Stored::by_key(connection, key)? else { return Ok(0) };
    let (usage, denied_tools, pending_approvals) = (Usage::default(), Vec::new(), Vec::new());
    let mut tally = Tally::new(RunResult { usage, denied_tools, pending_approvals, ..result });
    loop {
        let batches = batches_of(connection, key, tally.seq)?;
        if batches.is_empty() {
            break;
        }
        for event in batches.iter().flat_map(|batch| batch.events()) {
            let event = event?;
            // A model call's usage comes at one end of its reply, which no event marks.
            tally.reply_is_over |= matches!(event.body, EventBody::Usage(_));
            tally.apply(event.body, event.at);
        }
    }
    let (mut entry, now) = (Entry::default(), Timestamp::now());
    let closing: Vec<EventBody> = tally.closing_events(reason, error);
    for event in closing {
        entry.push(&tally, &event, now);
        tally.apply(event, now);
    }
    entry.summary = Some(Summary::new(&mut tally.result, &carry)?);
    entry.write(connection, key)?;
    Ok(tally.seq)
}

/// Keeps the work of a run that has no task to do so. Returns what went wrong.
pub(crate) async fn keep_patch(shared: &Shared, run: &Stored) -> Result<Option<String>> {
    let Some(worktree) = &run.carry.worktree else { return Ok(None) };
    let (key, changes) = match worktree.capture(shared, &run.result.run_id, run.carry.contained.as_ref()).await {
        Ok(changes) => (run.key, changes),
        Err(error) => return Ok(Some(format!("No patch could be taken: {error}"))),
    };
    shared
        .store
        .writer
        .transact(move |connection| amend_result(connection, key, |result| result.changes = changes))
        .await?;
    Ok(None)
}
