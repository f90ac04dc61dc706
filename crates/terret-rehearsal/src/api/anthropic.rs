//! Anthropic Messages.

use serde_json::{Value, json};

use super::Wire;
use crate::{
    Tokens,
    reply::{Reply, deltas, new_id},
};

const SIGNATURE: &str = "cmVoZWFyc2Fs";

pub fn message(reply: &Reply, model: &str) -> Value {
    envelope(model, blocks(reply).collect(), Some(stop_reason(reply)), reply.usage)
}

pub fn stream(reply: &Reply, model: &str, may_break_off: bool) -> Wire {
    // Like the real API, open with the input counts and a stand-in for the output count.
    let early_usage = match may_break_off {
        true => Tokens::default(),
        false => Tokens { output: reply.usage.output.min(1), ..reply.usage },
    };
    let mut wire = Wire::default();
    wire.speak(json!({"type": "message_start", "message": envelope(model, Vec::new(), None, early_usage)}));
    for (index, block) in blocks(reply).enumerate() {
        stream_block(&mut wire, index, block);
    }
    let delta = json!({"stop_reason": stop_reason(reply), "stop_sequence": null});
    wire.event(json!({"type": "message_delta", "delta": delta, "usage": usage(reply.usage)}));
    wire.event(json!({"type": "message_stop"}));
    wire
}

pub fn error(status: u16, message: &str) -> Value {
    let kind = match status {
        401 => "authentication_error",
        402 => "billing_error",
        403 => "permission_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        529 => "overloaded_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    json!({"type": "error", "error": {"type": kind, "message": message}})
}

fn stream_block(wire: &mut Wire, index: usize, mut block: Value) {
    let start = |block: &Value| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta = |delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
    if block["type"] == "tool_use" {
        let input = std::mem::replace(&mut block["input"], json!({}));
        wire.event(start(&block));
        wire.event(delta(json!({"type": "input_json_delta", "partial_json": input.to_string()})));
    } else {
        let kind = if block["type"] == "thinking" { "thinking" } else { "text" };
        let words = std::mem::replace(&mut block[kind], json!(""));
        wire.event(start(&block));
        for piece in deltas(words.as_str().unwrap_or_default()) {
            wire.speak(delta(json!({"type": format!("{kind}_delta"), kind: piece})));
        }
        if kind == "thinking" {
            wire.event(delta(json!({"type": "signature_delta", "signature": SIGNATURE})));
        }
    }
    wire.event(json!({"type": "content_block_stop", "index": index}));
}

fn blocks(reply: &Reply) -> impl Iterator<Item = Value> {
    let thought =
        reply.thought.iter().map(|text| json!({"type": "thinking", "thinking": text, "signature": SIGNATURE}));
    let texts = reply.texts.iter().map(|text| json!({"type": "text", "text": text}));
    let call = reply
        .call
        .iter()
        .map(|call| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.input}));
    thought.chain(texts).chain(call)
}

fn envelope(model: &str, content: Vec<Value>, stop_reason: Option<&str>, tokens: Tokens) -> Value {
    json!({
        "id": new_id("msg"), "type": "message", "role": "assistant", "model": model, "content": content,
        "stop_reason": stop_reason, "stop_sequence": null, "usage": usage(tokens),
    })
}

fn stop_reason(reply: &Reply) -> &'static str {
    if reply.call.is_some() { "tool_use" } else { "end_turn" }
}

fn usage(tokens: Tokens) -> Value {
    json!({
        "input_tokens": tokens.input,
        "cache_read_input_tokens": tokens.cache_read,
        "cache_creation_input_tokens": tokens.cache_write,
        "output_tokens": tokens.output,
    })
}
