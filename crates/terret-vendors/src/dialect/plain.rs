//! A CLI whose output is its answer: text, or one JSON value.

use serde_json::Value;
use terret_protocol::{
    ErrorKind, Usage,
    limits::{BANNER_LINES, FRAME_BYTES},
};

use super::{
    Action, Dialect, Fact, Output, TurnEnd,
    json::{Lenient, parse},
};
use crate::{Job, OutputFormat, OutputSpec};

/// More line endings than this are no longer held back.
const HELD_ENDINGS: usize = 64 * 1024;

pub(super) struct Plain {
    spec: OutputSpec,
    resumed: Option<String>,
    cost_before: f64,
    /// With a `stream_mode`, the last frame is the output.
    framed: bool,
    last_frame: Option<Value>,
    /// Output that may yet prove to be JSON.
    held: Vec<u8>,
    is_text: bool,
    /// Line endings that are passed on only if more text follows.
    endings: String,
    overflowed: bool,
    spoke: bool,
}

impl Plain {
    pub fn new(job: &Job) -> Self {
        let spec = job.definition.output.clone().unwrap_or_default();
        Self {
            framed: job.definition.stream_mode.is_some(),
            is_text: spec.format == Some(OutputFormat::Text),
            spec,
            resumed: job.session.clone(),
            cost_before: job.usage_before.cost_usd.unwrap_or(0.0),
            last_frame: None,
            held: Vec::new(),
            endings: String::new(),
            overflowed: false,
            spoke: false,
        }
    }

    fn needs_json(&self) -> bool {
        self.spec.format == Some(OutputFormat::Json) || !self.spec.pointers().is_empty()
    }

    fn pass_on(&mut self, bytes: &[u8], out: &mut Output) {
        let text = String::from_utf8_lossy(bytes);
        let body = text.trim_end_matches(['\r', '\n']);
        if !body.is_empty() || self.endings.len() > HELD_ENDINGS {
            out.text(&std::mem::take(&mut self.endings));
            out.text(body);
            self.spoke |= !body.is_empty();
        }
        self.endings += &text[body.len()..];
    }

    fn conclude(&self, document: Value, printed: Option<&[u8]>, out: &mut Output) -> TurnEnd {
        let at = |pointer: &Option<String>| {
            pointer.as_ref().and_then(|pointer| document.pointer(pointer)).unwrap_or(&Value::Null)
        };
        let usage = at(&self.spec.usage_ptr);
        let count = |names: &[&str]| names.iter().find_map(|name| usage[name].as_u64()).unwrap_or(0);
        out.learn(Fact::Model, at(&self.spec.model_ptr));
        let session = at(&self.spec.session_ptr);
        let is_lost = self.resumed.as_ref().is_some_and(|wanted| session.is_string() && session != wanted);
        out.learn(Fact::Session, if is_lost { &Value::Null } else { session });
        let cached_in_prompt = usage["prompt_tokens_details"]["cached_tokens"].count();
        out.usage(Usage {
            input_tokens: count(&["input_tokens", "prompt_tokens"]).saturating_sub(cached_in_prompt),
            output_tokens: count(&["output_tokens", "completion_tokens"]),
            cache_read_tokens: count(&["cache_read_tokens", "cache_read_input_tokens"]).max(cached_in_prompt),
            cache_write_tokens: count(&["cache_write_tokens", "cache_creation_input_tokens"]),
            cost_usd: at(&self.spec.cost_ptr)
                .as_f64()
                .or(at(&self.spec.total_cost_ptr).as_f64().map(|total| (total - self.cost_before).max(0.0))),
            cost_estimated: false,
        });
        if let Some(turns) = at(&self.spec.num_turns_ptr).as_u64() {
            out.note(format!("The CLI reports {turns} turns."));
        }
        let answer = document
            .pointer(self.spec.result_ptr.as_deref().unwrap_or_default())
            .filter(|answer| !answer.is_null())
            .cloned();
        let text = answer.as_ref().map(|answer| answer.as_str().map_or_else(|| answer.to_string(), str::to_owned));
        // Printing it again could round its numbers.
        let verbatim = printed.filter(|_| self.spec.result_ptr.is_none() && !document.is_string());
        let text =
            verbatim.map(|bytes| String::from_utf8_lossy(bytes.trim_ascii()).into_owned()).or(text).unwrap_or_default();
        out.push(Action::NewReply);
        out.text(&text);
        let unmet =
            self.spec.conditions().into_iter().find(|(pointer, wanted)| document.pointer(pointer) != Some(wanted));
        let end = match (unmet, answer) {
            _ if is_lost => TurnEnd::failed(ErrorKind::Resume, "the CLI began a new conversation instead of resuming"),
            (Some((pointer, wanted)), _) => {
                let found = document.pointer(pointer).map_or("missing".to_owned(), Value::to_string);
                super::failure::model_failure(
                    None,
                    format!("`{pointer}` is {found}, and success needs {wanted}: {text}"),
                )
            }
            (None, None) => {
                let pointer = self.spec.result_ptr.as_deref().unwrap_or_default();
                TurnEnd::failed(ErrorKind::BadOutput, format!("the output has nothing at `{pointer}`"))
            }
            (None, Some(answer)) => {
                TurnEnd { structured: Some(answer).filter(|answer| !answer.is_string()), ..TurnEnd::default() }
            }
        };
        if self.spec.result_ptr.is_some() && !self.framed {
            out.raw(document);
        }
        end
    }
}

impl Dialect for Plain {
    fn frame(&mut self, frame: &[u8], out: &mut Output) {
        if self.is_text {
            self.pass_on(frame, out);
            self.endings.extend(self.framed.then_some('\n'));
        } else if self.framed {
            if let Some(value) = out.decode_event(frame) {
                out.raw(value.clone());
                self.last_frame = Some(value);
            }
        } else {
            let frame = frame.strip_prefix("\u{feff}".as_bytes()).filter(|_| self.held.is_empty()).unwrap_or(frame);
            self.held.extend_from_slice(frame);
            self.overflowed = self.held.len() as u64 > FRAME_BYTES;
            let opening = self.held.trim_ascii_start().first();
            if self.overflowed || (!self.needs_json() && opening.is_some_and(|byte| !b"{[\"".contains(byte))) {
                self.is_text = true;
                let held = std::mem::take(&mut self.held);
                self.pass_on(&held, out);
            }
        }
    }

    fn exited(&mut self, exit_code: i32, out: &mut Output) {
        let held = std::mem::take(&mut self.held);
        let is_silent = !self.spoke && held.trim_ascii().is_empty();
        // Where JSON is expected, lines before it are a banner.
        let later_starts = memchr::memchr_iter(b'\n', &held)
            .map(|end| end + 1)
            .filter(|_| self.needs_json())
            .take(BANNER_LINES as usize);
        let found = std::iter::once(0).chain(later_starts).find_map(|start| {
            let opens = start == 0 || matches!(held.get(start), Some(b'{' | b'['));
            Some((opens.then(|| parse(&held[start..]))??, start))
        });
        let (banner, printed) = held.split_at(found.as_ref().map_or(0, |(_, start)| *start));
        String::from_utf8_lossy(banner)
            .lines()
            .filter(|line| !line.trim().is_empty())
            .for_each(|line| out.note(format!("parse error: {line}")));
        let end = match self.last_frame.take().or(found.map(|(document, _)| document)) {
            Some(document) => self.conclude(document, (!self.framed).then_some(printed), out),
            None if is_silent => TurnEnd::failed(ErrorKind::Crashed, "the CLI exited with status 0 but gave no answer"),
            None => {
                self.pass_on(&held, out);
                match (self.needs_json(), self.overflowed) {
                    (true, true) => TurnEnd::failed(
                        ErrorKind::BadOutput,
                        format!("the output is past the limit of {FRAME_BYTES} bytes"),
                    ),
                    (true, false) => TurnEnd::failed(
                        ErrorKind::BadOutput,
                        "the output is not the JSON that the definition describes",
                    ),
                    (false, _) => TurnEnd::default(),
                }
            }
        };
        // After another status the run explains the failure from stderr, unless the output itself named a cause.
        let names_cause =
            end.error.as_ref().is_some_and(|error| !matches!(error.kind, ErrorKind::Crashed | ErrorKind::BadOutput));
        if exit_code == 0 || names_cause {
            out.end_turn(end);
        }
    }
}
