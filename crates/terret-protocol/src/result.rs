use std::{ops::AddAssign, path::PathBuf};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::{RunId, ToolKind, VendorName, is_default};

/// The outcome of a run, or its state so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunResult {
    pub run_id: RunId,
    pub vendor: VendorName,
    pub status: Status,
    /// Null until the run ends.
    pub finish_reason: Option<FinishReason>,
    pub error: Option<RunError>,
    /// The main agent's last reply.
    pub final_text: String,
    /// The answer as JSON: validated, where the request had a `schema`.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "even_null")]
    pub structured_output: Option<Value>,
    /// In order of completion.
    pub tool_calls: Vec<ToolCall>,
    pub denied_tools: Vec<DeniedTool>,
    pub usage: Usage,
    /// Null until the CLI ends; -1 if a signal ended it.
    pub exit_code: Option<i32>,
    /// When it left the queue. Until then, when it was admitted.
    #[schemars(with = "crate::TimestampSchema")]
    pub started_at: Timestamp,
    #[schemars(with = "Option<crate::TimestampSchema>")]
    pub ended_at: Option<Timestamp>,
    /// The model that served the run, where the vendor tells; otherwise the one that was asked for.
    pub model: Option<String>,
    pub vendor_session_id: Option<String>,
    pub vendor_version: Option<String>,
    /// Which key or login pays for the run, where the vendor tells.
    pub paid_by: Option<String>,
    /// The model was a rehearsal script.
    pub rehearsed: bool,
    pub workdir: PathBuf,
    /// The start of the prompt, for listings.
    pub title: String,
    /// Ids of the questions that wait for an answer.
    pub pending_approvals: Vec<String>,
    /// What the run changed, where Terret keeps its work as a patch.
    pub changes: Option<Changes>,
    pub verification: Option<Verification>,
    /// The batch or comparison that started the run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub batch_id: Option<String>,
    pub task_id: Option<String>,
    pub metadata: Map<String, Value>,
}

fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl RunResult {
    pub fn completed(&self) -> bool {
        self.finish_reason == Some(FinishReason::Completed)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Queued,
    Running,
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    /// The vendor finished its turn, and every check that the request asked for passed.
    Completed,
    /// A limit of time, silence, tokens, money or turns ended the run.
    BudgetExhausted,
    Cancelled,
    /// The CLI, its model or a check failed. `error` says how.
    ProcessError,
    /// The CLI's output could not be understood or stored.
    StreamError,
    /// The Terret process that owned the run died.
    Interrupted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunError {
    pub kind: ErrorKind,
    pub message: String,
}

impl RunError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

/// The causes of failure that a program can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// No login or key, or a rejected one.
    Auth,
    /// Credit or quota has run out.
    Billing,
    RateLimit,
    /// The model's service failed, or refused the request or the model's name.
    Model,
    /// A denied tool ended the turn, or the request had `fail_on_denied`.
    Denied,
    /// The answer does not satisfy the schema, or the output is not what the definition describes.
    BadOutput,
    /// The CLI ended without finishing its turn.
    Crashed,
    /// The CLI could not be started.
    Spawn,
    /// The conversation to resume does not exist.
    Resume,
    /// The wall-clock limit, or the vendor's own.
    Timeout,
    /// The CLI was silent for too long.
    Idle,
    /// A limit of tokens, money or turns.
    Budget,
    /// The `verify` command did not pass.
    Verify,
    /// The worktree, container or Pod failed.
    Isolation,
    OutOfMemory,
    /// Terret's store could not be written.
    Store,
    /// The Terret process that owned the run died.
    Interrupted,
}

impl ErrorKind {
    pub fn from_http_status(status: u64) -> Self {
        match status {
            401 | 403 => Self::Auth,
            402 => Self::Billing,
            429 => Self::RateLimit,
            _ => Self::Model,
        }
    }

    pub fn finish_reason(self) -> FinishReason {
        match self {
            Self::Timeout | Self::Idle | Self::Budget => FinishReason::BudgetExhausted,
            Self::Store => FinishReason::StreamError,
            Self::Interrupted => FinishReason::Interrupted,
            _ => FinishReason::ProcessError,
        }
    }
}

/// Tokens and money, counted the same way for every vendor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// Without the tokens read from or written to the cache.
    pub input_tokens: u64,
    /// With reasoning.
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    /// Null when unknown.
    pub cost_usd: Option<f64>,
    /// The cost comes from the user's price table, not from the vendor.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cost_estimated: bool,
}

impl Usage {
    /// From an API whose input count includes the cached tokens.
    pub fn from_prompt(prompt: u64, output_tokens: u64, cache_read_tokens: u64, cache_write_tokens: u64) -> Self {
        let input_tokens = prompt.saturating_sub(cache_read_tokens).saturating_sub(cache_write_tokens);
        Self { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, ..Self::default() }
    }

    pub fn total_tokens(&self) -> u64 {
        [self.output_tokens, self.cache_read_tokens, self.cache_write_tokens]
            .into_iter()
            .fold(self.input_tokens, u64::saturating_add)
    }

    /// What this running total holds beyond an earlier one.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_sub(earlier.input_tokens),
            output_tokens: self.output_tokens.saturating_sub(earlier.output_tokens),
            cache_read_tokens: self.cache_read_tokens.saturating_sub(earlier.cache_read_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_sub(earlier.cache_write_tokens),
            cost_usd: self.cost_usd.map(|cost| (cost - earlier.cost_usd.unwrap_or(0.0)).max(0.0)),
            cost_estimated: self.cost_estimated,
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(more.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(more.cache_write_tokens);
        self.cost_usd = [self.cost_usd, more.cost_usd].into_iter().flatten().reduce(|sum, cost| sum + cost);
        self.cost_estimated = [self.cost_estimated, more.cost_estimated].contains(&true);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    pub tool_call_id: String,
    pub name: String,
    pub tool_kind: ToolKind,
    pub input: Value,
    pub output: Value,
    pub error: Option<String>,
    #[schemars(with = "crate::TimestampSchema")]
    pub started_at: Timestamp,
    #[schemars(with = "Option<crate::TimestampSchema>")]
    pub finished_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeniedTool {
    pub tool_call_id: String,
    pub name: String,
    pub tool_kind: ToolKind,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    pub files: Vec<FileChange>,
    pub lines_added: u64,
    pub lines_removed: u64,
    /// The patch has been brought into the user's tree.
    pub applied: bool,
    /// Only from an `apply`: the files that lack some of the run's work, because the user's edits since were kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overridden: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileChange {
    pub path: String,
    /// The old path of a renamed file.
    pub renamed_from: Option<String>,
    /// Null for a binary file.
    pub lines_added: Option<u64>,
    pub lines_removed: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verification {
    pub passed: bool,
    pub attempts: u32,
    pub exit_code: i32,
    /// The tail of what the command printed the last time.
    pub output: String,
}
