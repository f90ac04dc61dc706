//! Queries. Each is short and served by an index, so they run on the caller's thread.

use rusqlite::{Connection, OptionalExtension, Params, Row, params, types::Value as Sql};
use serde::de::DeserializeOwned;
use terret_protocol::{EventBody, Mode, Refusal, Request, RunId, RunResult, Timestamp, ToolCall, wire_name};

use super::{Carry, Store};
use crate::{Batch, Error, Result, tally::ToolCalls};

/// A reader holds about this much of a run at once.
const PAGE_BYTES: usize = 128 * 1024;
const RUN_COLUMNS: &str = "SELECT key, owner, isolation, summary, carry FROM runs";
const SEARCH: &str = "instr(lower(concat_ws(char(10), summary ->> 'run_id', summary ->> 'model', summary ->> 'task_id',
    (SELECT concat_ws(char(10), request ->> 'workdir', request ->> 'prompt') FROM requests WHERE run = key))), lower(?))";
const BATCH_COLUMNS: &str = "SELECT position, first_seq, last_seq, events FROM batches";

/// Which runs to list. They come newest first.
#[derive(Clone, Debug)]
pub struct RunFilter {
    pub limit: u32,
    /// Only runs older than this one, for the next page.
    pub before: Option<String>,
    pub vendor: Option<String>,
    /// A status or a finish reason.
    pub state: Option<String>,
    pub mode: Mode,
    /// Only runs of this batch or comparison.
    pub batch: Option<String>,
    /// Only runs that have this text in their id, prompt, model, directory or task id, in any ASCII case.
    pub search: Option<String>,
}

impl RunFilter {
    /// The values of `state`.
    pub const STATES: [&str; 9] = [
        "queued",
        "running",
        "finished",
        "completed",
        "budget_exhausted",
        "cancelled",
        "process_error",
        "stream_error",
        "interrupted",
    ];
}

impl Default for RunFilter {
    fn default() -> Self {
        Self { limit: 50, before: None, vendor: None, state: None, mode: Mode::Headless, batch: None, search: None }
    }
}

/// What pruning needs to know of a run.
pub(crate) struct Old {
    pub key: i64,
    pub id: RunId,
    pub carry: Carry,
    pub batch: Option<String>,
    /// `None` if it has no patch.
    pub is_unapplied: Option<bool>,
}

/// A row of `runs`.
pub(crate) struct Stored {
    pub key: i64,
    pub owner: Option<String>,
    pub isolation: String,
    /// Without its tool calls and final text.
    pub result: RunResult,
    pub carry: Carry,
}

impl Stored {
    fn from_row(row: &Row) -> Result<Self> {
        let (summary, carry): (String, String) = (row.get(3)?, row.get(4)?);
        let (result, carry) = (decode(summary.as_bytes())?, decode(carry.as_bytes())?);
        Ok(Self { key: row.get(0)?, owner: row.get(1)?, isolation: row.get(2)?, result, carry })
    }

    pub(super) fn select(connection: &Connection, condition: &str, params: impl Params) -> Result<Vec<Self>> {
        let mut query = connection.prepare_cached(&format!("{RUN_COLUMNS} WHERE {condition}"))?;
        query.query_and_then(params, Self::from_row)?.collect()
    }

    pub fn by_key(connection: &Connection, key: i64) -> Result<Self> {
        Self::select(connection, "key = ?", [key])?
            .pop()
            .ok_or_else(|| Error::NotFound("the run has been pruned".into()))
    }
}

impl Store {
    /// Finds a run by its id, or by any unique start of the id's random part.
    pub fn find(&self, name: &str) -> Result<Stored> {
        let id = RunId(name.trim().to_ascii_lowercase());
        let (start, end) = (id.random_part(), format!("{}~", id.random_part()));
        let mut found = Stored::select(&self.reader(), "id >= ?1 AND id < ?2 AND ?1 != '' LIMIT 2", [start, &end])?;
        match (found.pop(), found.pop()) {
            (Some(run), None) => Ok(run),
            (None, _) => Err(Error::NotFound(format!("no run matches `{name}`"))),
            _ => Err(Refusal::new("", format!("more than one run begins with `{name}`"))
                .hint("give more of the id")
                .into()),
        }
    }

    pub fn get(&self, key: i64) -> Result<Stored> {
        Stored::by_key(&self.reader(), key)
    }

    pub fn latest_in_session(&self, vendor: &str, session: &str) -> Result<Option<Stored>> {
        let condition = "session = ? AND +vendor = ? ORDER BY key DESC LIMIT 1";
        Ok(Stored::select(&self.reader(), condition, [session, vendor])?.pop())
    }

    /// The run whose key begins with this text, and the whole of that key.
    pub fn started_under(&self, start: &str) -> Result<Option<(Stored, String)>> {
        let reader = self.reader();
        let mut query =
            reader.prepare_cached("SELECT run, once FROM requests WHERE once >= ?1 AND once < ?1 || '~'")?;
        let found: Option<(i64, String)> = query.query_row([start], |row| Ok((row.get(0)?, row.get(1)?))).optional()?;
        found.map(|(key, once)| Ok((Stored::by_key(&reader, key)?, once))).transpose()
    }

    pub fn other_owners(&self, own: &str) -> Result<Vec<String>> {
        let reader = self.reader();
        let mut query =
            reader.prepare_cached("SELECT DISTINCT owner FROM runs WHERE owner IS NOT NULL AND owner != ?")?;
        query.query_and_then([own], |row| Ok(row.get(0)?))?.collect()
    }

    pub fn owned_by(&self, owner: &str) -> Result<Vec<Stored>> {
        Stored::select(&self.reader(), "owner = ?", [owner])
    }

    pub fn finished_before(&self, time: Timestamp) -> Result<Vec<Old>> {
        let reader = self.reader();
        let mut query = reader.prepare(
            "SELECT key, summary ->> 'run_id', carry,
                    json_array_length(summary, '$.changes.files') > 0 AND NOT summary ->> '$.changes.applied', batch
             FROM runs WHERE owner IS NULL AND started_ms <= ?",
        )?;
        let old = |row: &Row| {
            let carry = decode(row.get::<_, String>(2)?.as_bytes())?;
            Ok(Old { key: row.get(0)?, id: RunId(row.get(1)?), carry, is_unapplied: row.get(3)?, batch: row.get(4)? })
        };
        query.query_and_then([time.as_millisecond()], old)?.collect()
    }

    /// Each run that has a directory of this kind, `rehearsed` or `worktree`, with that directory's name.
    pub fn directories_in_use(&self, kind: &str) -> Result<Vec<(i64, String)>> {
        let reader = self.reader();
        let mut query = reader.prepare("SELECT key, carry ->> ? AS name FROM runs WHERE name IS NOT NULL")?;
        query.query_and_then([format!("$.{kind}.first_run")], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
    }

    pub async fn list(&self, filter: &RunFilter) -> Result<Vec<Stored>> {
        let before = filter.before.as_deref().map(|name| self.find(name)).transpose()?;
        let state = match filter.state.as_deref() {
            Some("finished") => ("owner IS ?", Some(Sql::Null)),
            state => ("state = ?", state.map(|state| state.to_owned().into())),
        };
        let tests = [
            ("mode = ?", Some(wire_name(filter.mode).into())),
            ("key < ?", before.map(|run| run.key.into())),
            ("vendor = ?", filter.vendor.clone().map(Sql::from)),
            ("batch = ?", filter.batch.clone().map(Sql::from)),
            state,
            (SEARCH, filter.search.clone().map(Sql::from)),
        ];
        let (tests, values): (Vec<&str>, Vec<Sql>) =
            tests.into_iter().filter_map(|(test, value)| Some((test, value?))).unzip();
        let condition = format!("{} ORDER BY key DESC LIMIT {}", tests.join(" AND "), filter.limit);
        let select =
            move |connection: &Connection| Stored::select(connection, &condition, rusqlite::params_from_iter(values));
        if filter.search.is_some() { self.scan(select).await } else { select(&self.reader()) }
    }

    pub fn request(&self, key: i64) -> Result<Request> {
        let reader = self.reader();
        let json: String =
            reader.prepare_cached("SELECT request FROM requests WHERE run = ?")?.query_row([key], |row| row.get(0))?;
        decode(json.as_bytes())
    }

    /// The text that the run's last event carries.
    pub fn final_text(&self, key: i64) -> Result<String> {
        let last = page(&self.reader(), "run = ? ORDER BY last_seq DESC LIMIT 1", [key])?.pop();
        let event = last.and_then(|batch| batch.events_of(&["run_finished"]).next()).transpose()?;
        Ok(match event.map(|event| event.body) {
            Some(EventBody::RunFinished { result_text, .. }) => result_text.unwrap_or_default(),
            _ => String::new(),
        })
    }

    pub fn tool_calls(&self, key: i64) -> Result<Vec<ToolCall>> {
        let (mut calls, mut after) = (ToolCalls::default(), 0);
        loop {
            let batches =
                page(&self.reader(), "run = ? AND last_seq > ? AND has_tools ORDER BY last_seq", [key, after])?;
            let Some(last) = batches.last() else { return Ok(calls.into_list()) };
            after = last.last_seq as i64;
            for event in batches.iter().flat_map(|batch| batch.events_of(&["tool_call_started", "tool_call_finished"]))
            {
                calls.apply(event?);
            }
        }
    }

    pub fn batches(&self, key: i64, after_seq: u64) -> Result<Vec<Batch>> {
        batches_of(&self.reader(), key, after_seq)
    }

    /// Every run's batches from this position on, in the order in which they were stored.
    pub fn batches_from(&self, position: u64) -> Result<Vec<Batch>> {
        page(&self.reader(), "position >= ? ORDER BY position", [i64::try_from(position).unwrap_or(i64::MAX)])
    }

    pub fn last_position(&self) -> Result<u64> {
        let query = "SELECT seq FROM sqlite_sequence WHERE name = 'batches'";
        Ok(self.reader().query_row(query, [], |row| row.get::<_, i64>(0)).optional()?.unwrap_or(0) as u64)
    }
}

/// A record wraps a vendor's JSON, so it can be nested a little deeper than the parser allows by default.
pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    reader.disable_recursion_limit();
    Ok(T::deserialize(&mut reader)?)
}

pub(crate) fn last_seq(connection: &Connection, key: i64) -> Result<u64> {
    let mut query = connection.prepare_cached("SELECT coalesce(max(last_seq), 0) FROM batches WHERE run = ?")?;
    Ok(query.query_row([key], |row| row.get::<_, i64>(0))? as u64)
}

/// The next page of one run's batches.
pub(crate) fn batches_of(connection: &Connection, key: i64, after_seq: u64) -> Result<Vec<Batch>> {
    page(
        connection,
        "run = ? AND last_seq > ? ORDER BY last_seq",
        params![key, i64::try_from(after_seq).unwrap_or(i64::MAX)],
    )
}

fn page(connection: &Connection, condition: &str, params: impl Params) -> Result<Vec<Batch>> {
    let mut query = connection.prepare_cached(&format!("{BATCH_COLUMNS} WHERE {condition}"))?;
    let mut rows = query.query(params)?;
    let (mut batches, mut bytes) = (Vec::new(), 0);
    while bytes < PAGE_BYTES
        && let Some(row) = rows.next()?
    {
        let number = |column| row.get::<_, i64>(column).map(|number| number as u64);
        let batch = Batch { position: number(0)?, first_seq: number(1)?, last_seq: number(2)?, ndjson: row.get(3)? };
        bytes += batch.ndjson.len();
        batches.push(batch);
    }
    Ok(batches)
}
