//! How a turn ended, and what it used.

use std::collections::HashSet;

use serde_json::Value;
use terret_protocol::{ErrorKind, RunError, Usage};

use super::Claude;
use crate::dialect::{
    Fact, Output, TurnEnd, classify,
    json::{Lenient, first_text},
};

const REMEMBERED_MESSAGES: usize = 1024;

/// Reports each model call as it ends, so that a budget can act, and settles up with the turn's result.
pub(super) struct Meter {
    /// The call in progress, as its `message_start` gave it.
    open: Option<Usage>,
    /// The ids of the latest that were counted, newer and older. A message's lines come close together.
    whole_messages: [HashSet<String>; 2],
    reported_in_turn: Usage,
    /// The session's cost at its last result.
    session_cost: f64,
}

impl Meter {
    pub fn new(before: Usage) -> Self {
        let session_cost = before.cost_usd.unwrap_or(0.0);
        Self { open: None, whole_messages: Default::default(), reported_in_turn: Usage::default(), session_cost }
    }

    pub fn open(&mut self, usage: &Value) {
        self.open = Some(api_usage(usage, Usage::default()));
    }

    pub fn close(&mut self, usage: &Value, out: &mut Output) {
        if let Some(opening) = self.open.take() {
            self.report(api_usage(usage, opening), out);
        }
    }

    /// For a message that was not streamed. Its lines repeat its usage, whose output count is not yet the true one.
    pub fn whole_message(&mut self, message: &Value, out: &mut Output) {
        let (id, [newer, older]) = (message["id"].text(), &mut self.whole_messages);
        if newer.len() >= REMEMBERED_MESSAGES {
            *older = std::mem::take(newer);
        }
        if newer.insert(id.to_owned()) && !older.contains(id) {
            self.report(api_usage(&message["usage"], Usage::default()), out);
        }
    }

    fn report(&mut self, usage: Usage, out: &mut Output) {
        self.reported_in_turn += usage;
        out.usage(usage);
    }

    fn settle(&mut self, result: &Value, out: &mut Output) {
        let session_cost = result["total_cost_usd"].as_f64();
        let turn = match result["model_usage_since_last_result"].as_object() {
            Some(models) => models.values().fold(Usage::default(), |mut sum, model| {
                sum += Usage {
                    input_tokens: model["inputTokens"].count(),
                    output_tokens: model["outputTokens"].count(),
                    cache_read_tokens: model["cacheReadInputTokens"].count(),
                    cache_write_tokens: model["cacheCreationInputTokens"].count(),
                    cost_usd: model["costUSD"].as_f64(),
                    cost_estimated: false,
                };
                sum
            }),
            None => {
                let cost_usd = session_cost.map(|cost| (cost - self.session_cost).max(0.0));
                Usage { cost_usd, ..api_usage(&result["usage"], Usage::default()) }
            }
        };
        self.session_cost = session_cost.unwrap_or(self.session_cost);
        out.usage(turn.since(&self.reported_in_turn));
        // Two results can follow two turns, and then the second covers calls that were reported before the first.
        self.reported_in_turn = self.reported_in_turn.since(&turn);
        self.whole_messages = Default::default();
    }
}

fn api_usage(usage: &Value, earlier: Usage) -> Usage {
    let count = |key: &str, earlier: u64| usage[key].count().max(earlier);
    Usage {
        input_tokens: count("input_tokens", earlier.input_tokens),
        output_tokens: count("output_tokens", earlier.output_tokens),
        cache_read_tokens: count("cache_read_input_tokens", earlier.cache_read_tokens),
        cache_write_tokens: count("cache_creation_input_tokens", earlier.cache_write_tokens),
        ..Usage::default()
    }
}

impl Claude {
    pub(super) fn result(&mut self, mut line: Value, out: &mut Output) {
        self.meter.settle(&line, out);
        let mut end = self.failure(&line).unwrap_or_default();
        if end == TurnEnd::default() {
            out.learn(Fact::Session, &line["session_id"]);
            // The text can be long and the turn's end carries it, so the raw line goes without.
            if line["result"].is_string()
                && let Value::String(text) = line.extract("result")
            {
                end.text = Some(text).filter(|text| !text.is_empty());
            }
            end.structured = line.get("structured_output").filter(|value| !value.is_null()).cloned();
        }
        out.raw(line);
        self.provisional = None;
        if self.background_tasks > 0 && end.error.is_none() && !end.interrupted {
            self.provisional = Some(end);
        } else {
            self.in_turn = false;
            out.end_turn(end);
        }
    }

    fn failure(&mut self, line: &Value) -> Option<TurnEnd> {
        let (subtype, reason) = (line["subtype"].text(), line["terminal_reason"].text());
        let api_error = self.api_error.take();
        if reason.starts_with("aborted") {
            return Some(TurnEnd::interrupted());
        }
        if line["is_error"] != true && !subtype.starts_with("error") {
            return None;
        }
        let errors = line["errors"].items().iter().map(Value::readable).collect::<Vec<_>>().join("; ");
        let message = first_text([&line["result"], &errors.into(), &line["subtype"]], "the CLI reported a failure");
        let kind = match subtype {
            "error_max_turns" | "error_max_budget_usd" => ErrorKind::Budget,
            "error_max_structured_output_retries" => ErrorKind::BadOutput,
            _ if line["startup_failure_reason"] == "resume_target_not_found" => ErrorKind::Resume,
            _ if self.interrupted => return Some(TurnEnd::interrupted()),
            _ => api_error.or(classify(line["api_error_status"].as_u64(), &message)).unwrap_or(ErrorKind::Model),
        };
        Some(TurnEnd { error: Some(RunError::new(kind, message)), ..TurnEnd::default() })
    }
}
