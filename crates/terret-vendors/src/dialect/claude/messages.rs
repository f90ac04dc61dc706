//! Replies and tool calls. Each arrives up to three times, and is passed on once.

use std::mem::take;

use serde_json::Value;
use terret_protocol::ErrorKind;

use super::{Call, Claude};
use crate::dialect::{
    Action, Fact, Output,
    json::{Lenient, first_text},
};

/// Keys that hold bookkeeping, or what the normalised events already carry. A line with any other is also kept raw.
const LINE_KEYS: &[&str] = &[
    "type",
    "event",
    "message",
    "session_id",
    "parent_tool_use_id",
    "uuid",
    "timestamp",
    "api_message_id",
    "request_id",
    "thinking_display",
    "tool_use_result",
    "tool_result_meta",
];
const MESSAGE_KEYS: &[&str] =
    &["id", "type", "role", "model", "content", "stop_reason", "stop_sequence", "usage", "context_management"];
const BLOCK_KEYS: &[&str] =
    &["type", "text", "thinking", "signature", "id", "name", "input", "tool_use_id", "content", "is_error"];

impl Claude {
    pub(super) fn stream_event(&mut self, line: Value, out: &mut Output) {
        let (event, delta) = (&line["event"], &line["event"]["delta"]);
        let is_repeated_later = match (event["type"].text(), delta["type"].text()) {
            _ if !line["parent_tool_use_id"].is_null() => false,
            ("message_start", _) => {
                self.begin_message(&event["message"], out);
                self.announced = true;
                self.meter.open(&event["message"]["usage"]);
                !event["message"].goes_beyond(MESSAGE_KEYS)
            }
            ("message_delta", _) => {
                self.meter.close(&event["usage"], out);
                matches!(delta["stop_reason"].text(), "end_turn" | "tool_use")
            }
            ("content_block_delta", "text_delta") if delta["text"].is_string() => {
                self.text_streamed = true;
                out.text(delta["text"].text());
                !delta.goes_beyond(BLOCK_KEYS)
            }
            ("content_block_delta", "thinking_delta") if delta["thinking"].is_string() => {
                self.reasoning_streamed = true;
                out.reasoning(delta["thinking"].text());
                !delta.goes_beyond(BLOCK_KEYS)
            }
            ("content_block_delta", kind) => matches!(kind, "input_json_delta" | "signature_delta"),
            ("content_block_start", _) => {
                matches!(event["content_block"]["type"].text(), "text" | "thinking" | "tool_use")
            }
            (kind, _) => matches!(kind, "content_block_stop" | "message_stop"),
        };
        let event_keys = ["type", "index", "delta", "message", "usage", "content_block", "context_management"];
        if !is_repeated_later || line.goes_beyond(LINE_KEYS) || event.goes_beyond(&event_keys) {
            out.raw(line);
        }
    }

    pub(super) fn assistant(&mut self, mut line: Value, out: &mut Output) {
        if line["is_api_error_message"] == true || line["error"].is_string() {
            self.api_error = match line["error"].text() {
                "authentication_failed" => Some(ErrorKind::Auth),
                "billing_error" => Some(ErrorKind::Billing),
                "rate_limit" => Some(ErrorKind::RateLimit),
                _ => None,
            };
            return out.raw(line);
        }
        let is_main = line["parent_tool_use_id"].is_null();
        let message = &line["message"];
        if !is_main {
            self.meter.whole_message(message, out);
        } else if message["id"].text() != self.message {
            // Deltas that no `message_start` announced belong to this message.
            if self.announced || !(self.text_streamed || self.reasoning_streamed) {
                self.begin_message(message, out);
            }
            self.meter.whole_message(message, out);
            (self.message, self.announced) = (message["id"].text().to_owned(), false);
        }
        let is_known = |block: &Value| match block["type"].text() {
            "text" => is_main && block["text"].is_string(),
            "thinking" => is_main && block["thinking"].is_string(),
            "tool_use" => block["id"].is_string() && block["name"].is_string(),
            _ => false,
        };
        let raw = (!is_main || holds_more(&line, is_known)).then(|| line.clone());
        for mut block in blocks(&mut line) {
            match block["type"].text() {
                "text" if is_main && !take(&mut self.text_streamed) => out.text(block["text"].text()),
                "thinking" if is_main && !take(&mut self.reasoning_streamed) => out.reasoning(block["thinking"].text()),
                "tool_use" if block["id"].is_string() => {
                    let (input, id, name) = (block.extract("input"), block["id"].text(), block["name"].text());
                    let kind = self.tools.kind_of(name);
                    if self.calls.insert(id.to_owned(), Call { name: name.to_owned(), kind, denial: None }).is_none() {
                        out.tool_started(id, name, kind, input);
                    }
                }
                _ => {}
            }
        }
        raw.into_iter().for_each(|line| out.raw(line));
    }

    pub(super) fn user(&mut self, mut line: Value, out: &mut Output) {
        let details = &line["tool_use_result"];
        // A command's and a file's details repeat the result. Others, such as an edit's patch, add to it.
        let adds_details = details.is_object() && details.get("stdout").or(details.get("file")).is_none();
        let is_known = |block: &Value| block["type"] == "tool_result" && block["tool_use_id"].is_string();
        let raw = (adds_details || holds_more(&line, is_known)).then(|| line.clone());
        for mut block in blocks(&mut line).filter(is_known) {
            let (content, id) = (block.extract("content"), block["tool_use_id"].text());
            let call = self.calls.remove(id);
            let error = (block["is_error"] == true).then(|| first_text([&content], "the tool failed"));
            let is_rejection = |meta: &Value| meta["id"] == id && meta["permission_decision"]["decision"] == "reject";
            let rejected = !self.interrupted && line["tool_result_meta"].items().iter().any(is_rejection);
            let denial = call.and_then(|call| {
                let is_removed = || self.tools.barred(&call.name, call.kind).map(str::to_owned);
                let is_missing = error.as_ref()?.contains("No such tool available");
                call.denial.or_else(is_removed).or_else(|| self.tools.withheld(&call.name).filter(|_| is_missing))
            });
            match denial.or(error.clone().filter(|_| rejected)) {
                Some(reason) => out.tool_denied(id, reason),
                None => out.tool_finished(id, content, error),
            }
        }
        raw.into_iter().for_each(|line| out.raw(line));
    }

    fn begin_message(&mut self, message: &Value, out: &mut Output) {
        self.message = message["id"].text().to_owned();
        (self.text_streamed, self.reasoning_streamed) = (false, false);
        out.push(Action::NewReply);
        if message["model"] != "<synthetic>" {
            out.push(Action::ModelCall);
            out.learn(Fact::Model, &message["model"]);
        }
    }
}

fn holds_more(line: &Value, is_known: impl Fn(&Value) -> bool) -> bool {
    let (message, content) = (&line["message"], &line["message"]["content"]);
    let has_strange_block = content.items().iter().any(|block| !is_known(block) || block.goes_beyond(BLOCK_KEYS));
    line.goes_beyond(LINE_KEYS) || message.goes_beyond(MESSAGE_KEYS) || !content.is_array() || has_strange_block
}

fn blocks(line: &mut Value) -> impl Iterator<Item = Value> + use<> {
    match line.extract("message").extract("content") {
        Value::Array(blocks) => blocks.into_iter(),
        _ => Vec::new().into_iter(),
    }
}
