//! What differs between agents that speak the same protocol. The defaults are the protocol's own meaning.

use serde_json::{Value, json};
use terret_protocol::{Answer, Usage};

use crate::{
    Job, Placeholder,
    dialect::{Delivery, Output, Question, TurnEnd, json::Lenient},
};

pub(super) trait Agent: Send {
    fn initialised(&mut self, _out: &mut Output) {}

    /// Requests to make once the session is open.
    fn preparations(&self, _job: &Job, _session: &str) -> Vec<(&'static str, Value)> {
        Vec::new()
    }

    /// It can take a prompt without anything being missed.
    fn is_ready(&self) -> bool {
        true
    }

    fn begin_turn(&mut self, _session: &str, _out: &mut Output) {}

    /// The tool's own name, from the first that is heard of a call.
    fn tool_name(&self, _job: &Job, call: &Value) -> String {
        crate::dialect::json::first_text([&call["name"], &call["kind"]], "tool")
    }

    /// The first word of a call lacks its input.
    fn announces_early(&self) -> bool {
        false
    }

    /// The attempt and the delay in milliseconds, if this thought is a notice of a retry.
    fn retry_in(&self, _thought: &str) -> Option<(u64, u64)> {
        None
    }

    fn thought_in<'a>(&self, text: &'a str) -> &'a str {
        text
    }

    fn usage_update(&mut self, _update: &Value, _out: &mut Output) {}

    /// Reports the turn's usage, and then ends it.
    fn end_turn(&mut self, end: TurnEnd, result: &Value, out: &mut Output);

    /// Returns whether the question was its own, asked outside the protocol.
    fn answer(&mut self, _question: &Question, _answer: &Answer, _out: &mut Output) -> bool {
        false
    }

    fn stderr(&mut self, _line: &str, _out: &mut Output) {}

    fn receive(&mut self, _delivery: Delivery<'_>, _out: &mut Output) {}

    /// It does not exit when its input ends.
    fn lingers(&self, _job: &Job) -> bool {
        false
    }

    fn exited(&mut self, _out: &mut Output) {}
}

/// An agent of which nothing more is known.
pub(super) struct Standard {
    session_cost: f64,
}

impl Standard {
    pub fn new(job: &Job) -> Self {
        Self { session_cost: job.usage_before.cost_usd.unwrap_or(0.0) }
    }
}

impl Agent for Standard {
    fn preparations(&self, job: &Job, session: &str) -> Vec<(&'static str, Value)> {
        let model = job.request.model.as_ref().filter(|_| !job.definition.uses(Placeholder::Model));
        model.map(|model| ("session/set_model", json!({"sessionId": session, "modelId": model}))).into_iter().collect()
    }

    fn usage_update(&mut self, update: &Value, out: &mut Output) {
        if let Some(cost) = update["cost"]["amount"].as_f64().filter(|_| update["cost"]["currency"] == "USD") {
            let earlier = std::mem::replace(&mut self.session_cost, cost);
            out.usage(Usage { cost_usd: Some((cost - earlier).max(0.0)), ..Usage::default() });
        }
    }

    fn end_turn(&mut self, end: TurnEnd, result: &Value, out: &mut Output) {
        out.usage(turn_usage(&result["usage"]));
        out.end_turn(end);
    }
}

/// Agents disagree on what input and output include, so the total decides.
pub(super) fn turn_usage(usage: &Value) -> Usage {
    let [input, output, thought, read, written, total] =
        ["inputTokens", "outputTokens", "thoughtTokens", "cachedReadTokens", "cachedWriteTokens", "totalTokens"]
            .map(|key| usage[key].count());
    let cached = read.saturating_add(written);
    let includes_cache = input.saturating_add(output).saturating_add(cached) > total && total > 0;
    Usage {
        input_tokens: if includes_cache { input.saturating_sub(cached) } else { input },
        output_tokens: output.saturating_add(thought),
        cache_read_tokens: read,
        cache_write_tokens: written,
        ..Usage::default()
    }
}
