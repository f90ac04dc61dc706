//! Keeps the secrets that Terret knows out of all that it stores and shows.

use std::{cmp::Reverse, sync::Arc};

use memchr::memmem::Finder;
use serde_json::Value;
use terret_protocol::{Changes, EventBody, limits};

pub(crate) const MASK: &str = "[masked]";
/// Text that only begins like a secret is held back from this length on. Less gives nothing away.
const HELD_FROM: usize = 4;

#[derive(Clone, Default)]
pub(crate) struct Mask {
    /// Longest first, since one secret may hold another.
    secrets: Arc<[Secret]>,
}

struct Secret {
    text: String,
    /// Finds it inside serialised JSON.
    in_json: Finder<'static>,
}

/// Whether a variable or header is a secret, going by its name.
pub(crate) fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    // These also end harmless words, as in `MONKEY` and `COMPAT`.
    let is_last = name.rsplit(['_', '-']).next().is_some_and(|last| ["KEY", "PASS", "PAT"].contains(&last));
    let endings = ["APIKEY", "TOKEN", "PASSWD", "_PWD", "CREDENTIALS", "AUTHORIZATION", "COOKIE"];
    is_last
        || endings.iter().any(|ending| name.ends_with(ending))
        || ["SECRET", "PASSWORD", "API_KEY", "ACCESS_TOKEN"].iter().any(|word| name.contains(word))
}

impl Mask {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        // Stderr and terminals take a secret of several lines, such as a private key, one line at a time.
        let lines = |text: &'a str| text.lines().filter(|line| line.len() >= 16 && !line.starts_with("-----"));
        let secrets = secrets.into_iter().flat_map(|text| lines(text).chain([text]));
        let long_enough =
            secrets.into_iter().map(str::trim).filter(|text| text.len() as u64 >= limits::SECRET_MIN_BYTES);
        // A tool may print a secret inside JSON of its own.
        let mut texts: Vec<String> = long_enough.flat_map(|text| [text.to_owned(), json_escaped(text)]).collect();
        texts.sort_by(|one, other| (Reverse(one.len()), one).cmp(&(Reverse(other.len()), other)));
        texts.dedup();
        let secret = |text: String| Secret { in_json: Finder::new(&json_escaped(&text)).into_owned(), text };
        Self { secrets: texts.into_iter().map(secret).collect() }
    }

    pub fn secrets(&self) -> Vec<&str> {
        self.secrets.iter().map(|secret| secret.text.as_str()).collect()
    }

    pub fn finds_in_json(&self, json: &[u8]) -> bool {
        self.secrets.iter().any(|secret| secret.in_json.find(json).is_some())
    }

    pub fn text(&self, text: &mut String) {
        for secret in self.secrets.iter() {
            if text.contains(&secret.text) {
                *text = text.replace(&secret.text, MASK);
            }
        }
    }

    pub fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(object) => {
                for (mut key, mut item) in std::mem::take(object) {
                    self.text(&mut key);
                    self.value(&mut item);
                    object.insert(key, item);
                }
            }
            _ => {}
        }
    }

    /// Like [`value`](Self::value), but leaves the keys, for JSON that must still decode as its type.
    pub fn strings(&self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.strings(item)),
            Value::Object(object) => object.values_mut().for_each(|item| self.strings(item)),
            _ => self.value(value),
        }
    }

    /// Masks the parts of an event that come from outside, and so never its own structure.
    pub fn event(&self, event: &mut EventBody) {
        use EventBody::*;
        let (texts, value): (Vec<Option<&mut String>>, _) = match event {
            AssistantTextDelta { text } | ReasoningDelta { text } => (vec![Some(text)], None),
            Note { message: text, .. } | MessageQueued { text, .. } | ApiRetry { reason: text, .. } => {
                (vec![Some(text)], None)
            }
            ToolCallStarted { name, input, .. } | ApprovalRequested { name, input, .. } => {
                (vec![Some(name)], Some(input))
            }
            ToolCallFinished { output, error, .. } => (vec![error.as_mut()], Some(output)),
            ApprovalResolved { reason, .. } => (vec![reason.as_mut()], None),
            TurnFinished { text, error, .. } | RunFinished { result_text: text, error, .. } => {
                (vec![text.as_mut(), error.as_mut().map(|error| &mut error.message)], None)
            }
            RawVendorEvent { payload, .. } => (Vec::new(), Some(payload)),
            _ => return,
        };
        texts.into_iter().flatten().for_each(|text| self.text(text));
        value.into_iter().for_each(|value| self.value(value));
    }

    /// A slip in a shell command can name a file after a secret.
    pub fn changes(&self, changes: &mut Changes) {
        for file in &mut changes.files {
            file.renamed_from.iter_mut().chain([&mut file.path]).for_each(|path| self.text(path));
        }
    }

    /// The length of the longest end of `text` that a secret begins with.
    pub fn open_end(&self, text: &str) -> usize {
        let overlap = |secret: &Secret| {
            let lengths = (1..secret.text.len().min(text.len() + 1)).rev();
            lengths.filter_map(|length| secret.text.get(..length)).find(|start| text.ends_with(start)).map(str::len)
        };
        self.secrets.iter().filter_map(overlap).max().unwrap_or(0)
    }
}

fn json_escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// Masks a text that arrives in pieces, which may cut a secret anywhere.
#[derive(Default)]
pub(crate) struct Stream {
    /// The end of the text so far, if a secret begins that way.
    open: String,
    /// How much of that has been passed on.
    shown: usize,
}

impl Stream {
    /// Returns what can be passed on now.
    pub fn push(&mut self, mask: &Mask, mut piece: String) -> String {
        let earlier = std::mem::take(&mut self.open);
        piece.insert_str(0, &earlier);
        mask.text(&mut piece);
        let unchanged = piece.chars().zip(earlier[..self.shown].chars()).take_while(|(now, before)| now == before);
        let start: usize = unchanged.map(|(letter, _)| letter.len_utf8()).sum();
        let open_from = piece.len() - mask.open_end(&piece);
        let end = if piece.len() - open_from < HELD_FROM { piece.len() } else { open_from.max(start) };
        (self.open, self.shown) = (piece[open_from..].to_owned(), end - open_from);
        piece.truncate(end);
        piece.drain(..start);
        piece
    }

    /// Returns what was held back.
    pub fn finish(&mut self) -> String {
        let Self { mut open, shown } = std::mem::take(self);
        open.split_off(shown)
    }
}
