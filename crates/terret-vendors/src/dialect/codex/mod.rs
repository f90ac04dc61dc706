//! Codex's app-server: JSON-RPC, one message a line.

mod items;
mod looking;
mod questions;

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use terret_protocol::{Answer, ErrorKind, EventBody, McpServerStatus, Refusal, Usage};

use super::{
    Action, Dialect, Fact, Output, Question, TurnEnd,
    failure::model_failure,
    json::{Lenient, first_text},
};
use crate::{Job, adapter::codex::Thread, mcp};

/// Each method is called once at a time, so its name serves as the id of its request.
const INITIALIZE: &str = "initialize";
const READ_CONFIG: &str = "config/read";
const START_THREAD: &str = "thread/start";
const RESUME_THREAD: &str = "thread/resume";
const START_TURN: &str = "turn/start";
const INTERRUPT: &str = "turn/interrupt";
const END_COMMANDS: &str = "thread/backgroundTerminals/clean";

pub(super) struct Codex {
    job: Job,
    setup: Thread,
    thread: Option<String>,
    /// A message that waits for the thread.
    waiting: Option<String>,
    turn: Option<String>,
    interrupting: bool,
    /// The ids of the reply and the reasoning that have come as deltas.
    streamed_reply: String,
    streamed_reasoning: String,
    calls: HashMap<String, items::Call>,
    /// Calls that were closed here, before or without Codex's own word.
    denied: HashSet<String>,
    approved: HashSet<String>,
    /// Since the last report of usage.
    called_tools: bool,
    last_total: u64,
    retries: u64,
}

impl Codex {
    pub fn new(job: &Job) -> Result<Self, Refusal> {
        Ok(Self {
            setup: Thread::new(job)?,
            job: job.clone(),
            thread: None,
            waiting: None,
            turn: None,
            interrupting: false,
            streamed_reply: String::new(),
            streamed_reasoning: String::new(),
            calls: HashMap::new(),
            denied: HashSet::new(),
            approved: HashSet::new(),
            called_tools: false,
            last_total: 0,
            retries: 0,
        })
    }

    fn response(&mut self, message: &Value, out: &mut Output) {
        let (method, result) = (message["id"].text(), &message["result"]);
        if let Some(error) = message.get("error") {
            let cause = first_text([&error["message"], error], "unknown error");
            return match method {
                INTERRUPT | END_COMMANDS => {}
                RESUME_THREAD => out.end_turn(TurnEnd::failed(ErrorKind::Resume, cause)),
                START_TURN => out.end_turn(model_failure(None, cause)),
                _ => out.end_turn(TurnEnd::failed(ErrorKind::Crashed, format!("`{method}` failed: {cause}"))),
            };
        }
        match method {
            INITIALIZE => {
                out.learn(Fact::Version, &json!(result["userAgent"].text().split(['/', ' ']).nth(1)));
                out.write(&json!({"method": "initialized"}));
                if let Some(root) = &self.setup.skills_root {
                    call("skills/extraRoots/set", json!({"extraRoots": [root]}), out);
                }
                call(READ_CONFIG, json!({}), out);
            }
            READ_CONFIG => {
                let mut params = self.setup.params(&self.job, &result["config"]);
                let Some(session) = &self.job.session else { return call(START_THREAD, params, out) };
                (params["threadId"], params["excludeTurns"]) = (json!(session), json!(true));
                call(RESUME_THREAD, params, out);
            }
            START_THREAD | RESUME_THREAD => self.thread_opened(method == RESUME_THREAD, result, out),
            START_TURN => self.turn_started(&result["turn"], out),
            _ => {}
        }
    }

    fn thread_opened(&mut self, resumed: bool, result: &Value, out: &mut Output) {
        let thread = &result["thread"]["id"];
        self.thread = Some(thread.text().to_owned());
        out.learn(Fact::Session, thread);
        out.learn(Fact::Model, &result["model"]);
        let server = |server: &terret_protocol::McpServer| McpServerStatus { name: server.name.clone(), status: None };
        let mcp_servers = mcp::servers(&self.job).map(server).collect();
        out.event(EventBody::SystemInit { tools: Vec::new(), mcp_servers, plugins: Vec::new() });
        // A resumed thread ignores `developerInstructions`.
        if resumed && self.job.instructions_changed && !self.setup.instructions.is_empty() {
            let content = json!([{"type": "input_text", "text": self.setup.instructions}]);
            let items = json!([{"type": "message", "role": "developer", "content": content}]);
            call("thread/inject_items", json!({"threadId": thread, "items": items}), out);
        }
        if let Some(message) = self.waiting.take() {
            self.send(&message, out);
        }
    }

    fn turn_started(&mut self, turn: &Value, out: &mut Output) {
        if self.turn.replace(turn["id"].text().to_owned()).is_none() && self.interrupting {
            self.interrupt(out);
        }
    }

    /// Returns whether the events hold all that the notification does.
    fn notification(&mut self, method: &str, params: &Value, out: &mut Output) -> bool {
        let is_main = params["threadId"].as_str().is_none_or(|thread| Some(thread) == self.thread.as_deref());
        match method {
            "item/agentMessage/delta" | "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta" if is_main => {
                return self.delta(method == "item/agentMessage/delta", params, out);
            }
            "item/started" => return self.item_started(&params["item"], out),
            "item/completed" => return self.item_completed(&params["item"], is_main, out),
            "thread/tokenUsage/updated" => self.usage(params, is_main, out),
            "turn/started" if is_main => self.turn_started(&params["turn"], out),
            "turn/completed" if is_main => self.turn_completed(&params["turn"], out),
            "error" if params["willRetry"] == true => {
                let error = &params["error"];
                let stated = error["message"].text().split([' ', '/']).find_map(|word| word.parse().ok());
                self.retries = stated.unwrap_or(self.retries + 1);
                out.retry(self.retries, 0, first_text([&error["additionalDetails"], &error["message"]], "error"));
            }
            "warning" | "configWarning" => out.note(first_text([&params["message"], &params["summary"]], "warning")),
            "model/rerouted" => out.learn(Fact::Model, &params["toModel"]),
            "mcpServer/startupStatus/updated" if params["status"] == "failed" => {
                out.mcp_failure(params["name"].text(), &params["error"].readable());
            }
            "serverRequest/resolved" => out.push(Action::Withdraw(params["requestId"].clone())),
            _ => {}
        }
        false
    }

    fn usage(&mut self, params: &Value, is_main: bool, out: &mut Output) {
        let (last, total) = (&params["tokenUsage"]["last"], params["tokenUsage"]["total"]["totalTokens"].count());
        if is_main {
            // A resume repeats the last report under its old turn, and news of rate limits can repeat one too.
            let is_repeat = std::mem::replace(&mut self.last_total, total) == total;
            if is_repeat || params["turnId"].as_str() != self.turn.as_deref() {
                return;
            }
            out.push(Action::ModelCall);
        }
        let count = |key: &str| last[key].count();
        out.usage(Usage::from_prompt(
            count("inputTokens"),
            count("outputTokens"),
            count("cachedInputTokens"),
            count("cacheWriteInputTokens"),
        ));
        if is_main && std::mem::take(&mut self.called_tools) {
            out.push(Action::CallsAgain);
        }
    }

    fn turn_completed(&mut self, turn: &Value, out: &mut Output) {
        (self.turn, self.interrupting, self.retries) = (None, false, 0);
        self.calls.clear();
        self.called_tools = false;
        let (error, info) = (&turn["error"], &turn["error"]["codexErrorInfo"]);
        let end = match turn["status"].text() {
            "completed" => TurnEnd::default(),
            "interrupted" => {
                // An interrupt alone leaves the turn's commands running.
                call(END_COMMANDS, json!({"threadId": self.thread}), out);
                TurnEnd::interrupted()
            }
            _ => {
                let status = match info.text() {
                    "unauthorized" => Some(401),
                    "usageLimitExceeded" => Some(402),
                    "rateLimitExceeded" => Some(429),
                    _ => info.as_object().and_then(|info| info.values().next()?["httpStatusCode"].as_u64()),
                };
                model_failure(status, first_text([&error["message"]], "the turn failed"))
            }
        };
        out.end_turn(end);
    }
}

impl Dialect for Codex {
    fn is_two_way(&self) -> bool {
        true
    }

    fn start(&mut self, out: &mut Output) {
        let client = json!({"name": "terret", "version": env!("CARGO_PKG_VERSION")});
        call(INITIALIZE, json!({"clientInfo": client, "capabilities": {"experimentalApi": true}}), out);
    }

    fn send(&mut self, message: &str, out: &mut Output) {
        let Some(thread) = &self.thread else { return self.waiting = Some(message.to_owned()) };
        let input = json!([{"type": "text", "text": message}]);
        let (effort, schema) = (&self.job.request.effort, &self.setup.schema);
        call(START_TURN, json!({"threadId": thread, "input": input, "effort": effort, "outputSchema": schema}), out);
    }

    fn frame(&mut self, frame: &[u8], out: &mut Output) {
        let Some(message) = out.decode_object(frame) else { return };
        let is_spent = match (message["method"].as_str(), message.get("id")) {
            (Some(method), Some(id)) => {
                self.question(method, id, &message["params"], out);
                false
            }
            (Some(method), None) => {
                self.notification(method, &message["params"], out)
                    && !message.goes_beyond(&["method", "params", "emittedAtMs"])
            }
            (None, _) => {
                self.response(&message, out);
                // The user's configuration can hold secrets.
                message["id"] == READ_CONFIG
            }
        };
        if !is_spent {
            out.raw(message);
        }
    }

    fn answer(&mut self, question: &Question, answer: &Answer, out: &mut Output) {
        self.decide(question, answer, out);
    }

    fn interrupt(&mut self, out: &mut Output) -> bool {
        if self.waiting.take().is_some() {
            out.end_turn(TurnEnd::interrupted());
            return true;
        }
        self.interrupting = true;
        if let Some(turn) = &self.turn {
            call(INTERRUPT, json!({"threadId": self.thread, "turnId": turn}), out);
        }
        true
    }
}

fn call(method: &str, params: Value, out: &mut Output) {
    out.write(&json!({"id": method, "method": method, "params": params}));
}
