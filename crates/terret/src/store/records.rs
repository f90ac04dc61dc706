//! What is written to the store, and the statements that write it.

use std::io::Write;

use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use terret_protocol::{EventBody, Mode, Refusal, RunId, RunResult, Timestamp, Usage, wire_name};

use crate::{Result, tally::Tally};

const DELETED_AT_ONCE: i64 = 1 << 20;

/// What the next run of a conversation needs to know.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Carry {
    /// All that the conversation has used.
    pub usage: Usage,
    pub rehearsed: Option<Rehearsed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worktree: Option<crate::worktree::Worktree>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contained: Option<crate::enclosure::Contained>,
    /// Variables that stay secrets, because the conversation may hold their values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secret_names: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terminal: Option<crate::session::Terminal>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rehearsed {
    /// The run that the rehearsal's directory is named after.
    pub first_run: RunId,
    /// Model calls of the script that have been answered.
    pub position: u64,
}

/// The columns of a run that change as it goes.
pub(crate) struct Summary {
    state: String,
    session: Option<String>,
    result: String,
    carry: String,
    finished: bool,
}

impl Summary {
    pub fn new(result: &mut RunResult, carry: &Carry) -> Result<Self> {
        let text = std::mem::take(&mut result.final_text);
        let json = serde_json::to_string(result);
        result.final_text = text;
        Ok(Self {
            state: result.finish_reason.map_or_else(|| wire_name(result.status), wire_name),
            session: result.vendor_session_id.clone(),
            result: json?,
            carry: serde_json::to_string(carry)?,
            finished: result.finish_reason.is_some(),
        })
    }
}

pub(crate) struct NewRun {
    pub id: RunId,
    pub mode: Mode,
    pub vendor: String,
    pub isolation: String,
    pub started_at: Timestamp,
    pub owner: String,
    pub summary: Summary,
    pub request: String,
    pub once: Option<String>,
    /// Its id, and the number of its tasks.
    pub batch: Option<(String, u32)>,
}

/// Returns the run's key.
pub(crate) fn insert_run(connection: &Connection, run: &NewRun) -> Result<i64> {
    let Summary { state, session, result, carry, .. } = &run.summary;
    if session.is_some() {
        let mut live =
            connection.prepare_cached("SELECT id FROM runs WHERE session = ? AND vendor = ? AND owner IS NOT NULL")?;
        if let Some(id) = live.query_row(params![session, run.vendor], |row| row.get(0).map(RunId)).optional()? {
            let refusal = Refusal::new("resume", format!("run {} is still working in that conversation", id.short()));
            return Err(refusal.hint("wait for it, cancel it, or send it a message").into());
        }
    }
    let (id, mode, started) = (run.id.random_part(), wire_name(run.mode), run.started_at.as_millisecond());
    let (batch, size) = run.batch.clone().unzip();
    let key = connection
        .prepare_cached(
            "INSERT INTO runs (id, mode, vendor, isolation, started_ms, batch, batch_size,
                               owner, state, session, summary, carry)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        )?
        .insert(params![
            id,
            mode,
            run.vendor,
            run.isolation,
            started,
            batch,
            size,
            run.owner,
            state,
            session,
            result,
            carry
        ])?;
    connection.prepare_cached("INSERT INTO requests VALUES (?, ?, ?)")?.execute(params![key, run.once, run.request])?;
    Ok(key)
}

pub(crate) fn amend_result(connection: &Connection, key: i64, change: impl FnOnce(&mut RunResult)) -> Result<()> {
    let super::Stored { mut result, carry, .. } = super::Stored::by_key(connection, key)?;
    change(&mut result);
    Entry { summary: Some(Summary::new(&mut result, &carry)?), ..Entry::default() }.write(connection, key)
}

/// Their events follow, by [`delete_some_events`].
pub(crate) fn delete_runs(connection: &Connection, keys: &[i64]) -> Result<()> {
    overwriting(connection, || {
        for statement in ["DELETE FROM requests WHERE run = ?", "DELETE FROM runs WHERE key = ?"] {
            let mut statement = connection.prepare_cached(statement)?;
            keys.iter().try_for_each(|key| statement.execute([key]).map(drop))?;
        }
        Ok(())
    })
}

/// Some of those whose run has gone, since the log needs as much room as is deleted. Returns the run to go on from.
pub(crate) fn delete_some_events(connection: &Connection, from_run: i64) -> Result<Option<i64>> {
    let mut orphans = connection.prepare_cached(
        "SELECT position, run, length(events) FROM batches WHERE run >= ? AND run NOT IN (SELECT key FROM runs) ORDER BY run",
    )?;
    let (mut rows, mut positions, mut bytes, mut last) = (orphans.query([from_run])?, Vec::<i64>::new(), 0, None);
    while bytes < DELETED_AT_ONCE
        && let Some(row) = rows.next()?
    {
        positions.push(row.get(0)?);
        (bytes, last) = (bytes + row.get::<_, i64>(2)?, row.get(1)?);
    }
    drop(rows);
    let mut delete = connection.prepare_cached("DELETE FROM batches WHERE position = ?")?;
    overwriting(connection, || Ok(positions.iter().try_for_each(|position| delete.execute([position]).map(drop))?))?;
    Ok(last)
}

/// People prune to be rid of what a run saw.
fn overwriting(connection: &Connection, delete: impl FnOnce() -> Result<()>) -> Result<()> {
    connection.pragma_update(None, "secure_delete", true)?;
    delete()?;
    Ok(connection.pragma_update(None, "secure_delete", false)?)
}

/// Events that become one row, and the summary that goes with them.
#[derive(Default)]
pub(crate) struct Entry {
    pub events: Vec<u8>,
    first_seq: u64,
    pub last_seq: u64,
    has_tools: bool,
    pub summary: Option<Summary>,
}

impl Entry {
    /// Appends the event as the next of the run. The envelope comes last, so that a line begins with its kind.
    pub fn push(&mut self, tally: &Tally, event: &EventBody, at: Timestamp) {
        self.last_seq = tally.seq + 1;
        if self.events.is_empty() {
            self.first_seq = self.last_seq;
        }
        self.has_tools |= matches!(event, EventBody::ToolCallStarted { .. } | EventBody::ToolCallFinished { .. });
        if let EventBody::RunFinished { result_text: Some(text), .. } = event {
            self.events.reserve_exact(text.len() + text.len() / 16 + 256);
        }
        event.write_json(&mut self.events);
        self.events.pop();
        let _ = writeln!(self.events, r#","run_id":"{}","seq":{},"at":"{at}"}}"#, tally.result.run_id, self.last_seq);
    }

    pub fn write(&self, connection: &Connection, key: i64) -> Result<()> {
        if !self.events.is_empty() {
            connection
                .prepare_cached(
                    "INSERT INTO batches (run, first_seq, last_seq, has_tools, events) VALUES (?, ?, ?, ?, ?)",
                )?
                .execute(params![key, self.first_seq as i64, self.last_seq as i64, self.has_tools, self.events])?;
        }
        if let Some(Summary { state, session, result, carry, finished }) = &self.summary {
            connection
                .prepare_cached(
                    "UPDATE runs SET state = ?, session = ?, summary = ?, carry = ?, owner = iif(?, NULL, owner) WHERE key = ?",
                )?
                .execute(params![state, session, result, carry, finished, key])?;
        }
        Ok(())
    }
}
