//! Views across many runs: what has changed, what belongs together, and what it all cost.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use terret_protocol::{RunResult, Timestamp, Usage};
use tokio::sync::watch;

use crate::{Harness, Result, harness::Shared, owner, store::Mark};

/// The stored runs of one batch or comparison.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BatchSummary {
    pub batch_id: String,
    pub is_comparison: bool,
    /// Of its first run.
    pub title: String,
    #[schemars(with = "terret_protocol::TimestampSchema")]
    pub started_at: Timestamp,
    pub tasks: u64,
    /// A task has none until it starts, and one for each try.
    pub runs: u64,
    /// Runs that are queued or at work.
    pub live: u64,
    pub completed: u64,
    /// Rehearsals have tokens and no cost.
    pub usage: Usage,
}

/// What one vendor's runs and sessions that began on one day have used.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DailyUsage {
    /// Such as `2027-01-31`.
    pub day: String,
    pub vendor: String,
    /// Rehearsals are counted apart, and have no cost.
    pub rehearsed: bool,
    pub runs: u64,
    /// Real runs that used tokens and reported no cost, which the sum therefore lacks.
    pub unpriced_runs: u64,
    pub usage: Usage,
}

/// Tells which runs and sessions are new or have new events, in any process.
pub struct Updates {
    shared: Arc<Shared>,
    mark: Mark,
    changed: watch::Receiver<()>,
}

impl Updates {
    /// Their results so far, without tool calls and final text. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Vec<RunResult>> {
        owner::watch_store(&self.shared).await?;
        loop {
            self.changed.mark_unchanged();
            let runs = self.shared.store.changed_since(&mut self.mark)?;
            if !runs.is_empty() {
                return Ok(runs.into_iter().map(|stored| stored.result).collect());
            }
            let _ = self.changed.changed().await;
        }
    }
}

impl Harness {
    /// From now on.
    pub fn updates(&self) -> Result<Updates> {
        let store = &self.shared.store;
        Ok(Updates { shared: self.shared.clone(), mark: store.mark()?, changed: store.changed.subscribe() })
    }

    /// The latest batches and comparisons of every process, newest first.
    pub async fn batches(&self, limit: u32) -> Result<Vec<BatchSummary>> {
        self.look_around().await;
        self.shared.store.batch_summaries(limit).await
    }

    /// Oldest first. Days begin at midnight in the zone that is `utc_offset` seconds ahead of UTC.
    pub async fn daily_usage(&self, since: Timestamp, utc_offset: i32) -> Result<Vec<DailyUsage>> {
        self.shared.store.daily_usage(since, utc_offset).await
    }
}
