//! Folds a run's events into its result. A live run and the recovery of a dead one share it.

use std::collections::HashMap;

use serde_json::Value;
use terret_protocol::{
    DeniedTool, Event, EventBody, FinishReason, RunError, RunResult, Status, Timestamp, ToolCall, ToolKind,
};
use terret_vendors::dialect::Fact;

pub(crate) struct Tally {
    /// Without its tool calls, which stay in the store so that memory does not grow with a run.
    pub result: RunResult,
    pub seq: u64,
    /// Each call's place in the order of starting, its name and its kind.
    open_tools: HashMap<String, (u64, String, ToolKind)>,
    /// The next text begins a new reply.
    pub reply_is_over: bool,
}

impl Tally {
    pub fn new(result: RunResult) -> Self {
        Self { result, seq: 0, open_tools: HashMap::new(), reply_is_over: false }
    }

    /// Returns whether the stored summary is now out of date.
    pub fn apply(&mut self, event: EventBody, at: Timestamp) -> bool {
        self.seq += 1;
        let result = &mut self.result;
        match event {
            EventBody::RunStarted { .. } => result.status = Status::Running,
            EventBody::AssistantTextDelta { text } => {
                if std::mem::take(&mut self.reply_is_over) {
                    result.final_text.clear();
                }
                result.final_text += &text;
                return false;
            }
            EventBody::ApiRetry { .. } if !self.reply_is_over => {
                result.final_text.clear();
                return false;
            }
            EventBody::ToolCallStarted { tool_call_id, name, tool_kind, .. } => {
                self.reply_is_over = true;
                self.open_tools.insert(tool_call_id, (self.seq, name, tool_kind));
                return false;
            }
            EventBody::ToolCallFinished { tool_call_id, error, denied, .. } => {
                let (_, name, tool_kind) = self.open_tools.remove(&tool_call_id).unwrap_or_default();
                if !denied {
                    return false;
                }
                result.denied_tools.push(DeniedTool {
                    tool_call_id,
                    name,
                    tool_kind,
                    reason: error.unwrap_or_default(),
                });
            }
            EventBody::Usage(usage) => result.usage += usage,
            EventBody::ApprovalRequested { approval_id, .. } => result.pending_approvals.push(approval_id),
            EventBody::ApprovalResolved { approval_id, .. } => result.pending_approvals.retain(|id| *id != approval_id),
            EventBody::TurnFinished { .. } => {
                self.reply_is_over = true;
                return false;
            }
            EventBody::RunFinished { reason, result_text, error } => {
                (result.status, result.finish_reason, result.error) = (Status::Finished, Some(reason), error);
                (result.final_text, result.ended_at) = (result_text.unwrap_or_default(), Some(at));
                result.pending_approvals.clear();
            }
            _ => return false,
        }
        true
    }

    pub fn has_open_tools(&self) -> bool {
        !self.open_tools.is_empty()
    }

    /// An ending for each call that has none.
    pub fn unfinished_tools(&self) -> Vec<EventBody> {
        let mut open: Vec<(u64, &String)> = self.open_tools.iter().map(|(id, (seq, ..))| (*seq, id)).collect();
        open.sort_unstable();
        let close = |(_, id): (u64, &String)| EventBody::ToolCallFinished {
            tool_call_id: id.clone(),
            output: Value::Null,
            error: Some("The call had not finished when the turn ended.".into()),
            denied: false,
        };
        open.into_iter().map(close).collect()
    }

    /// The events that end a run from here, so that each has one first and one last event however it ends.
    pub fn closing_events(&mut self, reason: FinishReason, error: Option<RunError>) -> Vec<EventBody> {
        let (vendor, model) = (self.result.vendor.clone(), self.result.model.clone());
        let started = EventBody::RunStarted { vendor, model, session_id: self.result.vendor_session_id.clone() };
        let result_text = Some(std::mem::take(&mut self.result.final_text)).filter(|text| !text.is_empty());
        let finished = EventBody::RunFinished { reason, result_text, error };
        (self.seq == 0).then_some(started).into_iter().chain(self.unfinished_tools()).chain([finished]).collect()
    }
}

/// Returns whether it was news.
pub(crate) fn learn(result: &mut RunResult, fact: Fact) -> bool {
    let (field, value) = match fact {
        Fact::Session(session) => (&mut result.vendor_session_id, session),
        Fact::Model(model) => (&mut result.model, model),
        Fact::Version(version) => (&mut result.vendor_version, version),
        Fact::PaidBy(payer) => (&mut result.paid_by, payer),
    };
    field.replace(value) != *field
}

/// Pairs the starts and ends of tool calls.
#[derive(Default)]
pub(crate) struct ToolCalls {
    open: HashMap<String, ToolCall>,
    finished: Vec<ToolCall>,
}

impl ToolCalls {
    pub fn apply(&mut self, Event { body, at, .. }: Event) {
        match body {
            EventBody::ToolCallStarted { tool_call_id, name, tool_kind, input } => {
                let (id, output) = (tool_call_id.clone(), Value::Null);
                let call = ToolCall {
                    tool_call_id,
                    name,
                    tool_kind,
                    input,
                    output,
                    error: None,
                    started_at: at,
                    finished_at: None,
                };
                self.open.insert(id, call);
            }
            EventBody::ToolCallFinished { tool_call_id, output, error, .. } => {
                let call = self.open.remove(&tool_call_id);
                self.finished.extend(call.map(|call| ToolCall { output, error, finished_at: Some(at), ..call }));
            }
            _ => {}
        }
    }

    /// In order of completion, and then those that are still running.
    pub fn into_list(self) -> Vec<ToolCall> {
        let mut open: Vec<ToolCall> = self.open.into_values().collect();
        open.sort_by_key(|call| call.started_at);
        self.finished.into_iter().chain(open).collect()
    }
}
