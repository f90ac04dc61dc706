//! The Agent Client Protocol, version 1.

mod agent;
mod calls;
mod gemini;
mod opencode;

use std::collections::HashMap;

use serde_json::{Value, json};
use terret_protocol::{Answer, ErrorKind, EventBody, McpServer, McpServerStatus};

use self::agent::Agent;
use super::{
    Action, Delivery, Dialect, Fact, Output, Question, TurnEnd,
    failure::model_failure,
    json::{Lenient, first_text},
};
use crate::{Job, mcp};

const AUTH_REQUIRED: i64 = -32000;

pub(super) struct Acp {
    job: Job,
    agent: Box<dyn Agent>,
    /// The methods of the requests that await their response, by id.
    requests: HashMap<u64, &'static str>,
    next_id: u64,
    /// `None` until the history of a resumed session has been replayed.
    session: Option<String>,
    /// Requests that must succeed, in order, before the first prompt.
    preparations: Vec<(&'static str, Value)>,
    ready: bool,
    waiting: Option<String>,
    /// The id of the current reply, or `None` if the next text begins a new one.
    reply: Option<String>,
    calls: HashMap<String, calls::Call>,
    /// What the turn did last, apart from thinking.
    last_act: Act,
    cancelling: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Act {
    Nothing,
    Worked,
    Denied(String),
}

impl Acp {
    pub fn new(job: &Job) -> Self {
        let agent: Box<dyn Agent> = match job.definition.adapter.as_deref() {
            Some("gemini") => Box::new(gemini::Gemini::default()),
            Some("opencode") => Box::new(opencode::OpenCode::new(job)),
            _ => Box::new(agent::Standard::new(job)),
        };
        Self {
            job: job.clone(),
            agent,
            requests: HashMap::new(),
            next_id: 0,
            session: None,
            preparations: Vec::new(),
            ready: false,
            waiting: None,
            reply: None,
            calls: HashMap::new(),
            last_act: Act::Nothing,
            cancelling: false,
        }
    }

    fn call(&mut self, method: &'static str, params: Value, out: &mut Output) {
        self.next_id += 1;
        self.requests.insert(self.next_id, method);
        out.write(&json!({"jsonrpc": "2.0", "id": self.next_id, "method": method, "params": params}));
    }

    fn response(&mut self, message: &Value, out: &mut Output) {
        let Some(method) = self.requests.remove(&message["id"].count()) else { return };
        let result = &message["result"];
        match (method, message.get("error")) {
            ("session/prompt", None) => self.turn_ended(result, out),
            ("session/prompt", Some(error)) => self.agent.end_turn(failure(method, error), result, out),
            (_, Some(error)) => out.end_turn(failure(method, error)),
            ("initialize", None) => self.open_session(result, out),
            ("session/new" | "session/load" | "session/resume", None) => self.session_opened(result, out),
            (_, None) => {
                learn_model(result, out);
                self.prepare(out);
            }
        }
    }

    fn open_session(&mut self, result: &Value, out: &mut Output) {
        let abilities = &result["agentCapabilities"];
        out.learn(Fact::Version, &result["agentInfo"]["version"]);
        if result["protocolVersion"] != 1 {
            let message =
                format!("the agent speaks version {} of the protocol, and Terret speaks 1", result["protocolVersion"]);
            return out.end_turn(TurnEnd::failed(ErrorKind::BadOutput, message));
        }
        let servers: Vec<McpServer> =
            mcp::servers(&self.job).map(|server| mcp::resolved(server, &self.job.env)).collect();
        if servers.iter().any(|server| server.url.is_some()) && abilities["mcpCapabilities"]["http"] != true {
            return out.end_turn(TurnEnd::failed(ErrorKind::Spawn, "the agent takes no remote MCP servers"));
        }
        self.agent.initialised(out);
        // A definition's own `mcp` wiring has already delivered them.
        let servers: Vec<Value> =
            servers.iter().filter(|_| self.job.definition.mcp.is_none()).map(server_entry).collect();
        let mut params = json!({"cwd": self.job.workdir_inside(), "mcpServers": servers});
        let method = match &self.job.session {
            None => "session/new",
            Some(_) if abilities["sessionCapabilities"]["resume"].is_object() => "session/resume",
            Some(_) if abilities["loadSession"] == true => "session/load",
            Some(_) => return out.end_turn(TurnEnd::failed(ErrorKind::Resume, "the agent cannot resume a session")),
        };
        if let Some(session) = &self.job.session {
            params["sessionId"] = json!(session);
        }
        self.call(method, params, out);
    }

    fn session_opened(&mut self, result: &Value, out: &mut Output) {
        let session = self.job.session.clone().unwrap_or_else(|| result["sessionId"].text().to_owned());
        out.push(Action::Learn(Fact::Session(session.clone())));
        self.preparations = self.agent.preparations(&self.job, &session);
        self.session = Some(session);
        if self.preparations.is_empty() || self.job.request.model.is_none() {
            learn_model(result, out);
        }
        let server = |server: &McpServer| McpServerStatus { name: server.name.clone(), status: None };
        let mcp_servers = mcp::servers(&self.job).map(server).collect();
        out.event(EventBody::SystemInit { tools: Vec::new(), mcp_servers, plugins: Vec::new() });
        self.prepare(out);
    }

    fn prepare(&mut self, out: &mut Output) {
        if self.preparations.is_empty() {
            self.ready = true;
            self.send_waiting(out);
        } else {
            let (method, params) = self.preparations.remove(0);
            self.call(method, params, out);
        }
    }

    fn send_waiting(&mut self, out: &mut Output) {
        let Some(message) = self.waiting.take_if(|_| self.ready && self.agent.is_ready()) else { return };
        (self.reply, self.last_act, self.cancelling) = (None, Act::Nothing, false);
        self.agent.begin_turn(self.session.as_deref().unwrap_or_default(), out);
        // Agents run a leading `/word` or `$word` themselves, even after white space. A zero-width space stops that.
        let guard = if message.trim_start().starts_with(['/', '$']) { "\u{200b}" } else { "" };
        let prompt = json!([{"type": "text", "text": format!("{guard}{message}")}]);
        self.call("session/prompt", json!({"sessionId": self.session, "prompt": prompt}), out);
    }

    /// Returns whether the events hold all that the update does.
    fn update(&mut self, update: &Value, out: &mut Output) -> bool {
        let (content, text) = (&update["content"], update["content"]["text"].text());
        let is_text = content["type"] == "text" && content["text"].is_string();
        match update["sessionUpdate"].text() {
            "agent_message_chunk" if is_text => {
                let id = update["messageId"].text();
                if self.reply.as_deref() != Some(id) {
                    self.reply = Some(id.to_owned());
                    out.push(Action::NewReply);
                }
                self.last_act = Act::Worked;
                out.text(text);
            }
            "agent_message_chunk" => self.last_act = Act::Worked,
            "agent_thought_chunk" if is_text => match self.agent.retry_in(text) {
                Some((attempt, delay_ms)) => {
                    self.reply = None;
                    out.retry(attempt, delay_ms, text.trim());
                }
                None => out.reasoning(self.agent.thought_in(text)),
            },
            "tool_call" | "tool_call_update" => return self.tool_update(update, out),
            "usage_update" => self.agent.usage_update(update, out),
            "config_option_update" => learn_model(update, out),
            _ => {}
        }
        let is_chunk = matches!(update["sessionUpdate"].text(), "agent_message_chunk" | "agent_thought_chunk");
        is_chunk
            && is_text
            && !update.goes_beyond(&["sessionUpdate", "content", "messageId"])
            && !content.goes_beyond(&["type", "text"])
    }

    fn turn_ended(&mut self, result: &Value, out: &mut Output) {
        self.announce_remaining_calls(out);
        let end = match (result["stopReason"].text(), &self.last_act) {
            ("cancelled", _) => TurnEnd::interrupted(),
            ("end_turn", Act::Worked) => TurnEnd::default(),
            ("end_turn", Act::Denied(tool)) => {
                TurnEnd::failed(ErrorKind::Denied, format!("the turn ended because `{tool}` was denied"))
            }
            ("end_turn", Act::Nothing) => {
                TurnEnd::failed(ErrorKind::Model, "the turn ended without any reply from the model")
            }
            ("max_turn_requests", _) => TurnEnd::failed(ErrorKind::Budget, "the agent reached its own limit of turns"),
            (reason, _) => TurnEnd::failed(ErrorKind::Model, format!("the agent stopped with the reason `{reason}`")),
        };
        self.agent.end_turn(end, result, out);
    }
}

impl Dialect for Acp {
    fn is_two_way(&self) -> bool {
        true
    }

    fn start(&mut self, out: &mut Output) {
        let client = json!({"name": "terret", "version": env!("CARGO_PKG_VERSION")});
        self.call("initialize", json!({"protocolVersion": 1, "clientCapabilities": {}, "clientInfo": client}), out);
    }

    fn send(&mut self, message: &str, out: &mut Output) {
        self.waiting = Some(message.to_owned());
        self.send_waiting(out);
    }

    fn frame(&mut self, frame: &[u8], out: &mut Output) {
        let Some(message) = out.decode_object(frame) else { return };
        let params = &message["params"];
        match (message["method"].as_str(), message.get("id")) {
            (Some("session/update"), _) if self.session.is_none() && self.job.session.is_some() => return,
            (Some("session/update"), _) if params["sessionId"].as_str() == self.session.as_deref() => {
                let has_more = message.goes_beyond(&["jsonrpc", "method", "params"])
                    || params.goes_beyond(&["sessionId", "update"]);
                if self.update(&params["update"], out) && !has_more {
                    return;
                }
            }
            (Some("session/request_permission"), Some(id)) => self.question(id, params, out),
            (Some(_), Some(id)) => {
                out.write(&json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "not supported"}}));
            }
            (Some(_), None) => {}
            (None, _) => self.response(&message, out),
        }
        out.raw(message);
    }

    fn stderr(&mut self, line: &str, out: &mut Output) {
        self.agent.stderr(line, out);
    }

    fn answer(&mut self, question: &Question, answer: &Answer, out: &mut Output) {
        if !self.agent.answer(question, answer, out) {
            self.decide(question, answer, out);
        }
    }

    fn interrupt(&mut self, out: &mut Output) -> bool {
        self.cancelling = true;
        match self.waiting.take() {
            Some(_) => out.end_turn(TurnEnd::interrupted()),
            None => {
                out.write(&json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": self.session}}))
            }
        }
        true
    }

    fn close(&mut self, out: &mut Output) {
        out.push(Action::CloseStdin);
        if self.agent.lingers(&self.job) {
            out.push(Action::Terminate);
        }
    }

    fn receive(&mut self, delivery: Delivery<'_>, out: &mut Output) {
        self.agent.receive(delivery, out);
        self.send_waiting(out);
    }

    fn exited(&mut self, _: i32, out: &mut Output) {
        self.agent.exited(out);
    }
}

fn failure(method: &str, error: &Value) -> TurnEnd {
    let mut message = first_text([&error["message"], error], "unknown error");
    message.extend(error["data"]["details"].as_str().map(|details| format!(": {details}")));
    match method {
        _ if error["code"] == AUTH_REQUIRED => TurnEnd::failed(ErrorKind::Auth, message),
        "session/load" | "session/resume" => {
            TurnEnd::failed(ErrorKind::Resume, format!("the session cannot be resumed: {message}"))
        }
        _ => model_failure(error["code"].as_u64(), message),
    }
}

fn learn_model(source: &Value, out: &mut Output) {
    let option = source["configOptions"].items().iter().find(|option| option["category"] == "model");
    out.learn(Fact::Model, option.map_or(&source["models"]["currentModelId"], |option| &option["currentValue"]));
}

fn server_entry(server: &McpServer) -> Value {
    let pairs = |values: &std::collections::BTreeMap<String, String>| -> Vec<Value> {
        values.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
    };
    match &server.url {
        Some(url) => json!({"type": "http", "name": server.name, "url": url, "headers": pairs(&server.headers)}),
        None => json!({"name": server.name, "command": server.command, "args": server.args, "env": pairs(&server.env)}),
    }
}
