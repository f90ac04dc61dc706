//! The vendors and dialects that one harness knows.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use serde_json::json;
use terret_protocol::{Refusal, document};

use crate::{Definition, Dialect, Job, Launch, adapter, dialect, job::is_identifier, launch};

/// Makes the dialect for one start of a CLI.
pub type DialectFactory = Arc<dyn Fn(&Job) -> Result<Box<dyn Dialect>, Refusal> + Send + Sync>;

const BUILT_IN: [(&str, &str); 7] = [
    ("claude", include_str!("../builtin/claude.toml")),
    ("codex", include_str!("../builtin/codex.toml")),
    ("antigravity", include_str!("../builtin/antigravity.toml")),
    ("gemini", include_str!("../builtin/gemini.toml")),
    ("copilot", include_str!("../builtin/copilot.toml")),
    ("opencode", include_str!("../builtin/opencode.toml")),
    ("codex-exec", include_str!("../builtin/codex-exec.toml")),
];

pub struct Catalog {
    configured: BTreeMap<String, Arc<Definition>>,
    registered: BTreeMap<String, DialectFactory>,
}

impl Catalog {
    /// Lays the user's entries over the built-ins, and checks the outcome.
    pub fn new(
        entries: &BTreeMap<String, Definition>,
        registered: BTreeMap<String, DialectFactory>,
    ) -> Result<Self, Refusal> {
        let mut catalog = Self { configured: BTreeMap::new(), registered };
        // Overrides come first, since what extends a built-in takes them too.
        let (overrides, others): (Vec<_>, Vec<_>) = entries
            .iter()
            .partition(|(name, entry)| entry.extends.is_none() && built_in_names().contains(&name.as_str()));
        for (name, entry) in overrides.into_iter().chain(others) {
            let definition = catalog.resolve(name, entry).map_err(|refusal| {
                let field = format!("vendors.{name}.{}", refusal.field);
                Refusal { field: field.trim_end_matches('.').to_owned(), ..refusal }
            })?;
            catalog.configured.insert(name.clone(), Arc::new(definition));
        }
        Ok(catalog)
    }

    /// The built-ins first, then the user's own.
    pub fn names(&self) -> Vec<&str> {
        let own = self.configured.keys().map(String::as_str).filter(|name| !built_in_names().contains(name));
        built_in_names().into_iter().chain(own).collect()
    }

    /// The vendors that the configuration adds or changes.
    pub fn configured(&self) -> Vec<&str> {
        self.configured.keys().map(String::as_str).collect()
    }

    pub fn get(&self, name: &str) -> Result<Arc<Definition>, Refusal> {
        self.configured
            .get(name)
            .cloned()
            .or_else(|| built_in(name))
            .ok_or_else(|| Refusal::new("vendor", format!("no vendor is called `{name}`")).suggest(name, self.names()))
    }

    /// All that one start of the CLI needs, or the reason why the request cannot be carried.
    pub fn prepare(&self, job: &Job, prompt: &str) -> Result<(Launch, Box<dyn Dialect>), Refusal> {
        let name = job.definition.dialect_name();
        let dialect = match self.registered.get(name) {
            Some(factory) => factory(job)?,
            None => dialect::built_in(name, job)?,
        };
        Ok((launch::plan(job, prompt, dialect.is_two_way())?, dialect))
    }

    fn resolve(&self, name: &str, entry: &Definition) -> Result<Definition, Refusal> {
        if !is_identifier(name) {
            return Err(Refusal::new("", "a vendor's name takes letters, digits, `-` and `_`"));
        }
        let base = match &entry.extends {
            Some(base) => {
                Some(self.get(base).ok().filter(|_| built_in_names().contains(&base.as_str())).ok_or_else(|| {
                    Refusal::new("extends", format!("no built-in is called `{base}`")).suggest(base, built_in_names())
                })?)
            }
            None => built_in(name),
        };
        let mut merged = base.as_ref().map_or_else(|| json!({}), |base| json!(**base));
        document::overlay(&mut merged, json!(entry));
        let definition: Definition = document::from_value(merged)?;
        definition.check().map_err(|refusal| match terret_protocol::nearest(name, built_in_names()) {
            Some(near) if definition.argv.is_empty() => refusal.hint(format!("did you mean to override `{near}`?")),
            _ => refusal,
        })?;
        let dialects: BTreeSet<&str> = self.registered.keys().map(String::as_str).chain(dialect::NAMES).collect();
        one_of("dialect", definition.dialect_name(), dialects)?;
        definition.adapter.iter().try_for_each(|given| one_of("adapter", given, adapter::names()))?;
        let names = base.iter().flat_map(|base| base.names.keys().map(String::as_str));
        entry.names.keys().try_for_each(|given| one_of("names", given, names.clone()))?;
        Ok(definition)
    }
}

fn one_of<'a>(field: &str, given: &str, known: impl IntoIterator<Item = &'a str>) -> Result<(), Refusal> {
    let known: Vec<&str> = known.into_iter().collect();
    if known.contains(&given) {
        return Ok(());
    }
    Err(Refusal::new(field, format!("unknown value `{given}`")).suggest(given, known))
}

fn built_in_names() -> [&'static str; BUILT_IN.len()] {
    BUILT_IN.map(|(name, _)| name)
}

/// Parsed on first use, since a run needs only one.
pub(crate) fn built_in(name: &str) -> Option<Arc<Definition>> {
    static PARSED: [OnceLock<Arc<Definition>>; BUILT_IN.len()] = [const { OnceLock::new() }; BUILT_IN.len()];
    let index = built_in_names().iter().position(|known| *known == name)?;
    let parse = || Arc::new(document::from_toml(BUILT_IN[index].1).expect("a built-in definition is valid"));
    Some(PARSED[index].get_or_init(parse).clone())
}

/// What agents set for their tools. A CLI that inherited them would take itself for a part of that agent.
pub(crate) const NESTING_VARIABLES: [&str; 20] = [
    "AI_AGENT",
    "CLAUDECODE",
    "CLAUDE_CODE_CHILD_SESSION",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_EXECPATH",
    "CLAUDE_CODE_MESSAGING_SOCKET",
    "CLAUDE_CODE_MESSAGING_TOKEN",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_SSE_PORT",
    "CLAUDE_PID",
    "CLAUDE_PROJECT_DIR",
    "CODEX_CI",
    "CODEX_SESSION_ID",
    "CODEX_THREAD_ID",
    "COPILOT_AGENT_SESSION_ID",
    "COPILOT_CLI",
    "GEMINI_CLI",
    "OPENCODE",
    "OPENCODE_PID",
    "OLDPWD",
];
