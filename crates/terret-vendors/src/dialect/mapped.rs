//! A CLI whose frames are read by the rules of its definition.

use std::{collections::HashSet, sync::Arc};

use serde_json::Value;
use terret_protocol::{ErrorKind, ToolKind, Usage};

use super::{
    Action, Dialect, Fact, Output, TurnEnd,
    failure::model_failure,
    json::{Lenient, first_text},
};
use crate::{Definition, Emit, Job, Rule, ToolPolicy};

pub(super) struct Mapped {
    definition: Arc<Definition>,
    tools: ToolPolicy,
    resumed: Option<String>,
    /// The conversation's usage so far.
    total: Usage,
    open_tools: HashSet<String>,
    /// What `text` rules have passed on of the current reply.
    streamed: String,
    retries: u64,
    saw_frame: bool,
    failed: bool,
    /// The CLI began a new conversation instead of resuming, so nothing that it says counts.
    lost_conversation: bool,
}

impl Mapped {
    pub fn new(job: &Job) -> Self {
        Self {
            definition: job.definition.clone(),
            tools: job.tools.clone(),
            resumed: job.session.clone(),
            total: job.usage_before,
            open_tools: HashSet::new(),
            streamed: String::new(),
            retries: 0,
            saw_frame: false,
            failed: false,
            lost_conversation: false,
        }
    }

    fn apply(&mut self, rule: &Rule, frame: &Value, out: &mut Output) {
        let field = |name: &str| rule.field(name, frame);
        match rule.emit {
            Emit::Text => {
                if self.streamed.is_empty() {
                    out.push(Action::NewReply);
                }
                let text = field("text").readable();
                out.text(&text);
                self.streamed += &text;
            }
            Emit::Reply => {
                let (whole, streamed) = (field("text").readable(), std::mem::take(&mut self.streamed));
                let rest = whole.strip_prefix(&streamed).filter(|_| !streamed.is_empty());
                if rest.is_none() {
                    out.push(Action::NewReply);
                }
                out.text(rest.unwrap_or(&whole));
            }
            Emit::Reasoning => out.reasoning(&field("text").readable()),
            Emit::ToolStarted => self.start_tool(rule, frame, out),
            Emit::ToolFinished => self.finish_tool(rule, frame, out),
            Emit::Usage => {
                out.push(Action::ModelCall);
                out.usage(usage(rule, frame));
            }
            Emit::TotalUsage => {
                // Adding keeps the highest total, so a report that lacks a count cannot have it counted again.
                let more = usage(rule, frame).since(&self.total);
                self.total += more;
                out.usage(more);
            }
            Emit::Retry => {
                self.streamed.clear();
                self.retries = field("attempt").as_u64().unwrap_or(self.retries + 1);
                out.retry(self.retries, field("delay_ms").count(), field("text").readable());
            }
            Emit::Note => out.note(field("text").readable()),
            Emit::Session
                if self.resumed.as_ref().is_some_and(|wanted| field("id").is_string() && field("id") != wanted) =>
            {
                (self.failed, self.lost_conversation) = (true, true);
                out.end_turn(TurnEnd::failed(
                    ErrorKind::Resume,
                    "the CLI began a new conversation instead of resuming",
                ));
                out.push(Action::Terminate);
            }
            Emit::Session => {
                out.learn(Fact::Session, field("id"));
                out.learn(Fact::Model, field("model"));
            }
            Emit::Finished => {
                let answer = field("text");
                let text = Some(answer.readable()).filter(|text| !text.is_empty());
                let structured = (answer.is_object() || answer.is_array()).then(|| answer.clone());
                out.end_turn(TurnEnd { text, structured, ..TurnEnd::default() });
            }
            Emit::Failed => {
                let message = first_text([field("text")], "the CLI reported a failure");
                self.failed = true;
                out.end_turn(model_failure(field("status").as_u64(), message));
            }
            Emit::Ignore => {}
        }
    }

    fn start_tool(&mut self, rule: &Rule, frame: &Value, out: &mut Output) {
        let (id, name) = (rule.field("id", frame).readable(), first_text([rule.field("name", frame)], "tool"));
        let kind = ToolKind::from_name(rule.field("kind", frame).text()).unwrap_or_else(|| self.tools.kind_of(&name));
        self.streamed.clear();
        if self.open_tools.insert(id.clone()) {
            out.tool_started(&id, &name, kind, rule.field("input", frame).clone());
        }
    }

    fn finish_tool(&mut self, rule: &Rule, frame: &Value, out: &mut Output) {
        let field = |name: &str| rule.field(name, frame);
        let id = field("id").readable();
        self.start_tool(rule, frame, out);
        self.open_tools.remove(&id);
        let error = match (field("error"), field("exit_code").as_i64()) {
            (error, _) if !error.is_boolean() && !error.readable().is_empty() => Some(error.readable()),
            (_, Some(code)) if code != 0 => Some(format!("Exit code {code}")),
            (error, _) => (error == true).then(|| first_text([field("output")], "the tool failed")),
        };
        if field("denied") == true {
            out.tool_denied(&id, error.unwrap_or_else(|| "The CLI denied it.".into()));
        } else {
            out.tool_finished(&id, field("output").clone(), error);
        }
    }
}

impl Dialect for Mapped {
    fn frame(&mut self, frame: &[u8], out: &mut Output) {
        let Some(frame) = out.decode_event(frame) else { return };
        self.saw_frame = true;
        if self.lost_conversation {
            return out.raw(frame);
        }
        let definition = self.definition.clone();
        let matching: Vec<&Rule> = definition.rules.iter().filter(|rule| rule.matches(&frame)).collect();
        matching.iter().for_each(|rule| self.apply(rule, &frame, out));
        let used: Vec<&str> = matching.iter().flat_map(|rule| rule.pointers(&frame)).collect();
        if !matching.iter().any(|rule| rule.emit == Emit::Ignore) && !is_covered(&frame, &used) {
            out.raw(frame);
        }
    }

    fn exited(&mut self, exit_code: i32, out: &mut Output) {
        let has_last_event = self.definition.rules.iter().any(|rule| rule.emit == Emit::Finished);
        if !has_last_event && self.saw_frame && !self.failed && exit_code == 0 {
            out.end_turn(TurnEnd::default());
        }
    }
}

fn usage(rule: &Rule, frame: &Value) -> Usage {
    let count = |name: &str| rule.field(name, frame).count();
    let cached = count("cache_read").saturating_add(count("cache_write"));
    let included = if rule.field("input_includes_cache", frame) == true { cached } else { 0 };
    Usage {
        input_tokens: count("input").saturating_sub(included),
        output_tokens: count("output").saturating_add(count("reasoning")),
        cache_read_tokens: count("cache_read"),
        cache_write_tokens: count("cache_write"),
        cost_usd: rule.field("cost_usd", frame).as_f64(),
        cost_estimated: false,
    }
}

/// Whether these pointers reach all of a value, so that the events lose nothing of it.
fn is_covered(value: &Value, pointers: &[&str]) -> bool {
    let below = |key: &str, child: &Value| {
        let inside = pointers.iter().filter_map(|pointer| pointer.strip_prefix('/')?.strip_prefix(key));
        is_covered(child, &inside.filter(|rest| rest.is_empty() || rest.starts_with('/')).collect::<Vec<_>>())
    };
    match value {
        _ if pointers.is_empty() => false,
        _ if pointers.contains(&"") => true,
        Value::Object(object) => object.iter().all(|(key, child)| below(key, child)),
        Value::Array(items) => items.iter().enumerate().all(|(index, child)| below(&index.to_string(), child)),
        _ => false,
    }
}
