//! Text with placeholders. It is parsed once, so a value is never scanned.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use terret_protocol::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placeholder {
    Prompt,
    PromptFile,
    System,
    SystemFile,
    Model,
    ToolsCsv,
    WorkDir,
    TaskId,
    Attempt,
    Effort,
    Session,
    Mcp,
    Args,
}

impl Placeholder {
    pub const ALL: [(Self, &str); 13] = [
        (Self::Prompt, "prompt"),
        (Self::PromptFile, "prompt_file"),
        (Self::System, "system"),
        (Self::SystemFile, "system_file"),
        (Self::Model, "model"),
        (Self::ToolsCsv, "tools_csv"),
        (Self::WorkDir, "work_dir"),
        (Self::TaskId, "task_id"),
        (Self::Attempt, "attempt"),
        (Self::Effort, "effort"),
        (Self::Session, "session"),
        (Self::Mcp, "mcp"),
        (Self::Args, "args"),
    ];

    /// It stands for any number of arguments, so it must be a whole one.
    pub fn is_list(self) -> bool {
        matches!(self, Self::Mcp | Self::Args)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Text(String),
    Slot(Placeholder),
}

/// `{name}` is a placeholder and `{{name}}` is the text `{name}`. Every other brace is itself, so JSON needs no care.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Template {
    source: String,
    pieces: Vec<Piece>,
}

impl Template {
    pub fn parse(source: &str) -> Result<Self, Refusal> {
        let mut pieces = Vec::new();
        let mut rest = source;
        while let Some((before, name, after)) = next_word(rest) {
            if let (Some(before), Some(after)) = (before.strip_suffix('{'), after.strip_prefix('}')) {
                pieces.push(Piece::Text(format!("{before}{{{name}}}")));
                rest = after;
                continue;
            }
            let Some((placeholder, _)) = Placeholder::ALL.into_iter().find(|(_, known)| *known == name) else {
                let message = format!("unknown placeholder `{{{name}}}`; the plain text is written `{{{{{name}}}}}`");
                return Err(Refusal::new("", message).suggest(name, Placeholder::ALL.map(|(_, known)| known)));
            };
            if placeholder.is_list() && source.len() != name.len() + 2 {
                return Err(Refusal::new("", format!("`{{{name}}}` is a list, so it must be a whole argument")));
            }
            pieces.extend([Piece::Text(before.to_owned()), Piece::Slot(placeholder)]);
            rest = after;
        }
        pieces.push(Piece::Text(rest.to_owned()));
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Ok(Self { source: source.to_owned(), pieces })
    }

    /// Rewrites another tool's template. `rename` gives Terret's name for a word, or `None` to keep it as text.
    pub(crate) fn translate(source: &str, mut rename: impl FnMut(&str) -> Option<&'static str>) -> String {
        let mut translated = String::new();
        let mut rest = source;
        while let Some((before, name, after)) = next_word(rest) {
            translated += before;
            translated += &rename(name).map_or_else(|| format!("{{{{{name}}}}}"), |name| format!("{{{name}}}"));
            rest = after;
        }
        translated + rest
    }

    /// Template source that renders as exactly this text.
    pub fn escape(text: &str) -> String {
        Self::translate(text, |_| None)
    }

    pub fn placeholders(&self) -> impl Iterator<Item = Placeholder> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Slot(placeholder) => Some(*placeholder),
            Piece::Text(_) => None,
        })
    }

    pub fn uses(&self, placeholder: Placeholder) -> bool {
        self.placeholders().any(|used| used == placeholder)
    }

    /// `None` if a placeholder has no value.
    pub fn render<'a>(&self, value: impl Fn(Placeholder) -> Option<&'a str>) -> Option<String> {
        let piece = |piece: &'_ Piece| match piece {
            Piece::Text(text) => Some(text.clone()),
            Piece::Slot(placeholder) => value(*placeholder).map(str::to_owned),
        };
        self.pieces.iter().map(piece).collect()
    }

    /// Renders a command line. An argument that lacks a value goes, and so does an option that only introduces it.
    /// One that carries the prompt stays, whatever else it lacks.
    pub fn render_argv<'a>(
        argv: &[Self],
        value: impl Fn(Placeholder) -> Option<&'a str>,
        list: impl Fn(Placeholder) -> &'a [String],
    ) -> Vec<String> {
        let mut rendered = Vec::new();
        for (index, argument) in argv.iter().enumerate() {
            let before = &argv[..index];
            let given = |placeholder| value(placeholder).filter(|text| !text.is_empty());
            let stays = argument.uses(Placeholder::Prompt) && given(Placeholder::Prompt).is_some();
            let value = |placeholder| given(placeholder).or(stays.then_some(""));
            if let Some(placeholder) = argument.placeholders().find(|placeholder| placeholder.is_list()) {
                rendered.extend_from_slice(list(placeholder));
            } else if let Some(mut text) = argument.render(value) {
                // Otherwise the CLI would read a prompt such as `--help` as an option.
                let looks_like_option = text.starts_with('-') && !argument.source.starts_with('-');
                if looks_like_option && !before.iter().any(|earlier| earlier.source == "--") {
                    text.insert(0, ' ');
                }
                rendered.push(text);
            } else if !argument.source.starts_with('-') && index > 1 && before[index - 1].is_bare_option() {
                rendered.pop();
            }
        }
        rendered
    }

    pub(crate) fn is_bare_option(&self) -> bool {
        let name = self.source.trim_start_matches('-');
        name.len() < self.source.len() && name.starts_with(char::is_alphabetic) && !name.contains(['=', '{'])
    }
}

/// Splits at the first pair of braces around nothing but lower-case letters and underscores.
fn next_word(text: &str) -> Option<(&str, &str, &str)> {
    text.match_indices('{').find_map(|(open, _)| {
        let inside = &text[open + 1..];
        let length = inside.find(|letter: char| !letter.is_ascii_lowercase() && letter != '_')?;
        let after = inside[length..].strip_prefix('}').filter(|_| length > 0)?;
        Some((&text[..open], &inside[..length], after))
    })
}

impl TryFrom<String> for Template {
    type Error = Refusal;

    fn try_from(source: String) -> Result<Self, Refusal> {
        Self::parse(&source)
    }
}

impl From<Template> for String {
    fn from(template: Template) -> Self {
        template.source
    }
}

impl fmt::Display for Template {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.source)
    }
}

impl JsonSchema for Template {
    fn schema_name() -> Cow<'static, str> {
        "Template".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let names = Placeholder::ALL.map(|(_, name)| format!("{{{name}}}")).join(", ");
        json_schema!({ "type": "string", "description": format!("Text with any of the placeholders {names}.") })
    }
}
