//! GitHub Copilot CLI's JSON stream. Its tokens are only in the session's own file.

use std::{collections::HashMap, path::PathBuf};

use serde_json::Value;
use terret_protocol::{ErrorKind, EventBody, McpServerStatus, Usage};

use super::{
    Action, Delivery, Dialect, Fact, Output, TurnEnd,
    failure::model_failure,
    json::{Lenient, first_text, parse},
};
use crate::{Job, ToolPolicy, adapter::copilot};

pub(super) struct Copilot {
    tools: ToolPolicy,
    session: Option<String>,
    resumed: bool,
    session_file: Option<PathBuf>,
    read_so_far: u64,
    /// A read is under way. Another from the same offset would count its records twice.
    reading: bool,
    read_again: bool,
    /// What the file holds at the start was spent by earlier runs.
    skipping: bool,
    initialised: bool,
    streamed_reply: String,
    streamed_reasoning: String,
    /// The names of the calls that are open.
    calls: HashMap<String, String>,
    last_failure: (u64, String),
    ending: Option<TurnEnd>,
    ended: bool,
}

impl Copilot {
    pub fn new(job: &Job) -> Self {
        let session = job.definition.adapter.as_ref().map(|_| job.session.as_ref().unwrap_or(&job.new_session).clone());
        Self {
            tools: job.tools.clone(),
            session_file: session
                .as_ref()
                .map(|id| job.view.inside(&copilot::home(job)).join("session-state").join(id).join("events.jsonl")),
            session,
            resumed: job.session.is_some(),
            read_so_far: 0,
            reading: false,
            read_again: false,
            skipping: job.session.is_some(),
            initialised: false,
            streamed_reply: String::new(),
            streamed_reasoning: String::new(),
            calls: HashMap::new(),
            last_failure: (0, String::new()),
            ending: None,
            ended: false,
        }
    }

    fn read_session_file(&mut self, out: &mut Output) {
        self.read_again = self.reading;
        if let Some(path) = self.session_file.clone().filter(|_| !self.reading) {
            self.reading = true;
            out.push(Action::ReadFile { path, offset: self.read_so_far });
        }
    }

    /// Returns whether the events hold all that the line does.
    fn main_agent(&mut self, kind: &str, data: &Value, out: &mut Output) -> bool {
        match kind {
            "assistant.message_delta" if data["deltaContent"].is_string() => {
                if data["messageId"] != *self.streamed_reply {
                    self.streamed_reply = data["messageId"].text().to_owned();
                    out.push(Action::NewReply);
                }
                out.text(data["deltaContent"].text());
                return !data.goes_beyond(&["messageId", "deltaContent"]);
            }
            "assistant.reasoning_delta" if data["deltaContent"].is_string() => {
                self.streamed_reasoning = data["reasoningId"].text().to_owned();
                out.reasoning(data["deltaContent"].text());
                return !data.goes_beyond(&["reasoningId", "deltaContent"]);
            }
            "assistant.message" if data["messageId"] != *self.streamed_reply && !data["content"].text().is_empty() => {
                out.push(Action::NewReply);
                out.text(data["content"].text());
            }
            "assistant.reasoning" if data["reasoningId"] != *self.streamed_reasoning => {
                out.reasoning(data["content"].text())
            }
            "user.message" => {
                // The CLI names its session only in its last line, which a cancelled run never sees.
                out.learn(Fact::Session, &self.session.clone().into());
                return true;
            }
            "session.tools_updated" | "model.call_start" => out.learn(Fact::Model, &data["model"]),
            "session.mcp_servers_loaded" if !self.initialised => self.init(data["servers"].items(), out),
            "model.call_finished" if data["outcome"] == "success" => out.push(Action::ModelCall),
            "session.error" => {
                let message = first_text([&data["message"]], "the CLI reported a failure");
                self.ending = Some(model_failure(data["statusCode"].as_u64(), message));
            }
            "abort" => self.ending = Some(TurnEnd::interrupted()),
            _ => {}
        }
        false
    }

    fn init(&mut self, servers: &[Value], out: &mut Output) {
        self.initialised = true;
        let status = |server: &Value| McpServerStatus {
            name: server["name"].text().to_owned(),
            status: server["status"].as_str().map(str::to_owned),
        };
        let mcp_servers = servers.iter().map(status).collect();
        out.event(EventBody::SystemInit { tools: Vec::new(), mcp_servers, plugins: Vec::new() });
        for server in servers.iter().filter(|server| server["status"] == "failed") {
            out.mcp_failure(server["name"].text(), server["error"].text());
        }
    }

    fn tool_finished(&mut self, data: &Value, out: &mut Output) {
        let id = data["toolCallId"].text();
        let withheld = self.calls.remove(id).and_then(|name| self.tools.withheld(&name));
        let (output, error) =
            (data["result"]["content"].clone(), first_text([&data["error"]["message"]], "the tool failed"));
        match (data["success"] == false, withheld, data["shellExecution"]["exitCode"].as_i64()) {
            (true, Some(reason), _) => out.tool_denied(id, reason),
            (true, ..) if data["error"]["code"] == "denied" => out.tool_denied(id, error),
            (true, ..) => out.tool_finished(id, output, Some(error)),
            (false, _, code) => {
                out.tool_finished(id, output, code.filter(|code| *code != 0).map(|code| format!("Exit code {code}")));
            }
        }
    }
}

impl Dialect for Copilot {
    fn start(&mut self, out: &mut Output) {
        if self.resumed {
            self.read_session_file(out);
        }
    }

    fn frame(&mut self, frame: &[u8], out: &mut Output) {
        let Some(line) = out.decode_object(frame) else { return };
        let (kind, data) = (line["type"].text(), &line["data"]);
        let mut is_spent = false;
        match kind {
            // Empty, or pieces of what a later line gives whole.
            "session.background_tasks_changed" | "assistant.tool_call_delta" | "tool.execution_partial_result" => {
                return;
            }
            "tool.execution_start" => {
                let (id, name) = (data["toolCallId"].text(), data["toolName"].text());
                self.calls.insert(id.to_owned(), name.to_owned());
                out.tool_started(id, name, self.tools.kind_of(name), data["arguments"].clone());
            }
            "tool.execution_complete" => self.tool_finished(data, out),
            "model.call_failure" => {
                let status = data["statusCode"].as_u64().map(|status| format!(" (HTTP {status})"));
                self.last_failure = (data["retryAttempt"].count(), status.unwrap_or_default());
            }
            "assistant.turn_retry" => {
                let (retries, status) = &self.last_failure;
                out.retry(retries.saturating_add(1), 0, first_text([&data["reason"]], "error") + status);
            }
            "result" => {
                out.learn(Fact::Session, &line["sessionId"]);
                self.read_session_file(out);
                self.ended = true;
                let failed = line["exitCode"].as_i64().is_some_and(|code| code != 0);
                match self.ending.take() {
                    Some(end) if failed || end.interrupted => out.end_turn(end),
                    None if failed => out.end_turn(TurnEnd::failed(ErrorKind::Crashed, "the CLI reported a failure")),
                    _ => out.end_turn(TurnEnd::default()),
                }
            }
            _ if line["agentId"].is_null() => is_spent = self.main_agent(kind, data, out),
            _ => {}
        }
        if matches!(kind, "model.call_start" | "assistant.turn_end" | "tool.execution_start") {
            self.read_session_file(out);
        }
        if !is_spent || line.goes_beyond(&["type", "data", "id", "timestamp", "parentId", "ephemeral"]) {
            out.raw(line);
        }
    }

    fn stderr(&mut self, line: &str, _: &mut Output) {
        if self.resumed && !self.initialised && line.contains("No session") {
            self.ending = Some(TurnEnd::failed(ErrorKind::Resume, line));
        }
    }

    fn receive(&mut self, delivery: Delivery<'_>, out: &mut Output) {
        let Delivery::File(bytes) = delivery else { return };
        let whole_lines = &bytes[..memchr::memrchr(b'\n', bytes).map_or(0, |end| end + 1)];
        self.read_so_far += whole_lines.len() as u64;
        let skipping = std::mem::take(&mut self.skipping);
        let is_wanted = |line: &&[u8]| {
            ["\"session.usage_record\"", "\"session.start\""]
                .iter()
                .any(|kind| memchr::memmem::find(line, kind.as_bytes()).is_some())
        };
        for record in whole_lines.split(|byte| *byte == b'\n').filter(is_wanted).filter_map(parse) {
            let count = |key: &str| record["data"]["usage"][key].count();
            match record["type"].text() {
                "session.start" => out.learn(Fact::Version, &record["data"]["copilotVersion"]),
                "session.usage_record" if !skipping => out.usage(Usage::from_prompt(
                    count("inputTokens"),
                    count("outputTokens"),
                    count("cacheReadTokens"),
                    count("cacheWriteTokens"),
                )),
                _ => {}
            }
        }
        self.reading = false;
        if self.read_again {
            self.read_session_file(out);
        }
    }

    fn exited(&mut self, _: i32, out: &mut Output) {
        self.read_session_file(out);
        if !self.ended {
            self.ending.take().into_iter().for_each(|end| out.end_turn(end));
        }
    }
}
