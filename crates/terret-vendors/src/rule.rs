//! The rules of the `mapped` dialect.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use terret_protocol::{Refusal, ToolKind, is_default, wire_name};

/// Turns matching frames into an event. Every rule that matches applies, in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// JSON pointers, each with the value that it must have. A list means any of its values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when: BTreeMap<String, Value>,
    /// Like `when`, but one match rules the frame out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unless: BTreeMap<String, Value>,
    /// JSON pointers, each with the text that its string must begin with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub starts_with: BTreeMap<String, String>,
    pub emit: Emit,
    /// The event's fields. A string that begins with `/` is a JSON pointer, and any other value is itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub with: BTreeMap<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Emit {
    /// More of the current reply.
    Text,
    /// A whole reply.
    Reply,
    Reasoning,
    ToolStarted,
    ToolFinished,
    /// The usage of one model call.
    Usage,
    /// The usage of the whole conversation so far.
    TotalUsage,
    Retry,
    Note,
    /// The conversation's id, and the model.
    Session,
    /// The turn succeeded.
    Finished,
    /// The turn failed.
    Failed,
    /// The frame means nothing, and is not kept.
    Ignore,
}

impl Emit {
    /// The fields that it must have, and those that it may.
    fn fields(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::Text | Self::Reply | Self::Reasoning | Self::Note => (&["text"], &[]),
            Self::ToolStarted => (&["id", "name"], &["kind", "input"]),
            Self::ToolFinished => (&["id"], &["name", "kind", "input", "output", "error", "exit_code", "denied"]),
            Self::Usage | Self::TotalUsage => (
                &[],
                &["input", "output", "reasoning", "cache_read", "cache_write", "input_includes_cache", "cost_usd"],
            ),
            Self::Retry => (&[], &["text", "attempt", "delay_ms"]),
            Self::Session => (&[], &["id", "model"]),
            Self::Finished => (&[], &["text"]),
            Self::Failed => (&[], &["text", "status"]),
            Self::Ignore => (&[], &[]),
        }
    }

    fn takes(self, field: &str, value: &Value) -> bool {
        match (self, field) {
            _ if value.is_null() => true,
            (_, "denied" | "input_includes_cache") => value.is_boolean(),
            (_, "cost_usd") => value.is_number(),
            (_, "exit_code") => value.is_i64(),
            (Self::Usage | Self::TotalUsage, _) | (_, "attempt" | "delay_ms" | "status") => value.is_u64(),
            (Self::Session, _) | (_, "kind") => value.is_string(),
            _ => true,
        }
    }
}

impl Rule {
    pub(crate) fn matches(&self, frame: &Value) -> bool {
        let holds = |(pointer, wanted): (&String, &Value)| {
            let options = wanted.as_array().map_or(std::slice::from_ref(wanted), Vec::as_slice);
            frame.pointer(pointer).is_some_and(|found| options.contains(found))
        };
        let begins = |(pointer, start): (&String, &String)| {
            frame.pointer(pointer).and_then(Value::as_str).is_some_and(|text| text.starts_with(start))
        };
        self.when.iter().all(holds) && self.starts_with.iter().all(begins) && !self.unless.iter().any(holds)
    }

    /// Null if the rule has no such field, or the frame nothing at its pointer.
    pub(crate) fn field<'a>(&'a self, name: &str, frame: &'a Value) -> &'a Value {
        let given = self.with.get(name).unwrap_or(&Value::Null);
        as_pointer(given).map_or(given, |pointer| frame.pointer(pointer).unwrap_or(&Value::Null))
    }

    /// The parts of a frame that the rule accounts for. A value of a type that its field cannot take is not one.
    pub(crate) fn pointers<'a>(&'a self, frame: &'a Value) -> impl Iterator<Item = &'a str> {
        let read = self.with.iter().filter(|(name, _)| self.emit.takes(name, self.field(name, frame)));
        self.when.keys().map(String::as_str).chain(read.filter_map(|(_, given)| as_pointer(given)))
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        let conditions = (self.when.keys().map(|pointer| ("when", pointer)))
            .chain(self.unless.keys().map(|pointer| ("unless", pointer)))
            .chain(self.starts_with.keys().map(|pointer| ("starts_with", pointer)));
        for (field, pointer) in conditions {
            check_pointer(pointer).map_err(|message| Refusal::new(field, message))?;
        }
        let (required, optional) = self.emit.fields();
        let known = [required, optional].concat();
        let emit = wire_name(self.emit);
        if let Some(name) = self.with.keys().find(|name| !known.contains(&name.as_str())) {
            return Err(Refusal::new("with", format!("`{emit}` has no field `{name}`")).suggest(name, known));
        }
        if let Some(name) = required.iter().find(|name| !self.with.contains_key(**name)) {
            return Err(Refusal::new("with", format!("`{emit}` needs the field `{name}`")));
        }
        match self.with.get("kind").and_then(Value::as_str) {
            Some(kind) if !kind.starts_with('/') && ToolKind::from_name(kind).is_none() => {
                let refusal = Refusal::new("with.kind", format!("`{kind}` is not a kind of tool"));
                Err(refusal.suggest(kind, ToolKind::ALL.map(ToolKind::name)))
            }
            _ => Ok(()),
        }
    }
}

fn as_pointer(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| text.starts_with('/'))
}

pub(crate) fn check_pointer(pointer: &str) -> Result<(), String> {
    if pointer.starts_with('/') {
        return Ok(());
    }
    Err(format!("`{pointer}` is not a JSON pointer, which begins with `/`"))
}
