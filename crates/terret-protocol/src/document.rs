//! Strict decoding of what people write, with errors that name the line, the field and the nearest known key.

use serde::de::DeserializeOwned;
use serde_json::Value;
use toml_parser::lexer::TokenKind;

use crate::{Refusal, limits};

/// Editors on Windows put a byte-order mark at the start of a UTF-8 file.
pub fn without_bom(text: &str) -> &str {
    text.trim_prefix('\u{feff}')
}

pub fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, Refusal> {
    check_count(text, json_values(text))?;
    from_json_of_any_size(text)
}

/// For what the caller's own process already holds, such as all the tasks of a batch.
pub fn from_json_of_any_size<T: DeserializeOwned>(text: &str) -> Result<T, Refusal> {
    let mut reader = serde_json::Deserializer::from_str(without_bom(text));
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        let place = format!(" at line {} column {}", error.inner().line(), error.inner().column());
        let message = error.inner().to_string();
        let mut refusal = explain(error.path(), message.trim_suffix(&place));
        refusal.message += &place;
        refusal
    })?;
    reader.end().map_err(|error| Refusal::new("", error.to_string()))?;
    Ok(value)
}

pub fn from_toml<T: DeserializeOwned>(text: &str) -> Result<T, Refusal> {
    // TOML keeps the line endings inside a multi-line string, and a saved file must read like a clean one.
    let text = without_bom(text).replace("\r\n", "\n");
    let at_line = |mut refusal: Refusal, offset: Option<usize>| {
        if let Some(offset) = offset {
            let line = text.as_bytes()[..offset.min(text.len())].iter().filter(|byte| **byte == b'\n').count() + 1;
            refusal.message += &format!(" at line {line}");
        }
        refusal
    };
    if let Some(offset) = first_too_deep(&text) {
        return Err(at_line(too_deep("", limits::TOML_NESTING), Some(offset)));
    }
    check_count(&text, toml_values(&text))?;
    let start = |error: &toml::de::Error| error.span().map(|span| span.start);
    let reader =
        toml::Deserializer::parse(&text).map_err(|error| at_line(Refusal::new("", error.message()), start(&error)))?;
    serde_path_to_error::deserialize(reader)
        .map_err(|error| at_line(explain(error.path(), error.inner().message()), start(error.inner())))
}

/// A tiny value takes a hundred times its text once it is decoded, so they are counted first.
fn check_count(text: &str, mut values: impl Iterator) -> Result<(), Refusal> {
    let limit = limits::DOCUMENT_VALUES as usize;
    if text.len() > limit && values.nth(limit).is_some() {
        return Err(Refusal::new("", format!("it has more than {limit} values, which is the limit")));
    }
    Ok(())
}

/// The mark before each value of a list or an object.
fn json_values(json: &str) -> impl Iterator {
    let (mut in_string, mut is_escaped) = (false, false);
    json.bytes().filter(move |byte| {
        in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        !in_string && matches!(byte, b',' | b'[' | b'{')
    })
}

fn toml_values(toml: &str) -> impl Iterator {
    use TokenKind::{Comma, Dot, Equals, LeftSquareBracket};
    toml_parser::Source::new(toml)
        .lex()
        .filter(|token| matches!(token.kind(), Comma | Dot | Equals | LeftSquareBracket))
}

/// The parser limits dotted keys and brackets each alone, and together they would overflow the stack.
fn first_too_deep(toml: &str) -> Option<usize> {
    let (mut open, mut depth) = (Vec::new(), 0);
    let token = toml_parser::Source::new(toml).lex().find(|token| {
        match token.kind() {
            TokenKind::Dot => depth += 1,
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => {
                open.push(depth);
                depth += 1;
            }
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => depth = open.pop().unwrap_or(0),
            TokenKind::Comma => depth = open.last().map_or(0, |outer| outer + 1),
            TokenKind::Newline if open.is_empty() => depth = 0,
            _ => {}
        }
        depth > limits::TOML_NESTING
    });
    token.map(|token| token.span().start())
}

pub fn too_deep(field: &str, levels: u64) -> Refusal {
    Refusal::new(field, format!("it is nested more than {levels} levels deep"))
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
    if message == "recursion limit exceeded" {
        return too_deep(field.split(['.', '[']).next().unwrap_or_default(), limits::JSON_NESTING);
    }
    for (opening, what) in [("unknown field `", "key"), ("unknown variant `", "value")] {
        if let Some((given, known)) = message.strip_prefix(opening).and_then(|rest| rest.rsplit_once("`, expected ")) {
            let known = known.split('`').skip(1).step_by(2);
            return Refusal::new(field, format!("unknown {what} `{given}`")).suggest(given, known);
        }
    }
    match message.rsplit_once(", expected ") {
        Some((found, expected)) => Refusal::new(field, format!("{found}, expected {}", in_plain_words(expected))),
        None => Refusal::new(field, message),
    }
}

/// Serde names Rust's types.
fn in_plain_words(expected: &str) -> &str {
    match expected {
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number that is not negative",
        "f64" => "a number",
        _ if expected.starts_with("struct ") || expected.starts_with("internally tagged enum ") => "a table of fields",
        _ => expected,
    }
}
