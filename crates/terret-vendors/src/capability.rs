//! What a vendor can do. A request that needs more is refused.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! capabilities {
    ($($name:ident: $meaning:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum Capability {
            $(#[doc = $meaning] $name,)*
        }

        impl Capability {
            /// Each capability, with its meaning.
            pub const ALL: &[(Self, &str)] = &[$((Self::$name, $meaning)),*];
        }
    };
}

capabilities! {
    Access: "Enforces the three access levels",
    Trust: "Keeps out a repository's hooks and servers unless trusted",
    Allow: "Pre-approves tools",
    AllowedTools: "Removes all but the named tools",
    ToolPatterns: "Takes patterns such as `Bash(git *)` as tool names",
    Ask: "Puts its questions to a person",
    Model: "Takes a model",
    Effort: "Takes an effort level",
    Resume: "Resumes a conversation",
    Live: "Stays alive between turns",
    Mcp: "Takes MCP servers",
    Skills: "Has skills of its own (otherwise they are inlined)",
    Schema: "Has structured output of its own (otherwise it is instructed)",
    MaxTokensPerCall: "Limits the length of one reply",
    Deltas: "Streams text as it is written",
    Retries: "Reports retries",
    Denials: "Reports denied tools",
    ExitCodes: "Reports that a command failed",
    Usage: "Reports tokens",
    Turns: "Reports each model call, so budgets act in mid-turn",
    Cost: "Reports cost",
    MoneyBudget: "Stops itself at a money budget",
    Rehearsal: "Can be rehearsed",
}
