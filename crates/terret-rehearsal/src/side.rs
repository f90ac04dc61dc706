//! The requests that a CLI makes for itself, outside the conversation.

use serde_json::{Value, json};

use crate::{api::Api, reply::Reply, request::Request};

/// How the system prompts of side requests begin. Offering no tools proves nothing: a main call may do so too.
const SYSTEM_OPENINGS: &[&str] =
    &["You are a title generator", "You are a helpful AI assistant tasked with summarizing conversations"];

/// How the last user message begins in side requests that reuse the conversation's own prompt and tools.
const MESSAGE_OPENINGS: &[&str] = &["[SUGGESTION MODE:", "CRITICAL: Respond with TEXT ONLY."];

/// Where each API puts the schema that a reply must fit.
const SCHEMA_POINTERS: &[&str] = &[
    "/output_config/format/schema",
    "/text/format/schema",
    "/response_format/json_schema/schema",
    "/generationConfig/responseJsonSchema",
];

const WORDS: &str = "Rehearsal";

/// A plausible reply, if this is a side request.
pub(crate) fn reply(request: &Request) -> Option<Reply> {
    is_side(request).then(|| match SCHEMA_POINTERS.iter().find_map(|pointer| request.body.pointer(pointer)) {
        Some(schema) => Reply::text(instance(schema).to_string()),
        None => Reply::text(WORDS),
    })
}

fn is_side(request: &Request) -> bool {
    match request.api {
        // Gemini CLI streams the conversation and nothing else.
        Api::Gemini => !request.streams(),
        Api::Responses => is_codex_side(request),
        Api::Anthropic | Api::Chat => {
            let is_probe = request.body["max_tokens"] == 1;
            let last_message = request.user_messages().next_back().into_iter().flatten();
            // Claude Code gives a schema in this way only when it names a session.
            is_probe
                || request.body.pointer(SCHEMA_POINTERS[0]).is_some()
                || opens_with(request.system(), SYSTEM_OPENINGS)
                || opens_with(last_message, MESSAGE_OPENINGS)
        }
    }
}

fn is_codex_side(request: &Request) -> bool {
    let metadata = request.body["client_metadata"]["x-codex-turn-metadata"].as_str().unwrap_or_default();
    let metadata: Value = serde_json::from_str(metadata).unwrap_or_default();
    let differs = |key: &str, main: &str| metadata[key].as_str().is_some_and(|value| value != main);
    differs("request_kind", "turn") || differs("thread_source", "user")
}

fn opens_with<'a>(mut texts: impl Iterator<Item = &'a str>, openings: &[&str]) -> bool {
    texts.any(|text| openings.iter().any(|opening| text.trim_start().starts_with(opening)))
}

/// The mildest value that fits a schema: the lowest score, the first choice, no alarm.
fn instance(schema: &Value) -> Value {
    if let Some(first) = schema["enum"].get(0) {
        return first.clone();
    }
    match schema["type"].as_str().unwrap_or_default().to_ascii_lowercase().as_str() {
        "object" => {
            let properties = schema["properties"].as_object().into_iter().flatten();
            Value::Object(properties.map(|(name, schema)| (name.clone(), instance(schema))).collect())
        }
        "array" => json!([]),
        "boolean" => json!(false),
        // Gemini CLI's routing score starts at 1.
        "integer" => json!(1),
        "number" => json!(0),
        _ => json!(WORDS),
    }
}
