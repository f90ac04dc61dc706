//! For each built-in vendor, the code that turns a profile and a policy into its flags and private files.

pub(crate) mod antigravity;
mod claude;
pub(crate) mod codex;
mod codex_terminal;
pub(crate) mod copilot;
mod gemini;
pub(crate) mod opencode;
mod schema;

use terret_protocol::{Access, Refusal};

use crate::{Definition, Job, Launch};

/// Adds files, variables and notes to the launch, and returns what goes at the start of `{args}`.
type Prepare = fn(job: &Job, instructions: &str, launch: &mut Launch) -> Result<Vec<String>, Refusal>;

pub(crate) struct Adapter {
    name: &'static str,
    pub prepare: Prepare,
    pub serves_http: bool,
    /// The file that it prefers to AGENTS.md.
    pub instructions: &'static str,
    /// What `auto_approve_unrestricted` means.
    unrestricted: Access,
}

const fn adapter(name: &'static str, prepare: Prepare) -> Adapter {
    Adapter { name, prepare, serves_http: false, instructions: "AGENTS.override.md", unrestricted: Access::Full }
}

static ADAPTERS: [Adapter; 6] = [
    Adapter { unrestricted: Access::Edit, instructions: "CLAUDE.md", ..adapter("claude", claude::prepare) },
    adapter("codex", codex::prepare),
    adapter("antigravity", antigravity::prepare),
    Adapter { instructions: "GEMINI.md", ..adapter("gemini", gemini::prepare) },
    adapter("copilot", copilot::prepare),
    Adapter { serves_http: true, ..adapter("opencode", opencode::prepare) },
];

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    ADAPTERS.iter().map(|adapter| adapter.name)
}

pub(crate) fn of(definition: &Definition) -> Option<&'static Adapter> {
    ADAPTERS.iter().find(|adapter| Some(adapter.name) == definition.adapter.as_deref())
}

pub(crate) fn unrestricted(definition: &Definition) -> Access {
    of(definition).map_or(Access::Full, |adapter| adapter.unrestricted)
}

fn option(name: &str, value: impl std::fmt::Display) -> String {
    format!("{name}={value}")
}
