use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

/// How an agent is set up, written once for every vendor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    #[serde(skip_serializing_if = "is_default")]
    pub persona: Option<Persona>,
    #[serde(skip_serializing_if = "is_default")]
    pub skills: Vec<Skill>,
    /// Existing folders that each hold a `SKILL.md`.
    #[serde(skip_serializing_if = "is_default")]
    pub skill_dirs: Vec<PathBuf>,
    #[serde(skip_serializing_if = "is_default")]
    pub policy: Policy,
    #[serde(skip_serializing_if = "is_default")]
    pub toolsets: Vec<Toolset>,
    /// What the agent should know about the project.
    #[serde(skip_serializing_if = "is_default")]
    pub project_memory: Option<String>,
}

impl Profile {
    pub fn mcp_servers(&self) -> impl Iterator<Item = &McpServer> {
        self.toolsets.iter().flat_map(|toolset| &toolset.mcp_servers)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Persona {
    pub identity: String,
    #[serde(default)]
    pub salient_traits: Vec<String>,
    #[serde(default)]
    pub style_tone: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Skill {
    /// Letters, digits, `-` and `_`. It names the skill's folder.
    pub id: String,
    pub name: String,
    /// The skill's instructions.
    pub instruction_fragment: String,
    /// Tell the model when the skill applies.
    #[serde(default)]
    pub keywords: Vec<String>,
    /// Higher comes first where skills are inlined.
    #[serde(default = "Skill::default_priority")]
    pub priority: u8,
    /// Tools that the skill tells the model to use. This approves none of them.
    #[serde(default)]
    pub tools: Vec<String>,
}

impl Skill {
    pub const fn default_priority() -> u8 {
        5
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// The only tools that exist for the agent. The request's own `allowed_tools` may narrow them.
    pub allowed_tools: Vec<String>,
    /// The only models that may serve the run. The first is the default.
    pub allowed_models: Vec<String>,
    /// Where `access` is not given: `edit` on Claude Code, `full` elsewhere.
    pub auto_approve_unrestricted: bool,
    /// The most output tokens in one reply of the model.
    pub max_tokens_per_call: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Toolset {
    pub id: String,
    /// Tools that run unasked, as in `allow`.
    #[serde(default)]
    pub tool_names: Vec<String>,
    #[serde(default)]
    pub mcp_servers: Vec<McpServer>,
}

/// A local MCP server (`command`) or a remote one (`url`).
///
/// `${NAME}` in a value of `env` or `headers` stands for that environment variable, which is then a secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpServer {
    /// Letters, digits, `-` and `_`.
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub command: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
}
