//! OpenAI Responses.

use serde_json::{Value, json};

use super::Wire;
use crate::reply::{Reply, ToolCall, deltas, new_id};

pub fn response(reply: &Reply, model: &str) -> Value {
    let thought = reply.thought.iter().map(
        |text| json!({"type": "reasoning", "id": new_id("rs"), "summary": [{"type": "summary_text", "text": text}]}),
    );
    let texts = reply.texts.iter().map(|text| {
        let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
        json!({"type": "message", "id": new_id("msg"), "role": "assistant", "content": content})
    });
    let output: Vec<_> = thought.chain(texts).chain(reply.call.iter().map(call_item)).collect();
    let tokens = reply.usage;
    json!({
        "id": new_id("resp"), "object": "response", "created_at": 0, "model": model, "status": "completed",
        "output": output,
        "usage": {
            "input_tokens": tokens.prompt(),
            "input_tokens_details": {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write},
            "output_tokens": tokens.output,
            "output_tokens_details": {"reasoning_tokens": tokens.reasoning()},
            "total_tokens": tokens.prompt() + tokens.output,
        },
    })
}

pub fn stream(reply: &Reply, model: &str) -> Wire {
    let response = response(reply, model);
    let opening = json!({"id": response["id"], "created_at": 0, "model": model, "status": "in_progress"});
    let mut wire = Wire::default();
    wire.speak(json!({"type": "response.created", "response": opening}));
    for (index, item) in response["output"].as_array().into_iter().flatten().enumerate() {
        stream_item(&mut wire, index, item);
    }
    wire.event(json!({"type": "response.completed", "response": response}));
    wire
}

pub fn error(status: u16, message: &str) -> Value {
    let (kind, code) = match status {
        401 => ("invalid_request_error", Some("invalid_api_key")),
        429 => ("rate_limit_error", Some("rate_limit_exceeded")),
        500.. => ("server_error", None),
        _ => ("invalid_request_error", None),
    };
    json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
}

fn stream_item(wire: &mut Wire, index: usize, item: &Value) {
    let whole = |kind: &str, item: &Value| json!({"type": kind, "output_index": index, "item": item});
    let spoken = [("summary", "response.reasoning_summary_text"), ("content", "response.output_text")];
    if let Some((list, events)) = spoken.into_iter().find(|(list, _)| item.get(list).is_some()) {
        let part = |phase: &str, key: &str, text: &str| {
            json!({
                "type": format!("{events}.{phase}"), "output_index": index, "item_id": item["id"],
                format!("{list}_index"): 0, key: text,
            })
        };
        let mut empty = item.clone();
        empty[list] = json!([]);
        wire.event(whole("response.output_item.added", &empty));
        let text = item[list][0]["text"].as_str().unwrap_or_default();
        deltas(text).for_each(|piece| wire.speak(part("delta", "delta", piece)));
        wire.event(part("done", "text", text));
    } else {
        wire.event(whole("response.output_item.added", item));
    }
    wire.event(whole("response.output_item.done", item));
}

fn call_item(call: &ToolCall) -> Value {
    let (kind, key, input) = match &call.input {
        Value::String(text) => ("custom_tool_call", "input", text.clone()),
        arguments => ("function_call", "arguments", arguments.to_string()),
    };
    let mut item = json!({
        "type": kind, "id": new_id("fc"), "call_id": call.id, "name": call.name, key: input, "status": "completed",
    });
    if let Some(namespace) = &call.namespace {
        item["namespace"] = json!(namespace);
    }
    item
}
