//! The Gemini API.

use serde_json::{Value, json};

use super::Wire;
use crate::reply::{Reply, deltas};

pub fn response(reply: &Reply, model: &str) -> Value {
    let text = json!({"text": reply.texts.join("\n")});
    last_chunk(reply, model, thought(reply).into_iter().chain([text]).chain(call(reply)).collect())
}

pub fn stream(reply: &Reply, model: &str) -> Wire {
    let mut wire = Wire::default();
    // Gemini CLI takes each thought part for a whole thought.
    if let Some(part) = thought(reply) {
        wire.speak(chunk(model, vec![part]));
    }
    for piece in deltas(&reply.texts.join("\n")) {
        wire.speak(chunk(model, vec![json!({"text": piece})]));
    }
    wire.event(last_chunk(reply, model, vec![call(reply).unwrap_or(json!({"text": ""}))]));
    wire
}

pub fn error(status: u16, message: &str) -> Value {
    let name = match status {
        401 => "UNAUTHENTICATED",
        403 => "PERMISSION_DENIED",
        404 => "NOT_FOUND",
        429 => "RESOURCE_EXHAUSTED",
        503 => "UNAVAILABLE",
        504 => "DEADLINE_EXCEEDED",
        500.. => "INTERNAL",
        _ => "INVALID_ARGUMENT",
    };
    json!({"error": {"code": status, "message": message, "status": name}})
}

fn thought(reply: &Reply) -> Option<Value> {
    reply.thought.as_ref().map(|text| json!({"text": text, "thought": true}))
}

fn call(reply: &Reply) -> Option<Value> {
    reply.call.as_ref().map(|call| json!({"functionCall": {"id": call.id, "name": call.name, "args": call.input}}))
}

fn chunk(model: &str, parts: Vec<Value>) -> Value {
    json!({"candidates": [{"index": 0, "content": {"role": "model", "parts": parts}}], "modelVersion": model})
}

fn last_chunk(reply: &Reply, model: &str, parts: Vec<Value>) -> Value {
    let tokens = reply.usage;
    let mut chunk = chunk(model, parts);
    chunk["candidates"][0]["finishReason"] = json!("STOP");
    chunk["usageMetadata"] = json!({
        "promptTokenCount": tokens.prompt(),
        "cachedContentTokenCount": tokens.cache_read,
        "candidatesTokenCount": tokens.output - tokens.reasoning(),
        "thoughtsTokenCount": tokens.reasoning(),
        "totalTokenCount": tokens.prompt() + tokens.output,
    });
    chunk
}
