//! Closes the runs of processes that died, and removes old runs.

use std::{sync::Arc, time::Duration};

use rusqlite::Connection;
use terret_protocol::{ErrorKind, EventBody, FinishReason, RunError, RunId, RunResult, Timestamp, Usage};

use crate::{
    Harness, Result,
    harness::Shared,
    owner, session,
    store::{Entry, Stored, Summary, batches_of, delete_runs},
    tally::Tally,
};

pub(crate) async fn close_abandoned(shared: &Arc<Shared>) -> Result<()> {
    for dead in shared.store.other_owners(&shared.owner)?.iter().filter(|name| !owner::is_alive(&shared.home, name)) {
        if dead == session::OWNER {
            Box::pin(session::sync_all(shared)).await?;
            continue;
        }
        // Leftovers go first, so that a process that dies here leaves the work for the next.
        let _ = std::fs::remove_dir_all(shared.home.process(dead));
        for run in shared.store.owned_by(dead)? {
            let mut message = "the Terret process that owned the run died".to_owned();
            if let Some(isolator) = shared.isolators.get(&run.isolation)
                && let Err(error) = isolator.clean_up(&run.result.run_id).await
            {
                message += &format!(", and its leftovers could not be removed: {error}");
            }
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

impl Harness {
    /// The finished runs that began at least `age` ago, which are what [`prune`](Self::prune) would remove.
    pub async fn prunable(&self, age: Duration) -> Result<Vec<RunId>> {
        Ok(self.finished_before(age).await?.into_iter().map(|(_, id)| id).collect())
    }

    /// Removes those runs with their events and rehearsal homes, and gives the space back.
    pub async fn prune(&self, age: Duration) -> Result<Vec<RunId>> {
        let Shared { store, home, owner: own, .. } = &*self.shared;
        let (keys, ids): (Vec<i64>, Vec<RunId>) = self.finished_before(age).await?.into_iter().unzip();
        // In short transactions, so that live runs can write between them.
        for chunk in keys.chunks(200).map(<[i64]>::to_vec) {
            store.writer.transact(move |connection| delete_runs(connection, &chunk)).await?;
        }
        for directory in ids.iter().filter(|id| id.is_session()).map(|id| home.session(id)).filter(|dir| dir.exists()) {
            std::fs::remove_dir_all(&directory).map_err(crate::Error::at("remove", &directory))?;
        }
        while store.writer.with_connection(release_some_pages).await? {}
        // A directory is made only after its run is stored, so one that is listed first and then unused is stale.
        let rehearsals = entries(&home.rehearsals());
        let in_use = store.rehearsals_in_use()?;
        let unused = rehearsals.into_iter().filter(|(name, _)| name.starts_with("cli-") && !in_use.contains(name));
        // A process takes its lock a moment after it makes its directory.
        let is_settled = |entry: &std::fs::DirEntry| {
            entry
                .metadata()
                .and_then(|dir| dir.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() > 10))
        };
        let is_dead = |(name, entry): &(String, _)| name != own && is_settled(entry) && !owner::is_alive(home, name);
        for (_, entry) in unused.chain(entries(&home.processes()).into_iter().filter(is_dead)) {
            std::fs::remove_dir_all(entry.path()).map_err(crate::Error::at("remove", &entry.path()))?;
        }
        Ok(ids)
    }

    async fn finished_before(&self, age: Duration) -> Result<Vec<(i64, RunId)>> {
        close_abandoned(&self.shared).await?;
        self.shared.store.finished_before(Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN))
    }
}

/// Returns whether free pages remain.
fn release_some_pages(connection: &mut Connection) -> Result<bool> {
    connection.prepare("PRAGMA incremental_vacuum(2000)")?.query_map([], |_| Ok(()))?.try_for_each(|row| row)?;
    let remain = connection.pragma_query_value(None, "freelist_count", |row| row.get::<_, i64>(0))? > 0;
    if !remain {
        connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?;
    }
    Ok(remain)
}

fn entries(directory: &std::path::Path) -> Vec<(String, std::fs::DirEntry)> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry)).collect()
}
