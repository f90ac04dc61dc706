use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{FinishReason, RunError, RunId, Usage, VendorName, is_default};

/// One thing that happened in a run. On the wire it is one flat object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    #[serde(flatten)]
    pub body: EventBody,
    pub run_id: RunId,
    /// 1, 2, 3, ... within the run.
    pub seq: u64,
    #[schemars(with = "crate::TimestampSchema")]
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventBody {
    /// The first event of every run.
    RunStarted {
        vendor: VendorName,
        /// The model that the request named.
        model: Option<String>,
        /// The vendor's conversation, when the run resumes one.
        session_id: Option<String>,
    },
    /// What the CLI says it has, as far as it says.
    SystemInit {
        tools: Vec<ToolInfo>,
        mcp_servers: Vec<McpServerStatus>,
        plugins: Vec<String>,
    },
    /// More of the main agent's reply.
    AssistantTextDelta {
        text: String,
    },
    /// More of the main agent's reasoning.
    ReasoningDelta {
        text: String,
    },
    ToolCallStarted {
        tool_call_id: String,
        name: String,
        tool_kind: ToolKind,
        input: Value,
    },
    ToolCallFinished {
        tool_call_id: String,
        output: Value,
        error: Option<String>,
        /// The call was refused by a rule or a person.
        denied: bool,
    },
    /// The CLI is calling its model again. Text since the last tool call may start over.
    ApiRetry {
        attempt: u64,
        delay_ms: u64,
        reason: String,
    },
    /// An increment. The result holds the sum.
    Usage(Usage),
    ApprovalRequested {
        approval_id: String,
        tool_call_id: String,
        name: String,
        tool_kind: ToolKind,
        input: Value,
        /// When it is denied for want of an answer.
        #[schemars(with = "crate::TimestampSchema")]
        deadline: Timestamp,
    },
    ApprovalResolved {
        approval_id: String,
        decision: Decision,
        reason: Option<String>,
    },
    /// A further message was sent to the run. The first is the request's `prompt`.
    MessageQueued {
        /// The turn that it will have.
        turn: u64,
        text: String,
    },
    /// The agent has finished with one message.
    TurnFinished {
        /// 1, 2, 3, ... within the run.
        turn: u64,
        /// What this turn used. It repeats the `usage` events.
        usage: Usage,
        /// The turn's last reply, in a conversation. Elsewhere `run_finished` carries it.
        text: Option<String>,
        interrupted: bool,
        error: Option<RunError>,
    },
    /// The last event of every run.
    RunFinished {
        reason: FinishReason,
        result_text: Option<String>,
        error: Option<RunError>,
    },
    /// A frame that has no normalised form, or holds more than that form does.
    RawVendorEvent {
        vendor: VendorName,
        payload: Value,
    },
    /// Something for a person to read. Standard error begins `stderr: `, an undecodable line `parse error: `.
    Note {
        message: String,
        #[serde(default, skip_serializing_if = "is_default")]
        fields: Option<Map<String, Value>>,
    },
}

impl EventBody {
    /// Appends its JSON. This is not generic, so that it is compiled here, for speed.
    pub fn write_json(&self, json: &mut Vec<u8>) {
        serde_json::to_writer(json, self).expect("an event is plain data, and memory takes any write");
    }

    pub fn note(message: impl Into<String>) -> Self {
        Self::Note { message: message.into(), fields: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ToolInfo {
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct McpServerStatus {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: Option<String>,
}

/// What a tool does, whatever its vendor calls it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolKind {
    Read,
    Edit,
    Shell,
    Search,
    Web,
    Mcp,
    Agent,
    #[default]
    Other,
}

impl ToolKind {
    pub const ALL: [Self; 8] =
        [Self::Read, Self::Edit, Self::Shell, Self::Search, Self::Web, Self::Mcp, Self::Agent, Self::Other];

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Edit => "edit",
            Self::Shell => "shell",
            Self::Search => "search",
            Self::Web => "web",
            Self::Mcp => "mcp",
            Self::Agent => "agent",
            Self::Other => "other",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allow,
    /// Allow this call, and later calls of the same tool in this run.
    AllowForRun,
    Deny,
}

/// The answer to an `approval_requested` event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    pub decision: Decision,
    /// Why. A denial's reason reaches the model where the vendor can carry one.
    #[serde(default)]
    pub reason: Option<String>,
}

impl Answer {
    pub fn allow() -> Self {
        Self { decision: Decision::Allow, reason: None }
    }

    pub fn allow_for_run() -> Self {
        Self { decision: Decision::AllowForRun, reason: None }
    }

    pub fn deny(reason: impl Into<String>) -> Self {
        Self { decision: Decision::Deny, reason: Some(reason.into()) }
    }

    /// What to tell the model about a denial.
    pub fn denial(&self) -> &str {
        self.reason.as_deref().unwrap_or("The user denied it.")
    }

    pub fn allows(&self) -> bool {
        self.decision != Decision::Deny
    }
}
