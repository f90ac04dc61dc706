//! Strict decoding of what people write, with errors that name the line, the field and the nearest known key.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Refusal;

/// Editors on Windows put a byte-order mark at the start of a UTF-8 file.
pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

pub fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, Refusal> {
    let mut reader = serde_json::Deserializer::from_str(without_bom(text));
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        let place = format!(" at line {} column {}", error.inner().line(), error.inner().column());
        let message = error.inner().to_string();
        let mut refusal = explain(error.path(), message.strip_suffix(&place).unwrap_or(&message));
        refusal.message += &place;
        refusal
    })?;
    reader.end().map_err(|error| Refusal::new("", error.to_string()))?;
    Ok(value)
}

pub fn from_toml<T: DeserializeOwned>(text: &str) -> Result<T, Refusal> {
    // TOML keeps the line endings inside a multi-line string, and a saved file must read like a clean one.
    let text = without_bom(text).replace("\r\n", "\n");
    let at_line = |mut refusal: Refusal, error: &toml::de::Error| {
        if let Some(span) = error.span() {
            let line = text.as_bytes()[..span.start.min(text.len())].iter().filter(|byte| **byte == b'\n').count() + 1;
            refusal.message += &format!(" at line {line}");
        }
        refusal
    };
    let reader =
        toml::Deserializer::parse(&text).map_err(|error| at_line(Refusal::new("", error.message()), &error))?;
    serde_path_to_error::deserialize(reader)
        .map_err(|error| at_line(explain(error.path(), error.inner().message()), error.inner()))
}

/// JSON if the text opens an object, which no TOML document can; TOML otherwise.
pub fn from_json_or_toml<T: DeserializeOwned>(text: &str) -> Result<T, Refusal> {
    if without_bom(text).trim_start().starts_with('{') { from_json(text) } else { from_toml(text) }
}

pub fn from_value<T: DeserializeOwned>(value: Value) -> Result<T, Refusal> {
    serde_path_to_error::deserialize(value).map_err(|error| explain(error.path(), &error.inner().to_string()))
}

/// Tables merge key by key. Every other value replaces.
pub fn overlay(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| overlay(base.entry(key).or_insert(Value::Null), value));
        }
        (base, over) => *base = over,
    }
}

/// Serde lists every known name after an unknown one. A person wants the nearest.
fn explain(path: &serde_path_to_error::Path, message: &str) -> Refusal {
    let field = path.to_string();
    let field = if matches!(field.as_str(), "." | "?") { "" } else { &field };
    for (opening, what) in [("unknown field `", "key"), ("unknown variant `", "value")] {
        if let Some((given, known)) = message.strip_prefix(opening).and_then(|rest| rest.rsplit_once("`, expected ")) {
            let known = known.split('`').skip(1).step_by(2);
            return Refusal::new(field, format!("unknown {what} `{given}`")).suggest(given, known);
        }
    }
    Refusal::new(field, message)
}
