//! A model's reply, before any API gives it a shape.

use serde_json::Value;

use crate::Tokens;

#[derive(Default)]
pub(crate) struct Reply {
    pub thought: Option<String>,
    /// Kept apart, so that a structured answer is not run into the words before it.
    pub texts: Vec<String>,
    pub call: Option<ToolCall>,
    pub usage: Tokens,
}

impl Reply {
    pub fn text(text: impl Into<String>) -> Reply {
        Reply { texts: vec![text.into()], ..Reply::default() }
    }
}

pub(crate) struct ToolCall {
    pub id: String,
    pub name: String,
    /// Only the Responses API has namespaces.
    pub namespace: Option<String>,
    /// An object, or a string for a free-form tool.
    pub input: Value,
}

impl ToolCall {
    pub fn new(name: impl Into<String>, input: Value) -> ToolCall {
        ToolCall { id: new_id("call"), name: name.into(), namespace: None, input }
    }
}

/// Random, because a resumed conversation still holds the ids of an earlier server.
pub(crate) fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::new_v4().simple())
}

/// Splits text into the pieces that are streamed: several even for a short text.
pub(crate) fn deltas(mut text: &str) -> impl Iterator<Item = &str> {
    let size = text.len().div_ceil(3).min(16);
    std::iter::from_fn(move || {
        let (piece, rest) = text.split_at(text.ceil_char_boundary(size));
        text = rest;
        (!piece.is_empty()).then_some(piece)
    })
}
