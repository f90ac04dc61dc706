//! The four wire formats.

mod anthropic;
mod chat;
mod gemini;
mod responses;

use serde_json::Value;

use crate::{Tokens, reply::Reply, request::Request};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Api {
    Anthropic,
    Responses,
    Chat,
    Gemini,
}

impl Api {
    /// The API whose model calls go to `path`.
    pub fn at(path: &str) -> Option<Api> {
        let endings = [
            ("/messages", Api::Anthropic),
            ("/responses", Api::Responses),
            ("/chat/completions", Api::Chat),
            (":generateContent", Api::Gemini),
            (":streamGenerateContent", Api::Gemini),
        ];
        endings.into_iter().find_map(|(ending, api)| path.ends_with(ending).then_some(api))
    }

    /// The part of `usage` that this API can report.
    pub fn reportable(self, usage: Tokens) -> Tokens {
        match self {
            Api::Anthropic | Api::Responses => usage,
            Api::Chat | Api::Gemini => Tokens { cache_write: 0, ..usage },
        }
    }

    pub fn error(self, status: u16, message: &str) -> Value {
        match self {
            Api::Anthropic => anthropic::error(status, message),
            Api::Responses | Api::Chat => responses::error(status, message),
            Api::Gemini => gemini::error(status, message),
        }
    }
}

/// The answer to a request that only counts tokens, if `path` is one.
pub(crate) fn token_count(path: &str, usage: Tokens) -> Option<Value> {
    if path.ends_with("/count_tokens") {
        Some(serde_json::json!({"input_tokens": usage.input}))
    } else {
        path.ends_with(":countTokens").then(|| serde_json::json!({"totalTokens": usage.input}))
    }
}

/// A reply as it goes on the wire.
#[derive(Default)]
pub(crate) struct Wire {
    pub text: String,
    /// Where the last thought or text delta ends, which is where a fault strikes.
    pub spoken: usize,
}

impl Wire {
    /// `may_break_off` keeps all usage for the end, so that an unfinished reply reports none.
    pub fn encode(request: &Request, reply: &Reply, may_break_off: bool) -> Wire {
        let model = request.model();
        match (request.api, request.streams()) {
            (Api::Anthropic, true) => anthropic::stream(reply, model, may_break_off),
            (Api::Anthropic, false) => Wire::whole(anthropic::message(reply, model)),
            (Api::Responses, true) => responses::stream(reply, model),
            (Api::Responses, false) => Wire::whole(responses::response(reply, model)),
            (Api::Chat, true) => chat::stream(reply, model),
            (Api::Chat, false) => Wire::whole(chat::completion(reply, model)),
            (Api::Gemini, true) => gemini::stream(reply, model),
            (Api::Gemini, false) => Wire::whole(gemini::response(reply, model)),
        }
    }

    fn whole(value: Value) -> Wire {
        let text = value.to_string();
        Wire { spoken: text.floor_char_boundary(text.len() / 2), text }
    }

    /// Adds a server-sent event, named by its `type` if it has one.
    fn event(&mut self, value: Value) {
        if let Some(name) = value["type"].as_str() {
            self.text += &format!("event: {name}\n");
        }
        self.text += &format!("data: {value}\n\n");
    }

    /// Adds an event that goes out ahead of any fault.
    fn speak(&mut self, value: Value) {
        self.event(value);
        self.spoken = self.text.len();
    }
}
