//! Lenient reading of what vendors print: a field that is missing, or of a new type, reads as empty.

use serde_json::Value;

use super::Output;

impl Output {
    /// Decodes a frame, or reports it in a note. Bad bytes cost only themselves.
    pub fn decode(&mut self, frame: &[u8]) -> Option<Value> {
        let decoded = parse(frame);
        if decoded.is_none() {
            self.note(format!("parse error: {}", String::from_utf8_lossy(frame)));
        }
        decoded
    }

    /// Like [`decode`](Self::decode), and passes over the closing line of OpenAI-style event streams.
    pub(super) fn decode_event(&mut self, frame: &[u8]) -> Option<Value> {
        if frame == b"[DONE]" { None } else { self.decode(frame) }
    }

    /// Like [`decode`](Self::decode), and passes on raw what is not an object.
    pub(super) fn decode_object(&mut self, frame: &[u8]) -> Option<Value> {
        let value = self.decode(frame)?;
        if value.is_object() {
            return Some(value);
        }
        self.raw(value);
        None
    }
}

pub(crate) fn parse(frame: &[u8]) -> Option<Value> {
    let mended = || serde_json::from_str(&without_lone_surrogates(&String::from_utf8_lossy(frame))).ok();
    serde_json::from_slice(frame).ok().or_else(mended)
}

/// JavaScript programs print half a surrogate pair when they cut a string inside an emoji.
fn without_lone_surrogates(text: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut mended = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(at) = rest.find('\\') {
        mended += &rest[..at];
        rest = &rest[at..];
        let (kept, length) = match (unit(rest), rest.get(6..).and_then(unit)) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => (&rest[..12], 12),
            (Some(0xD800..0xE000), _) => ("\u{fffd}", 6),
            _ if rest.starts_with("\\\\") => ("\\\\", 2),
            _ => ("\\", 1),
        };
        mended += kept;
        rest = &rest[length..];
    }
    mended + rest
}

pub(crate) trait Lenient {
    fn text(&self) -> &str;
    fn count(&self) -> u64;
    fn items(&self) -> &[Value];
    /// Takes a field out of an object.
    fn extract(&mut self, key: &str) -> Value;
    /// It is not an object, or has a key outside `known`.
    fn goes_beyond(&self, known: &[&str]) -> bool;
    /// For a person: a string itself, the texts of a list of blocks, or JSON.
    fn readable(&self) -> String;
}

impl Lenient for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn count(&self) -> u64 {
        self.as_u64().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map(Vec::as_slice).unwrap_or_default()
    }

    fn extract(&mut self, key: &str) -> Value {
        self.as_object_mut().and_then(|object| object.shift_remove(key)).unwrap_or_default()
    }

    fn goes_beyond(&self, known: &[&str]) -> bool {
        self.as_object().is_none_or(|object| object.keys().any(|key| !known.contains(&key.as_str())))
    }

    fn readable(&self) -> String {
        match self {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            Value::Array(blocks) if !blocks.is_empty() && blocks.iter().all(|block| block["text"].is_string()) => {
                blocks.iter().map(|block| block["text"].text()).collect::<Vec<_>>().join("\n")
            }
            other => other.to_string(),
        }
    }
}

/// The first of these that says something.
pub(crate) fn first_text<const N: usize>(values: [&Value; N], otherwise: &str) -> String {
    values.into_iter().map(Value::readable).find(|text| !text.is_empty()).unwrap_or_else(|| otherwise.to_owned())
}
