use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Isolation, Profile, VendorName, is_default};

/// Everything that describes one run. Each field takes effect, or the request is refused.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    /// Which CLI to run. Required, unless the request resumes a run.
    pub vendor: VendorName,
    /// The existing directory that the CLI works in. Required, unless the request resumes a run.
    pub workdir: PathBuf,
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Mode,
    /// The task.
    pub prompt: String,
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
    /// How hard the model thinks, in the vendor's own words, such as `high`.
    #[serde(skip_serializing_if = "is_default")]
    pub effort: Option<String>,
    /// Instructions added to the vendor's own.
    #[serde(skip_serializing_if = "is_default")]
    pub system: Option<String>,
    /// Variables for the CLI. Null passes on Terret's own value.
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, Option<String>>,
    /// What the agent may do. The default is `edit`.
    #[serde(skip_serializing_if = "is_default")]
    pub access: Option<Access>,
    /// Tools that run unasked: tool kinds, or the vendor's own names.
    #[serde(skip_serializing_if = "is_default")]
    pub allow: Vec<String>,
    /// Like `allow`, and every other tool is removed.
    #[serde(skip_serializing_if = "is_default")]
    pub allowed_tools: Vec<String>,
    /// Load the repository's own hooks, MCP servers and permission rules.
    #[serde(skip_serializing_if = "is_default")]
    pub trust: Option<bool>,
    /// Fail the run if any tool was denied.
    #[serde(skip_serializing_if = "is_default")]
    pub fail_on_denied: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub approvals: Approvals,
    /// Seconds after which an unanswered question is denied.
    #[serde(skip_serializing_if = "is_default")]
    pub approval_timeout: Option<u64>,
    /// A JSON Schema that the answer must satisfy.
    #[serde(skip_serializing_if = "is_default")]
    pub schema: Option<Value>,
    /// The profile: instructions, skills, tool policy and MCP servers.
    #[serde(skip_serializing_if = "is_default")]
    pub project: Profile,
    /// Where the CLI runs. The default is local.
    #[serde(skip_serializing_if = "is_default")]
    pub isolation: Option<Isolation>,
    #[serde(skip_serializing_if = "is_default")]
    pub budget: Budget,
    /// Seconds of silence that end the run.
    #[serde(skip_serializing_if = "is_default")]
    pub idle_timeout: Option<u64>,
    /// Keep the CLI alive for further messages until the run is closed. The prompt may then be empty.
    #[serde(skip_serializing_if = "is_default")]
    pub conversation: bool,
    /// Let the agent start other agents through MCP, within its own access and budget.
    #[serde(skip_serializing_if = "is_default")]
    pub delegate: bool,
    /// Work in a private git worktree, and keep the changes as a patch.
    #[serde(skip_serializing_if = "is_default")]
    pub worktree: bool,
    /// A shell command that prepares the worktree before the agent starts.
    #[serde(skip_serializing_if = "is_default")]
    pub setup: Option<String>,
    /// A shell command that must succeed after the agent has finished.
    #[serde(skip_serializing_if = "is_default")]
    pub verify: Option<String>,
    /// How many tries the agent has at passing `verify`. The default is 1.
    #[serde(skip_serializing_if = "is_default")]
    pub max_attempts: Option<u32>,
    /// A stored run to continue, by id or unique prefix.
    #[serde(skip_serializing_if = "is_default")]
    pub resume: Option<String>,
    /// A conversation to continue, by the vendor's own session id.
    #[serde(skip_serializing_if = "is_default")]
    pub resume_session: Option<String>,
    /// The path of a rehearsal script, which then stands in for the model.
    #[serde(skip_serializing_if = "is_default")]
    pub rehearse: Option<PathBuf>,
    /// Further arguments, passed to the CLI as they are.
    #[serde(skip_serializing_if = "is_default")]
    pub vendor_args: Vec<String>,
    /// The caller's name for the task. The default is the run's id.
    #[serde(skip_serializing_if = "is_default")]
    pub task_id: Option<String>,
    /// The caller's count of tries at this task. The default is 1.
    #[serde(skip_serializing_if = "is_default")]
    pub attempt: Option<u32>,
    /// The caller's own labels, returned in the result.
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: Map<String, Value>,
}

impl Request {
    pub fn new(vendor: &str, workdir: impl Into<PathBuf>, prompt: impl Into<String>) -> Self {
        Self { vendor: vendor.into(), workdir: workdir.into(), prompt: prompt.into(), ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Headless,
    Interactive,
}

/// What an agent may do, with the same meaning for every vendor. Ordered from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// Changes nothing.
    #[serde(alias = "read-only")]
    ReadOnly,
    /// Edits files in the working directory. Commands run where the vendor sandboxes them or `allow` names them.
    #[default]
    Edit,
    /// Everything, unasked.
    Full,
}

/// What happens when the vendor asks about a tool that neither `access` nor `allow` settles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Approvals {
    /// It is denied and reported.
    #[default]
    Deny,
    /// It becomes an `approval_requested` event and waits for an answer.
    Ask,
}

/// Limits that end a run as `budget_exhausted`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    /// Whole seconds, from when the run leaves the queue.
    #[serde(skip_serializing_if = "is_default")]
    pub wall_clock: Option<u64>,
    /// Input, output and cache tokens together.
    #[serde(skip_serializing_if = "is_default")]
    pub max_tokens: Option<u64>,
    /// Millionths of a US dollar.
    #[serde(skip_serializing_if = "is_default")]
    pub max_money_micro_usd: Option<u64>,
    /// Replies of the model to the main agent.
    #[serde(skip_serializing_if = "is_default")]
    pub max_turns: Option<u64>,
}

impl Budget {
    /// The lower of each limit.
    pub fn within(&self, outer: &Self) -> Self {
        let lower = |one: Option<u64>, other: Option<u64>| one.into_iter().chain(other).min();
        Self {
            wall_clock: lower(self.wall_clock, outer.wall_clock),
            max_tokens: lower(self.max_tokens, outer.max_tokens),
            max_money_micro_usd: lower(self.max_money_micro_usd, outer.max_money_micro_usd),
            max_turns: lower(self.max_turns, outer.max_turns),
        }
    }
}
