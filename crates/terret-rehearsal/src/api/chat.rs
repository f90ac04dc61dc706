//! OpenAI Chat Completions.

use serde_json::{Value, json};

use super::Wire;
use crate::{
    Tokens,
    reply::{Reply, ToolCall, deltas, new_id},
};

pub fn completion(reply: &Reply, model: &str) -> Value {
    let message = json!({
        "role": "assistant", "content": reply.texts.join("\n"), "reasoning_content": reply.thought,
        "tool_calls": reply.call.as_ref().map(tool_calls),
    });
    json!({
        "id": new_id("chatcmpl"), "object": "chat.completion", "created": 0, "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason(reply)}],
        "usage": usage(reply.usage),
    })
}

pub fn stream(reply: &Reply, model: &str) -> Wire {
    let id = new_id("chatcmpl");
    let chunk = |delta: Value| {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": null});
        json!({"id": id, "object": "chat.completion.chunk", "created": 0, "model": model, "choices": [choice]})
    };
    let mut wire = Wire::default();
    wire.speak(chunk(json!({"role": "assistant"})));
    for piece in reply.thought.iter().flat_map(|thought| deltas(thought)) {
        wire.speak(chunk(json!({"reasoning_content": piece})));
    }
    for piece in deltas(&reply.texts.join("\n")) {
        wire.speak(chunk(json!({"content": piece})));
    }
    if let Some(call) = &reply.call {
        wire.event(chunk(json!({"tool_calls": tool_calls(call)})));
    }
    let mut last = chunk(json!({}));
    last["choices"][0]["finish_reason"] = json!(finish_reason(reply));
    last["usage"] = usage(reply.usage);
    wire.event(last);
    wire.text += "data: [DONE]\n\n";
    wire
}

fn tool_calls(call: &ToolCall) -> Value {
    let function = json!({"name": call.name, "arguments": call.input.to_string()});
    json!([{"index": 0, "id": call.id, "type": "function", "function": function}])
}

fn finish_reason(reply: &Reply) -> &'static str {
    if reply.call.is_some() { "tool_calls" } else { "stop" }
}

fn usage(tokens: Tokens) -> Value {
    json!({
        "prompt_tokens": tokens.prompt(),
        "prompt_tokens_details": {"cached_tokens": tokens.cache_read},
        "completion_tokens": tokens.output,
        "completion_tokens_details": {"reasoning_tokens": tokens.reasoning()},
        "total_tokens": tokens.prompt() + tokens.output,
    })
}
