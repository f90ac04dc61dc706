//! Gemini CLI's use of the protocol.

use serde_json::Value;
use terret_protocol::Usage;

use super::agent::{Agent, turn_usage};
use crate::{
    Job,
    dialect::{Action, Output, TurnEnd, json::Lenient},
    mcp,
};

#[derive(Default)]
pub(super) struct Gemini {
    /// The turn's calls so far. Only its end splits them into input and output.
    unsettled: u64,
}

impl Agent for Gemini {
    fn tool_name(&self, _: &Job, call: &Value) -> String {
        let id = call["toolCallId"].text();
        id.rsplit_once("__").or(id.split_once('-')).map_or(id, |(name, _)| name).to_owned()
    }

    /// As in `[Retry 1/10] ... Retrying in 5s...`.
    fn retry_in(&self, thought: &str) -> Option<(u64, u64)> {
        let attempt = thought.trim_start().strip_prefix("[Retry ")?.split('/').next()?.parse().ok()?;
        let seconds =
            thought.rsplit_once("Retrying in ").and_then(|(_, rest)| rest.split('s').next()?.parse::<f64>().ok());
        Some((attempt, (seconds.unwrap_or(0.0) * 1000.0) as u64))
    }

    /// A thought with no subject begins with an empty heading.
    fn thought_in<'a>(&self, text: &'a str) -> &'a str {
        text.trim_prefix("****\n")
    }

    fn usage_update(&mut self, update: &Value, out: &mut Output) {
        self.unsettled = self.unsettled.saturating_add(update["used"].count());
        out.push(Action::ModelCall);
        out.push(Action::Unsettled(self.unsettled));
    }

    fn end_turn(&mut self, end: TurnEnd, result: &Value, out: &mut Output) {
        if result["usage"].is_object() {
            self.unsettled = 0;
            out.push(Action::Unsettled(0));
            out.usage(turn_usage(&result["usage"]));
        }
        self.exited(out);
        out.end_turn(end);
    }

    fn stderr(&mut self, line: &str, out: &mut Output) {
        if line.contains("MCP issues detected") {
            out.note("An MCP server failed to start. Gemini CLI does not say which.");
        }
    }

    fn lingers(&self, job: &Job) -> bool {
        mcp::servers(job).next().is_some()
    }

    fn exited(&mut self, out: &mut Output) {
        let input_tokens = std::mem::take(&mut self.unsettled);
        if input_tokens > 0 {
            out.push(Action::Unsettled(0));
            out.usage(Usage { input_tokens, ..Usage::default() });
            out.note("Gemini CLI gives only a total for a turn that did not finish, so all its tokens count as input.");
        }
    }
}
