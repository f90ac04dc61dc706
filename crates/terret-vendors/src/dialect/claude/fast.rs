//! Text deltas are most of a stream, so they are decoded without building a tree.
//!
//! Any frame that differs in any way fails here and takes the general path.

use std::borrow::Cow;

use serde::{Deserialize, de::IgnoredAny};

use super::Claude;
use crate::dialect::Output;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    event: Event<'a>,
    #[serde(default, rename = "parent_tool_use_id")]
    _main_agent: (),
    #[serde(rename = "session_id")]
    _session: Option<IgnoredAny>,
    #[serde(rename = "uuid")]
    _uuid: Option<IgnoredAny>,
    #[serde(rename = "api_message_id")]
    _message: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(rename = "index")]
    _index: Option<IgnoredAny>,
    #[serde(borrow)]
    delta: Delta<'a>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Delta<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    text: Cow<'a, str>,
}

impl Claude {
    /// Returns whether it has dealt with the frame.
    pub(super) fn fast_frame(&mut self, frame: &[u8], out: &mut Output) -> bool {
        // Checking the encoding of the whole line at once is cheaper than string by string.
        let line = str::from_utf8(frame).ok().and_then(|text| serde_json::from_str::<Line>(text).ok());
        let Some(Line { kind: "stream_event", event: Event { kind: "content_block_delta", delta, .. }, .. }) = line
        else {
            return false;
        };
        if delta.kind == "text_delta" {
            self.text_streamed = true;
            out.text(&delta.text);
        }
        delta.kind == "text_delta"
    }
}
