//! The script format, and its checks.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::{Map, Value};
use terret_protocol::document;

use crate::Tokens;

/// What the model does, call by call.
#[derive(Clone, Debug)]
pub struct Script {
    pub(crate) usage: Tokens,
    pub(crate) steps: Steps,
    child: String,
}

/// Why a script was refused.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ScriptError(String);

impl Script {
    /// Reads a script from TOML text.
    pub fn parse(toml: &str) -> Result<Script, ScriptError> {
        let file: ScriptFile = document::from_toml(toml).map_err(|refusal| ScriptError(refusal.to_string()))?;
        let UsageTable { input, output, cache_read, cache_write } = file.usage;
        let [input, output, cache_read, cache_write] = [input, output, cache_read, cache_write].map(u64::from);
        let steps = Steps::check(file.step).map_err(ScriptError)?;
        let child = file.child.to_string();
        if !child.is_empty() {
            Script::parse(&child).map_err(|error| ScriptError(format!("child: {error}")))?;
        }
        Ok(Script { usage: Tokens { input, output, cache_read, cache_write }, steps, child })
    }

    /// The script for the runs that this one starts, as TOML.
    pub fn child(&self) -> &str {
        &self.child
    }
}

/// The steps of one conversation.
#[derive(Clone, Debug)]
pub(crate) struct Steps(Arc<[Step]>);

#[derive(Debug)]
pub(crate) struct Step {
    pub think: Option<String>,
    pub say: Option<String>,
    pub action: Option<Action>,
    pub fault: Option<Fault>,
    /// How many calls the step answers; `None` is all the rest.
    times: Option<u64>,
}

#[derive(Debug)]
pub(crate) enum Action {
    Run { command: String, escalate: bool },
    Read(String),
    Write(Write),
    Edit(Edit),
    Call(Call),
    Delegate { prompt: String, steps: Steps },
    Answer(Value),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    Fail(u16),
    Cut,
    Stall(Duration),
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `path` and `content`")]
pub(crate) struct Write {
    pub path: String,
    pub content: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `path`, `old` and `new`")]
pub(crate) struct Edit {
    pub path: String,
    pub old: String,
    pub new: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `tool` and `input`")]
pub(crate) struct Call {
    pub tool: String,
    #[serde(default)]
    pub input: Map<String, Value>,
    pub server: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScriptFile {
    #[serde(default)]
    usage: UsageTable,
    #[serde(default)]
    child: toml::Table,
    /// Left as tables, so that an error can name its step.
    #[serde(default)]
    step: Vec<toml::Table>,
}

/// The counts are narrower than the ledger's, so that its sums cannot overflow.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of token counts")]
struct UsageTable {
    input: u32,
    output: u32,
    cache_read: u32,
    cache_write: u32,
}

impl Default for UsageTable {
    fn default() -> Self {
        Self { input: 100, output: 20, cache_read: 30, cache_write: 40 }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StepTable {
    think: Option<String>,
    say: Option<String>,
    run: Option<String>,
    read: Option<String>,
    write: Option<Write>,
    edit: Option<Edit>,
    call: Option<Call>,
    delegate: Option<DelegateTable>,
    answer: Option<Value>,
    #[serde(default)]
    escalate: bool,
    fail: Option<u16>,
    #[serde(default)]
    cut: bool,
    stall: Option<String>,
    times: Option<u64>,
    #[serde(default)]
    repeat: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `prompt` and `step`")]
struct DelegateTable {
    prompt: String,
    #[serde(default)]
    step: Vec<toml::Table>,
}

impl Steps {
    /// The step that answers the call after `position` earlier ones.
    pub fn at(&self, mut position: u64) -> Option<&Step> {
        for step in self.0.iter() {
            match step.times {
                Some(times) if position >= times => position -= times,
                _ => return Some(step),
            }
        }
        None
    }

    fn check(tables: Vec<toml::Table>) -> Result<Steps, String> {
        let mut steps = Vec::<Step>::new();
        for (number, table) in (1..).zip(tables) {
            if steps.last().is_some_and(|step| step.times.is_none()) {
                return Err(format!("step {number}: never reached, because the step before it repeats for ever"));
            }
            let table = table.try_into::<StepTable>().map_err(|error| error.to_string().trim().replace('\n', " "));
            steps.push(table.and_then(StepTable::check).map_err(|reason| format!("step {number}: {reason}"))?);
        }
        Ok(Steps(steps.into()))
    }
}

impl StepTable {
    fn check(self) -> Result<Step, String> {
        if self.escalate && self.run.is_none() {
            return Err("`escalate` needs `run`".into());
        }
        let action = at_most_one([
            ("run", self.run.map(|command| Action::Run { command, escalate: self.escalate })),
            ("read", self.read.map(Action::Read)),
            ("write", self.write.map(Action::Write)),
            ("edit", self.edit.map(Action::Edit)),
            ("call", self.call.map(Action::Call)),
            ("delegate", self.delegate.map(DelegateTable::check).transpose()?),
            ("answer", self.answer.map(Action::Answer)),
        ])?;
        let stall = self.stall.as_deref().map(humantime::parse_duration).transpose();
        let stall = stall.map_err(|error| format!("`stall` is not a duration such as \"30s\": {error}"))?;
        let fault = at_most_one([
            ("fail", self.fail.map(Fault::Fail)),
            ("cut", self.cut.then_some(Fault::Cut)),
            ("stall", stall.map(Fault::Stall)),
        ])?;
        let times = at_most_one([("times", self.times.map(Some)), ("repeat", self.repeat.then_some(None))])?;
        let step = Step { think: self.think, say: self.say, action, fault, times: times.unwrap_or(Some(1)) };
        step.contradiction().map_or(Ok(step), |reason| Err(reason.into()))
    }
}

impl DelegateTable {
    fn check(self) -> Result<Action, String> {
        if self.prompt.trim().is_empty() {
            return Err("`delegate` needs a `prompt` that is not empty".into());
        }
        let steps = Steps::check(self.step).map_err(|reason| format!("delegated {reason}"))?;
        Ok(Action::Delegate { prompt: self.prompt, steps })
    }
}

impl Step {
    fn contradiction(&self) -> Option<&'static str> {
        let replies = self.think.is_some() || self.say.is_some() || self.action.is_some();
        match self.fault {
            _ if self.times == Some(0) => Some("`times` must be at least 1"),
            Some(Fault::Fail(..400 | 600..)) => Some("`fail` must be an HTTP status from 400 to 599"),
            Some(Fault::Fail(_)) if replies => Some("`fail` sends no reply, so it goes only with `times` or `repeat`"),
            Some(Fault::Cut) if self.say.is_none() => Some("`cut` needs `say`"),
            Some(Fault::Cut) if self.action.is_some() => Some("`cut` drops the reply before its action is sent"),
            None if !replies => Some("nothing to do: give it `say`, `think`, an action, `fail` or `stall`"),
            _ => None,
        }
    }
}

fn at_most_one<T, const N: usize>(keys: [(&str, Option<T>); N]) -> Result<Option<T>, String> {
    let mut given = keys.into_iter().filter_map(|(key, value)| Some((key, value?)));
    match (given.next(), given.next()) {
        (Some((first, _)), Some((second, _))) => Err(format!("`{first}` and `{second}` cannot share a step")),
        (only, _) => Ok(only.map(|(_, value)| value)),
    }
}
