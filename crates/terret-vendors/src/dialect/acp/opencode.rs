//! OpenCode's use of the protocol. Over it, usage covers only a turn's last call, retries and failed servers are
//! silent, and a sub-agent's questions never arrive. So those come from its own HTTP server.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use terret_protocol::{Answer, ErrorKind, Usage};

use super::agent::{Agent, turn_usage};
use crate::{
    Job, ToolPolicy,
    adapter::opencode::AGENT,
    dialect::{
        Action, Delivery, Endpoint, Output, Question, TurnEnd, classify,
        json::{Lenient, first_text, parse},
    },
};

/// The two streams race, so a turn's end waits this long for the other to catch up.
const CATCH_UP: Duration = Duration::from_secs(2);
const CONNECT: Duration = Duration::from_secs(20);

pub(super) struct OpenCode {
    port: u16,
    authorization: String,
    tools: ToolPolicy,
    /// The names of the sub-agents' calls that are open, and `None` for those that have ended.
    sub_agent_calls: HashMap<String, Option<String>>,
    link: Link,
    needs_feed: bool,
    session: String,
    counted: HashSet<String>,
    busy: bool,
    http_status: Option<u64>,
    ending: Option<TurnEnd>,
}

#[derive(PartialEq)]
enum Link {
    Opening,
    Open,
    Lost,
}

impl OpenCode {
    pub fn new(job: &Job) -> Self {
        let credentials = BASE64_STANDARD.encode(format!("opencode:{}", job.password));
        let budget = &job.request.budget;
        Self {
            port: job.spare_port,
            authorization: format!("Basic {credentials}"),
            tools: job.tools.clone(),
            sub_agent_calls: HashMap::new(),
            link: Link::Opening,
            needs_feed: budget.max_tokens.or(budget.max_turns).or(budget.max_money_micro_usd).is_some(),
            session: String::new(),
            counted: HashSet::new(),
            busy: false,
            http_status: None,
            ending: None,
        }
    }

    fn endpoint(&self, path: &str) -> Endpoint {
        Endpoint { port: self.port, path: path.to_owned(), authorization: self.authorization.clone() }
    }

    /// Returns the call's name, unless it has ended.
    fn open_call(&mut self, id: &str, name: &str, input: &Value, out: &mut Output) -> Option<String> {
        let start = || {
            out.tool_started(id, name, self.tools.kind_of(name), input.clone());
            Some(name.to_owned())
        };
        self.sub_agent_calls.entry(id.to_owned()).or_insert_with(start).clone()
    }

    fn sub_agent_tool(&mut self, part: &Value, out: &mut Output) {
        let (id, state) = (part["callID"].text(), &part["state"]);
        if state["status"] == "pending" || self.open_call(id, part["tool"].text(), &state["input"], out).is_none() {
            return;
        }
        let exit_code = state["metadata"]["exit"].as_i64().filter(|code| *code != 0);
        let error = match state["status"].text() {
            "completed" => exit_code.map(|code| format!("Exit code {code}")),
            "error" => Some(first_text([&state["error"]], "the tool failed")),
            _ => return,
        };
        self.sub_agent_calls.insert(id.to_owned(), None);
        out.tool_finished(id, state["output"].clone(), error);
    }

    fn sub_agent_question(&mut self, asked: &Value, out: &mut Output) {
        let (tool_call_id, permission) =
            (first_text([&asked["tool"]["callID"], &asked["id"]], "call"), asked["permission"].text());
        let input = json!({"patterns": asked["patterns"], "details": asked["metadata"]});
        let name = self.open_call(&tool_call_id, permission, &input, out).unwrap_or_else(|| permission.to_owned());
        let (id, kind) = (json!({"permission": asked["id"]}), self.tools.kind_of(&name));
        out.push(Action::Ask(Question { id, tool_call_id, name, kind, input }));
    }

    fn event(&mut self, event: &Value, out: &mut Output) {
        let (details, part) = (&event["properties"], &event["properties"]["part"]);
        match event["type"].text() {
            "server.connected" => self.link = Link::Open,
            "message.part.updated"
                if part["type"] == "step-finish" && self.counted.insert(part["id"].text().to_owned()) =>
            {
                if part["sessionID"] == *self.session {
                    out.push(Action::ModelCall);
                }
                let tokens = &part["tokens"];
                out.usage(Usage {
                    input_tokens: tokens["input"].count(),
                    output_tokens: tokens["output"].count().saturating_add(tokens["reasoning"].count()),
                    cache_read_tokens: tokens["cache"]["read"].count(),
                    cache_write_tokens: tokens["cache"]["write"].count(),
                    // A model with no price costs 0 here.
                    cost_usd: part["cost"].as_f64().filter(|cost| *cost > 0.0),
                    cost_estimated: false,
                });
                if part["sessionID"] == *self.session && part["reason"] == "tool-calls" {
                    out.push(Action::CallsAgain);
                }
            }
            "session.status" if details["status"]["type"] == "retry" => {
                out.retry(
                    details["status"]["attempt"].count(),
                    0,
                    first_text([&details["status"]["message"]], "error"),
                );
            }
            "message.part.updated" if part["type"] == "tool" && part["sessionID"] != *self.session => {
                self.sub_agent_tool(part, out)
            }
            "permission.asked" if details["sessionID"] != *self.session => self.sub_agent_question(details, out),
            "session.error" => self.http_status = details["error"]["data"]["statusCode"].as_u64(),
            "session.idle" if details["sessionID"] == *self.session => {
                self.busy = false;
                self.release(out);
            }
            _ => {}
        }
    }

    fn release(&mut self, out: &mut Output) {
        let Some(mut end) = self.ending.take() else { return };
        if let (Some(error), Some(status)) = (&mut end.error, self.http_status.take()) {
            error.kind = classify(Some(status), &error.message).unwrap_or(error.kind);
        }
        out.end_turn(end);
    }

    fn lose_feed(&mut self, out: &mut Output) {
        let was_needed = self.busy || self.link == Link::Opening;
        self.link = Link::Lost;
        if was_needed && self.needs_feed {
            out.end_turn(TurnEnd::failed(
                ErrorKind::Crashed,
                "OpenCode's event stream failed, so the budget cannot be kept",
            ));
            out.push(Action::Terminate);
        } else if was_needed {
            out.note("OpenCode's event stream failed, so usage covers only the last model call of each turn.");
        }
        self.release(out);
    }
}

impl Agent for OpenCode {
    fn initialised(&mut self, out: &mut Output) {
        out.push(Action::Subscribe(self.endpoint("/event")));
        out.push(Action::Timer(CONNECT));
    }

    /// A resumed session keeps its old agent, and with it its old permissions. An unknown model is refused only here.
    fn preparations(&self, job: &Job, session: &str) -> Vec<(&'static str, Value)> {
        let set = |option: &str, value: &str| {
            ("session/set_config_option", json!({"sessionId": session, "configId": option, "value": value}))
        };
        let model = job.request.model.as_deref().map(|model| set("model", model));
        model.into_iter().chain(job.session.as_ref().map(|_| set("mode", AGENT))).collect()
    }

    fn is_ready(&self) -> bool {
        self.link == Link::Open || (self.link == Link::Lost && !self.needs_feed)
    }

    fn begin_turn(&mut self, session: &str, out: &mut Output) {
        if self.session.is_empty() {
            out.push(Action::Fetch(self.endpoint("/mcp"), None));
        }
        self.sub_agent_calls.clear();
        (self.session, self.busy, self.http_status) = (session.to_owned(), true, None);
    }

    fn tool_name(&self, _: &Job, call: &Value) -> String {
        first_text([&call["title"]], "tool")
    }

    fn announces_early(&self) -> bool {
        true
    }

    fn end_turn(&mut self, end: TurnEnd, result: &Value, out: &mut Output) {
        self.ending = Some(end);
        if self.link == Link::Lost {
            out.usage(turn_usage(&result["usage"]));
        }
        if self.busy && self.link == Link::Open { out.push(Action::Timer(CATCH_UP)) } else { self.release(out) }
    }

    fn answer(&mut self, question: &Question, answer: &Answer, out: &mut Output) -> bool {
        let Some(id) = question.id["permission"].as_str() else { return false };
        let reply = json!({"reply": if answer.allows() { "once" } else { "reject" }});
        out.push(Action::Fetch(self.endpoint(&format!("/permission/{id}/reply")), Some(reply)));
        if !answer.allows() && self.sub_agent_calls.insert(question.tool_call_id.clone(), None).flatten().is_some() {
            out.tool_denied(&question.tool_call_id, answer.denial());
        }
        true
    }

    fn receive(&mut self, delivery: Delivery<'_>, out: &mut Output) {
        match delivery {
            Delivery::Feed(frame) => parse(frame).iter().for_each(|event| self.event(event, out)),
            Delivery::Timer if self.link != Link::Opening => self.release(out),
            Delivery::Timer | Delivery::FeedEnded => self.lose_feed(out),
            Delivery::Response(None) => out.note("A request to OpenCode's own server failed."),
            Delivery::Response(Some(body)) => {
                let servers = parse(body).unwrap_or_default();
                for (name, server) in servers.as_object().into_iter().flatten() {
                    if !matches!(server["status"].text(), "connected" | "disabled" | "") {
                        out.mcp_failure(name, &first_text([&server["error"], &server["status"]], ""));
                    }
                }
            }
            Delivery::File(_) => {}
        }
    }

    fn exited(&mut self, out: &mut Output) {
        self.release(out);
    }
}
