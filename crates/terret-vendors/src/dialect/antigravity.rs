//! Antigravity's stream-json, built from its documentation and public reports.

use std::{
    collections::HashSet,
    mem::{replace, take},
};

use serde_json::{Value, json};
use terret_protocol::{ErrorKind, EventBody, ToolInfo, Usage};

use super::{
    Action, Dialect, Fact, Output, TurnEnd,
    failure::model_failure,
    json::{Lenient, first_text, parse},
};
use crate::{Job, ToolPolicy};

pub(super) struct Antigravity {
    tools: ToolPolicy,
    resumed: Option<String>,
    /// The CLI began a new conversation instead, so nothing that it says counts.
    lost_conversation: bool,
    reply_step: Option<u64>,
    /// The reply so far ends with a newline, which is passed on only if more text follows.
    held_newline: bool,
    open_tools: HashSet<String>,
    /// A tool that ended with neither output nor error. Only what follows tells whether it was refused.
    silent_tool: Option<String>,
    /// A failed request is a retry only if the turn goes on after it.
    failed_request: bool,
    retries: u64,
    http_status: Option<u64>,
    timed_out: bool,
}

impl Antigravity {
    pub fn new(job: &Job) -> Self {
        Self {
            tools: job.tools.clone(),
            resumed: job.session.clone(),
            lost_conversation: false,
            reply_step: None,
            held_newline: false,
            open_tools: HashSet::new(),
            silent_tool: None,
            failed_request: false,
            retries: 0,
            http_status: None,
            timed_out: false,
        }
    }

    fn init(&mut self, line: &Value, out: &mut Output) {
        // The CLI starts a new conversation in place of one that it does not know.
        if let Some(wanted) = self.resumed.as_ref().filter(|wanted| line["conversation_id"] != ***wanted) {
            self.lost_conversation = true;
            out.end_turn(TurnEnd::failed(ErrorKind::Resume, format!("the CLI has no conversation `{wanted}`")));
            return out.push(Action::Terminate);
        }
        out.learn(Fact::Session, &line["conversation_id"]);
        let tools = line["init"]["tools"].items().iter().map(|tool| ToolInfo { name: tool.readable() }).collect();
        out.event(EventBody::SystemInit { tools, mcp_servers: Vec::new(), plugins: Vec::new() });
    }

    /// Returns whether the events hold all that the step does.
    fn step(&mut self, step: &Value, out: &mut Output) -> bool {
        // A checkpoint is bookkeeping, and no sign that the turn goes on.
        if step["step_type"] != "checkpoint" {
            self.turn_goes_on(out);
        }
        let is_active = step["state"] == "ACTIVE";
        match step["step_type"].text() {
            "agent_response" => {
                self.reply(step, out);
                if !is_active {
                    out.push(Action::ModelCall);
                }
            }
            "tool" => self.tool(step, is_active, out),
            "error_message" => self.failed_request = true,
            _ => {}
        }
        if !is_active {
            let usage = &step["usage"];
            out.usage(Usage {
                input_tokens: usage["input_tokens"].count(),
                output_tokens: usage["output_tokens"].count(),
                cache_read_tokens: usage["cache_read_tokens"].count(),
                ..Usage::default()
            });
        }
        let known = ["conversation_id", "step_index", "state", "step_type", "text_delta"];
        step["step_type"] == "agent_response" && step["text_delta"].is_string() && !step.goes_beyond(&known)
    }

    fn turn_goes_on(&mut self, out: &mut Output) {
        self.silent_tool.take().into_iter().for_each(|id| out.tool_finished(&id, Value::Null, None));
        if take(&mut self.failed_request) {
            self.retries += 1;
            out.retry(self.retries, 0, "a request to the model failed");
        }
    }

    fn reply(&mut self, step: &Value, out: &mut Output) {
        let (text, index) = (step["text_delta"].text(), step["step_index"].as_u64());
        if text.is_empty() {
            return;
        }
        if replace(&mut self.reply_step, index) != index {
            out.push(Action::NewReply);
        } else if self.held_newline {
            out.text("\n");
        }
        // The CLI adds a newline to each reply.
        self.held_newline = text.ends_with('\n');
        out.text(text.trim_suffix('\n'));
    }

    fn tool(&mut self, step: &Value, is_active: bool, out: &mut Output) {
        let (id, info) = (format!("step-{}", step["step_index"]), &step["tool_info"]);
        let name = first_text([&step["tool_name"], &info["name"]], "tool");
        let kind = self.tools.kind_of(&name);
        if self.open_tools.insert(id.clone()) {
            out.tool_started(&id, &name, kind, info["parameters"].clone());
        }
        if is_active {
            return;
        }
        self.open_tools.remove(&id);
        let exit_code =
            info["output"].text().strip_prefix("Command exited with code ").and_then(|rest| rest.split('.').next());
        if step["state"] == "ERROR" || !info["error"].is_null() {
            match self.tools.barred(&name, kind) {
                Some(reason) => out.tool_denied(&id, reason),
                None => out.tool_finished(
                    &id,
                    info["output"].clone(),
                    Some(first_text([&info["error"]["message"]], "the tool failed")),
                ),
            }
        } else if info["output"].is_null() {
            self.silent_tool = Some(id);
        } else {
            let error = exit_code.filter(|code| *code != "0").map(|code| format!("Exit code {code}"));
            out.tool_finished(&id, info["output"].clone(), error);
        }
    }

    fn result(&mut self, result: &Value, out: &mut Output) {
        let denied: Vec<String> = result["denied_actions"]
            .items()
            .iter()
            .map(|action| first_text([&action["display_name"], &action["action"]], "tool"))
            .collect();
        let refused = self.silent_tool.take();
        let ended_by_denial = !denied.is_empty() && (refused.is_some() || result["response"].text().trim().is_empty());
        match refused {
            Some(id) if denied.is_empty() => out.tool_finished(&id, Value::Null, None),
            Some(id) => out.tool_denied(&id, "It needs an approval that the CLI cannot ask for."),
            None => {
                for (number, name) in denied.iter().enumerate() {
                    let id = format!("denied-{}-{number}", result["num_turns"].count());
                    out.tool_started(&id, name, self.tools.kind_of(name), Value::Null);
                    out.tool_denied(&id, "It needs an approval that the CLI cannot ask for.");
                }
            }
        }
        (self.failed_request, self.retries) = (false, 0);
        let message = |otherwise: &str| first_text([&result["error"]], otherwise);
        out.end_turn(match (result["status"].text(), result["finished_reason"].text()) {
            (_, reason) if reason == "print_timeout" || self.timed_out => {
                TurnEnd::failed(ErrorKind::Timeout, message("the CLI's own time limit passed"))
            }
            (_, "interrupted") | ("CANCELED" | "INTERRUPTED", _) => TurnEnd::interrupted(),
            ("SUCCESS", "") if ended_by_denial => TurnEnd::failed(
                ErrorKind::Denied,
                format!("the turn ended because a tool was denied: {}", denied.join(", ")),
            ),
            ("SUCCESS", "") => {
                let structured = result.get("structured_output").filter(|answer| !answer.is_null()).cloned();
                TurnEnd { structured, ..TurnEnd::default() }
            }
            (status, _) => model_failure(self.http_status.take(), message(status)),
        });
    }
}

impl Dialect for Antigravity {
    fn is_two_way(&self) -> bool {
        true
    }

    fn send(&mut self, message: &str, out: &mut Output) {
        out.write(&json!({"event": "user", "message": {"content": message}}));
    }

    fn frame(&mut self, frame: &[u8], out: &mut Output) {
        let Some(line) = out.decode_object(frame) else { return };
        match line["event"].text() {
            _ if self.lost_conversation => {}
            "init" => self.init(&line, out),
            "step_update" if self.step(&line["step_update"], out) && !line.goes_beyond(&["event", "step_update"]) => {
                return;
            }
            "result" => self.result(&line["result"], out),
            _ => {}
        }
        out.raw(line);
    }

    fn stderr(&mut self, line: &str, out: &mut Output) {
        if let Some(error) = line.strip_prefix("AGY_ERROR:").and_then(|json| parse(json.as_bytes())) {
            self.http_status = error["error_code"].as_u64();
        }
        // Some releases call a time-out a success, and stderr may be read after that result.
        if line.starts_with("[agy] print timeout after") {
            self.timed_out = true;
            out.end_turn(TurnEnd::failed(ErrorKind::Timeout, line));
        }
    }
}
