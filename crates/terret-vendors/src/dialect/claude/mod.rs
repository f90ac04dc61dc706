//! Claude Code's two-way stream-json.

mod fast;
mod messages;
mod turn;

use std::collections::HashMap;

use serde_json::{Value, json};
use terret_protocol::{Answer, ErrorKind, EventBody, McpServerStatus, ToolInfo, ToolKind};

use self::turn::Meter;
use super::{
    Action, Dialect, Fact, Output, Question, TurnEnd,
    json::{Lenient, first_text},
};
use crate::{Job, ToolPolicy};

pub(super) struct Claude {
    tools: ToolPolicy,
    meter: Meter,
    initialised: bool,
    /// The id of the main agent's current message.
    message: String,
    /// It began with a `message_start`.
    announced: bool,
    /// The current block has come as deltas, so the whole block repeats them.
    text_streamed: bool,
    reasoning_streamed: bool,
    calls: HashMap<String, Call>,
    /// The kind of an API failure that came dressed as a reply.
    api_error: Option<ErrorKind>,
    in_turn: bool,
    interrupted: bool,
    background_tasks: usize,
    /// A result that is not the last, because background work will bring another.
    provisional: Option<TurnEnd>,
}

struct Call {
    name: String,
    kind: ToolKind,
    denial: Option<String>,
}

impl Claude {
    pub fn new(job: &Job) -> Self {
        Self {
            tools: job.tools.clone(),
            meter: Meter::new(job.usage_before),
            initialised: false,
            message: String::new(),
            announced: false,
            text_streamed: false,
            reasoning_streamed: false,
            calls: HashMap::new(),
            api_error: None,
            in_turn: false,
            interrupted: false,
            background_tasks: 0,
            provisional: None,
        }
    }

    fn system(&mut self, line: Value, out: &mut Output) {
        match line["subtype"].text() {
            "init" => self.init(&line, out),
            "api_retry" => {
                let status =
                    line["error_status"].as_u64().map(|status| format!(" (HTTP {status})")).unwrap_or_default();
                let reason = first_text([&line["error"]], "error") + &status;
                out.retry(line["attempt"].count(), line["retry_delay_ms"].as_f64().unwrap_or(0.0) as u64, reason);
            }
            "permission_denied" => self.mark_denied(line["tool_use_id"].text(), line["message"].text()),
            "model_fallback" => {
                out.note(first_text([&line["content"]], "The CLI moved to another model."));
                out.learn(Fact::Model, &line["fallback_model"]);
            }
            "background_tasks_changed" => self.background_tasks = line["tasks"].items().len(),
            _ => {}
        }
        out.raw(line);
    }

    fn init(&mut self, line: &Value, out: &mut Output) {
        if !std::mem::replace(&mut self.in_turn, true) {
            out.push(Action::TurnBegan);
        }
        out.learn(Fact::Session, &line["session_id"]);
        out.learn(Fact::Model, &line["model"]);
        if std::mem::replace(&mut self.initialised, true) {
            return;
        }
        out.learn(Fact::Version, &line["claude_code_version"]);
        let login = json!("the CLI's own login");
        out.learn(Fact::PaidBy, if line["apiKeySource"] == "none" { &login } else { &line["apiKeySource"] });
        let name = |item: &Value| item.as_str().unwrap_or(item["name"].text()).to_owned();
        let server =
            |item: &Value| McpServerStatus { name: name(item), status: item["status"].as_str().map(str::to_owned) };
        out.event(EventBody::SystemInit {
            tools: line["tools"].items().iter().map(|tool| ToolInfo { name: name(tool) }).collect(),
            mcp_servers: line["mcp_servers"].items().iter().map(server).collect(),
            plugins: line["plugins"].items().iter().map(name).collect(),
        });
        for server in line["mcp_servers"].items() {
            match server["status"].text() {
                "failed" => out.mcp_failure(server["name"].text(), ""),
                "needs-auth" => out.mcp_failure(server["name"].text(), "it wants a sign-in"),
                _ => {}
            }
        }
    }

    fn control_request(&mut self, line: Value, out: &mut Output) {
        let request = &line["request"];
        if request["subtype"] == "can_use_tool" {
            let name = request["tool_name"].text();
            out.push(Action::Ask(Question {
                id: line["request_id"].clone(),
                tool_call_id: request["tool_use_id"].text().to_owned(),
                name: name.to_owned(),
                kind: self.tools.kind_of(name),
                input: request["input"].clone(),
            }));
        } else {
            // The CLI would wait for ever.
            let response = json!({"subtype": "error", "request_id": line["request_id"], "error": "not supported"});
            out.write(&json!({"type": "control_response", "response": response}));
        }
        out.raw(line);
    }

    fn mark_denied(&mut self, id: &str, reason: &str) {
        if let Some(call) = self.calls.get_mut(id) {
            call.denial = Some(reason.to_owned());
        }
    }
}

impl Dialect for Claude {
    fn is_two_way(&self) -> bool {
        true
    }

    fn reports_cost_late(&self) -> bool {
        true
    }

    fn send(&mut self, message: &str, out: &mut Output) {
        (self.in_turn, self.interrupted) = (true, false);
        // The CLI would run a leading `/word` itself, with no model. One space stops that.
        let guard = if message.starts_with('/') { " " } else { "" };
        out.write(&json!({"type": "user", "message": {"role": "user", "content": format!("{guard}{message}")}}));
    }

    fn frame(&mut self, frame: &[u8], out: &mut Output) {
        if self.fast_frame(frame, out) {
            return;
        }
        let Some(line) = out.decode_object(frame) else { return };
        match line["type"].text() {
            "stream_event" => self.stream_event(line, out),
            "assistant" => self.assistant(line, out),
            "user" => self.user(line, out),
            "system" => self.system(line, out),
            "result" => self.result(line, out),
            "control_request" => self.control_request(line, out),
            "control_cancel_request" => out.push(Action::Withdraw(line["request_id"].clone())),
            _ => out.raw(line),
        }
    }

    fn answer(&mut self, question: &Question, answer: &Answer, out: &mut Output) {
        let mut decision = json!({"behavior": "allow", "updatedInput": question.input});
        if !answer.allows() {
            let reason = answer.denial();
            self.mark_denied(&question.tool_call_id, reason);
            decision = json!({"behavior": "deny", "message": reason});
        }
        let response = json!({"subtype": "success", "request_id": question.id, "response": decision});
        out.write(&json!({"type": "control_response", "response": response}));
    }

    fn interrupt(&mut self, out: &mut Output) -> bool {
        self.interrupted = true;
        out.write(&json!({"type": "control_request", "request_id": "interrupt", "request": {"subtype": "interrupt"}}));
        self.provisional.is_none()
    }

    fn exited(&mut self, exit_code: i32, out: &mut Output) {
        self.provisional.take().filter(|_| exit_code == 0).into_iter().for_each(|end| out.end_turn(end));
    }
}
