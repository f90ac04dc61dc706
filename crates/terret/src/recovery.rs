//! Closes the runs of processes that died.

use std::sync::Arc;

use rusqlite::Connection;
use terret_protocol::{ErrorKind, EventBody, FinishReason, RunError, RunResult, Timestamp, Usage};

use crate::{
    Result, Session,
    enclosure::{Enclosure, site_of_stored},
    harness::Shared,
    home::{lock_folder, remove},
    mask::Mask,
    owner, session,
    store::{Entry, Stored, Summary, amend_result, batches_of},
    tally::Tally,
};

/// What cannot be closed now is left for the next look, and holds up no other run.
pub(crate) async fn close_abandoned(shared: &Arc<Shared>) {
    for owner in shared.store.other_owners(&shared.owner).unwrap_or_default() {
        if owner == session::OWNER {
            Box::pin(session::sync_all(shared)).await;
        } else if !owner::is_alive(&shared.home, &owner) {
            for run in shared.store.owned_by(&owner).unwrap_or_default() {
                let _ = close_orphan(shared, run.key, &owner).await;
            }
        }
    }
}

/// For a caller who waits for this run, and must hear why it cannot be closed.
pub(crate) async fn close_if_abandoned(shared: &Arc<Shared>, key: i64) -> Result<()> {
    let run = shared.store.get(key)?;
    match run.owner.as_deref() {
        Some(session::OWNER) => Box::pin(Session::new(shared.clone(), &run).sync()).await.map(drop),
        Some(owner) if owner != shared.owner && !owner::is_alive(&shared.home, owner) => {
            close_orphan(shared, key, owner).await
        }
        _ => Ok(()),
    }
}

async fn close_orphan(shared: &Shared, key: i64, dead: &str) -> Result<()> {
    // Two processes must not take one run's patch at once.
    let _one_at_a_time = lock_folder(&shared.home.0).await?;
    // Leftovers go first, so that a process that dies here leaves the work for the next.
    let _ = remove(&shared.home.process(dead));
    let run = shared.store.get(key)?;
    if run.owner.is_none() {
        return Ok(());
    }
    let mut notes = vec!["the Terret process that owned the run died".to_owned()];
    notes.extend(clean_up(shared, &run).await?);
    notes.extend(keep_patch(shared, &run, &Mask::default()).await?);
    let error = RunError::new(ErrorKind::Interrupted, notes.join(". "));
    shared
        .store
        .writer
        .transact(move |connection| close(connection, key, FinishReason::Interrupted, Some(error)))
        .await
        .map(drop)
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

/// Keeps the work of a run that has no task to do so. Returns what the user should know.
pub(crate) async fn keep_patch(shared: &Shared, run: &Stored, mask: &Mask) -> Result<Option<String>> {
    let Some(worktree) = &run.carry.worktree else { return Ok(None) };
    let (key, changes) = match worktree.capture(shared, &run.result.run_id, run.carry.contained.as_ref(), mask).await {
        Ok(changes) => (run.key, changes),
        Err(error) => return Ok(Some(format!("No patch could be taken: {error}"))),
    };
    shared
        .store
        .writer
        .transact(move |connection| amend_result(connection, key, |result| result.changes = changes))
        .await?;
    Ok(worktree.note_on_work_aside(&shared.home, run.carry.contained.as_ref()))
}
