//! What a dialect asks of the run that drives it.

use std::{path::PathBuf, time::Duration};

use serde_json::Value;
use terret_protocol::{ErrorKind, EventBody, RunError, ToolKind, Usage, VendorName};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Event(EventBody),
    /// The text that follows is a new reply, which replaces the last as the final text.
    NewReply,
    /// The main agent has called its model once more.
    ModelCall,
    /// For a CLI that reports a call only after its tools have run: the call had tools, so another follows.
    CallsAgain,
    /// Tokens of this turn that no `usage` event holds yet. They count against the budget.
    Unsettled(u64),
    Learn(Fact),
    Ask(Question),
    /// The CLI no longer waits for the answer to the question with this id.
    Withdraw(Value),
    /// The CLI has begun a further turn of its own accord.
    TurnBegan,
    TurnEnded(TurnEnd),
    Write(Vec<u8>),
    CloseStdin,
    /// The CLI would not exit by itself.
    Terminate,
    ReadFile {
        path: PathBuf,
        offset: u64,
    },
    /// Reads server-sent events.
    Subscribe(Endpoint),
    /// A GET, or with a body a POST.
    Fetch(Endpoint, Option<Value>),
    /// Replaces any earlier timer.
    Timer(Duration),
}

/// Something for the run's result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fact {
    Session(String),
    Model(String),
    Version(String),
    PaidBy(String),
}

/// A tool call that waits for permission.
#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    /// Whatever the dialect needs in order to answer.
    pub id: Value,
    pub tool_call_id: String,
    pub name: String,
    pub kind: ToolKind,
    pub input: Value,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TurnEnd {
    /// The last reply. `None` means the text since the last [`Action::NewReply`].
    pub text: Option<String>,
    pub structured: Option<Value>,
    pub error: Option<RunError>,
    /// The turn was cut short from outside.
    pub interrupted: bool,
}

impl TurnEnd {
    pub fn failed(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { error: Some(RunError::new(kind, message)), ..Self::default() }
    }

    pub fn interrupted() -> Self {
        Self { interrupted: true, ..Self::default() }
    }
}

/// A path of the HTTP server on the CLI's own loopback port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub port: u16,
    pub path: String,
    pub authorization: String,
}

/// The actions of one read, in order.
#[derive(Debug)]
pub struct Output {
    vendor: VendorName,
    actions: Vec<Action>,
}

impl Output {
    pub fn new(vendor: VendorName) -> Self {
        Self { vendor, actions: Vec::new() }
    }

    pub fn take(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    pub fn push(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn event(&mut self, event: EventBody) {
        self.push(Action::Event(event));
    }

    /// More of the main agent's reply. Adjacent pieces become one event.
    pub fn text(&mut self, more: &str) {
        match self.actions.last_mut() {
            Some(Action::Event(EventBody::AssistantTextDelta { text })) => text.push_str(more),
            _ if more.is_empty() => {}
            _ => self.event(EventBody::AssistantTextDelta { text: more.to_owned() }),
        }
    }

    pub fn reasoning(&mut self, more: &str) {
        match self.actions.last_mut() {
            Some(Action::Event(EventBody::ReasoningDelta { text })) => text.push_str(more),
            _ if more.is_empty() => {}
            _ => self.event(EventBody::ReasoningDelta { text: more.to_owned() }),
        }
    }

    pub fn tool_started(&mut self, id: &str, name: &str, tool_kind: ToolKind, input: Value) {
        self.event(EventBody::ToolCallStarted { tool_call_id: id.to_owned(), name: name.to_owned(), tool_kind, input });
    }

    pub fn tool_finished(&mut self, id: &str, output: Value, error: Option<String>) {
        self.event(EventBody::ToolCallFinished { tool_call_id: id.to_owned(), output, error, denied: false });
    }

    pub fn tool_denied(&mut self, id: &str, reason: impl Into<String>) {
        let (tool_call_id, error) = (id.to_owned(), Some(reason.into()));
        self.event(EventBody::ToolCallFinished { tool_call_id, output: Value::Null, error, denied: true });
    }

    pub fn retry(&mut self, attempt: u64, delay_ms: u64, reason: impl Into<String>) {
        self.event(EventBody::ApiRetry { attempt, delay_ms, reason: reason.into() });
    }

    /// An increment. One that holds nothing is left out.
    pub fn usage(&mut self, usage: Usage) {
        if usage.total_tokens() > 0 || usage.cost_usd.is_some_and(|cost| cost > 0.0) {
            self.event(EventBody::Usage(usage));
        }
    }

    pub fn note(&mut self, message: impl Into<String>) {
        self.event(EventBody::note(message));
    }

    pub fn raw(&mut self, payload: Value) {
        self.event(EventBody::RawVendorEvent { vendor: self.vendor.clone(), payload });
    }

    /// Records a fact if `value` is a string that says something.
    pub fn learn(&mut self, fact: fn(String) -> Fact, value: &Value) {
        let known = value.as_str().filter(|text| !text.is_empty());
        self.actions.extend(known.map(|text| Action::Learn(fact(text.to_owned()))));
    }

    pub fn end_turn(&mut self, end: TurnEnd) {
        self.push(Action::TurnEnded(end));
    }

    /// Writes one line of JSON to the CLI.
    pub fn write(&mut self, message: &Value) {
        self.push(Action::Write(format!("{message}\n").into_bytes()));
    }

    pub(crate) fn mcp_failure(&mut self, server: &str, cause: &str) {
        let cause = if cause.is_empty() { String::new() } else { format!(": {cause}") };
        self.note(format!("The MCP server `{server}` failed to start{cause}"));
    }
}
