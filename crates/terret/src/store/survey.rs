//! Queries over many runs. Those that scan have a connection and a thread of their own, so they hold up no reader.

use rusqlite::{Connection, params, types::Value as Sql};
use serde::de::DeserializeOwned;
use terret_protocol::Timestamp;

use super::{Store, Stored, connect};
use crate::{BatchSummary, DailyUsage, Result};

/// The sum of a group's usage, as JSON.
const USAGE: &str = "json_object(
    'input_tokens', sum(summary ->> '$.usage.input_tokens'),
    'output_tokens', sum(summary ->> '$.usage.output_tokens'),
    'cache_read_tokens', sum(summary ->> '$.usage.cache_read_tokens'),
    'cache_write_tokens', sum(summary ->> '$.usage.cache_write_tokens'),
    'cost_usd', sum(summary ->> '$.usage.cost_usd') FILTER (WHERE NOT summary ->> 'rehearsed'),
    'cost_estimated', json(iif(max(summary ->> '$.usage.cost_estimated'), 'true', 'false')))";

/// How far a reader has seen the store grow.
pub(crate) struct Mark {
    position: i64,
    key: i64,
}

impl Store {
    pub(super) async fn scan<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.path.clone();
        crate::blocking(move || query(&connect(&path)?)).await
    }

    /// For a query whose one column is JSON.
    async fn scan_json<T: DeserializeOwned + Send + 'static>(&self, query: String, values: Vec<Sql>) -> Result<Vec<T>> {
        self.scan(move |connection| {
            let decode = |row: &rusqlite::Row| super::decode(row.get::<_, String>(0)?.as_bytes());
            connection.prepare(&query)?.query_and_then(rusqlite::params_from_iter(values), decode)?.collect()
        })
        .await
    }

    pub fn mark(&self) -> Result<Mark> {
        let key = self.reader().query_row("SELECT coalesce(max(key), 0) FROM runs", [], |row| row.get(0))?;
        Ok(Mark { position: self.last_position()? as i64, key })
    }

    /// A run that waits in the queue has no event yet, so new rows count too.
    pub fn changed_since(&self, mark: &mut Mark) -> Result<Vec<Stored>> {
        let now = self.mark()?;
        let condition = "key IN (SELECT run FROM batches WHERE position > ? UNION SELECT key FROM runs WHERE key > ?)";
        let changed = Stored::select(&self.reader(), condition, params![mark.position, mark.key])?;
        *mark = now;
        Ok(changed)
    }

    pub async fn batch_summaries(&self, limit: u32) -> Result<Vec<BatchSummary>> {
        let query = format!(
            "WITH latest AS (
                 SELECT batch, min(key) AS first, max(key) AS last FROM runs WHERE batch IS NOT NULL
                 GROUP BY batch ORDER BY last DESC LIMIT ?
             ), heads AS (SELECT latest.*, summary AS head FROM latest JOIN runs ON key = first)
             SELECT json_object(
                 'batch_id', batch, 'title', head ->> 'title', 'started_at', head ->> 'started_at',
                 'is_comparison', json(iif(head ->> '$.metadata.contender' IS NULL, 'false', 'true')),
                 'tasks', max(batch_size), 'runs', count(*),
                 'live', count(owner), 'completed', sum(state = 'completed'), 'usage', {USAGE})
             FROM heads JOIN runs USING (batch) GROUP BY batch ORDER BY last DESC"
        );
        self.scan_json(query, vec![limit.into()]).await
    }

    pub async fn daily_usage(&self, since: Timestamp, utc_offset: i32) -> Result<Vec<DailyUsage>> {
        let query = format!(
            "SELECT json_object(
                 'day', day, 'vendor', vendor, 'rehearsed', summary -> 'rehearsed', 'runs', count(*), 'usage', {USAGE},
                 'unpriced_runs', count(*) FILTER (WHERE NOT summary ->> 'rehearsed'
                     AND summary ->> '$.usage.cost_usd' IS NULL AND summary ->> '$.usage.output_tokens' > 0))
             FROM (SELECT *, date(started_ms / 1000 + ?, 'unixepoch') AS day FROM runs WHERE started_ms >= ?)
             GROUP BY day, vendor, summary ->> 'rehearsed' ORDER BY day, vendor"
        );
        self.scan_json(query, vec![utc_offset.into(), since.as_millisecond().into()]).await
    }
}
