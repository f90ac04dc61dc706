use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why input was turned away before anything started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    /// The path of the field at fault, such as `budget.max_tokens`. Empty when no one field is.
    pub field: String,
    pub message: String,
    /// The way out.
    pub hint: Option<String>,
}

impl Refusal {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: clipped(field.into()), message: clipped(message.into()), hint: None }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Suggests the known name that is nearest to `given`, or lists them all.
    pub fn suggest<'a>(self, given: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<&str> = known.into_iter().collect();
        match nearest(given, known.iter().copied()) {
            Some(name) => self.hint(format!("did you mean `{name}`?")),
            None if known.is_empty() => self,
            None => self.hint(format!("use one of: {}", known.join(", "))),
        }
    }

    /// Says where the input came from, such as a file's name.
    pub fn within(mut self, source: impl fmt::Display) -> Self {
        self.field = match self.field.as_str() {
            "" => source.to_string(),
            field => format!("{source}: {field}"),
        };
        self
    }

    /// The field and the fault, without the hint.
    pub fn fault(&self) -> String {
        match self.field.as_str() {
            "" => self.message.clone(),
            field => format!("{field}: {}", self.message),
        }
    }
}

/// A refusal quotes its input, which may be huge.
fn clipped(mut text: String) -> String {
    let half = crate::limits::REFUSAL_BYTES as usize / 2;
    if text.len() > 2 * half {
        text.replace_range(text.floor_char_boundary(half)..text.ceil_char_boundary(text.len() - half), "…");
    }
    text
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.fault())?;
        self.hint.iter().try_for_each(|hint| write!(formatter, " ({hint})"))
    }
}

impl std::error::Error for Refusal {}

/// The known name most like `given`, if any is close enough to be a slip of the hand.
pub fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given: String = given.chars().take(64).flat_map(char::to_lowercase).collect();
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(&given, &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
