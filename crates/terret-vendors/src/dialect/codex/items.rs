//! Codex's items: replies, reasoning and tool calls.

use serde_json::{Value, json};
use terret_protocol::{Access, EventBody, ToolKind};

use super::Codex;
use crate::dialect::{
    Action, Output,
    json::{Lenient, first_text},
};

const SANDBOX_ERRORS: [&str; 2] = ["Read-only file system", "Operation not permitted"];

#[derive(Clone)]
pub(super) struct Call {
    pub name: String,
    pub kind: ToolKind,
    pub input: Value,
}

impl Codex {
    pub(super) fn delta(&mut self, is_reply: bool, params: &Value, out: &mut Output) -> bool {
        let (Some(text), id) = (params["delta"].as_str(), params["itemId"].text()) else { return false };
        if is_reply {
            // A retry starts its text again under a new id.
            if self.streamed_reply != id {
                id.clone_into(&mut self.streamed_reply);
                out.push(Action::NewReply);
            }
            out.text(text);
        } else {
            id.clone_into(&mut self.streamed_reasoning);
            out.reasoning(text);
        }
        !params.goes_beyond(&["threadId", "turnId", "itemId", "delta", "summaryIndex", "contentIndex"])
    }

    pub(super) fn item_started(&mut self, item: &Value, out: &mut Output) -> bool {
        self.call_of(item).into_iter().for_each(|call| self.open_call(item["id"].text(), call, out));
        // The completed item holds all that the started one does.
        matches!(item["type"].text(), "userMessage" | "agentMessage" | "reasoning")
    }

    pub(super) fn item_completed(&mut self, item: &Value, is_main: bool, out: &mut Output) -> bool {
        let id = item["id"].text();
        match item["type"].text() {
            "agentMessage" if is_main && self.streamed_reply != id => {
                out.push(Action::NewReply);
                out.text(item["text"].text());
            }
            "reasoning" if is_main && self.streamed_reasoning != id => {
                out.reasoning(&item["summary"].items().iter().map(Value::readable).collect::<Vec<_>>().join("\n\n"));
            }
            "userMessage" => return is_main,
            _ => {}
        }
        let Some(call) = self.call_of(item).filter(|_| !self.denied.remove(id)) else { return false };
        // A command that outlived its turn was closed with that turn.
        if self.turn.is_none() {
            return false;
        }
        self.open_call(id, call, out);
        self.calls.remove(id);
        let was_sandboxed =
            !self.approved.remove(id) && self.job.request.access.is_some_and(|access| access != Access::Full);
        let output = [&item["aggregatedOutput"], &item["result"]["content"], &item["contentItems"]];
        let output = output.into_iter().find(|output| !output.is_null()).cloned().unwrap_or_default();
        match (item["status"].text(), item["exitCode"].as_i64()) {
            ("declined", _) => out.tool_denied(id, "Codex's own rules declined it."),
            // Codex asks only about a command that the sandbox stops in its first moments.
            (_, Some(code))
                if code != 0 && was_sandboxed && SANDBOX_ERRORS.iter().any(|words| output.text().contains(words)) =>
            {
                let (tool_call_id, error) =
                    (id.to_owned(), Some(format!("Exit code {code}: Codex's sandbox stopped it.")));
                out.event(EventBody::ToolCallFinished { tool_call_id, output, error, denied: true });
            }
            (_, Some(code)) if code != 0 => out.tool_finished(id, output, Some(format!("Exit code {code}"))),
            ("failed", _) => {
                let error = first_text([&item["error"]["message"], &output], "the tool failed");
                out.tool_finished(id, output, Some(error));
            }
            _ => out.tool_finished(id, output, None),
        }
        false
    }

    pub(super) fn open_call(&mut self, id: &str, call: Call, out: &mut Output) {
        if !self.calls.contains_key(id) && !self.denied.contains(id) {
            out.tool_started(id, &call.name, call.kind, call.input.clone());
            self.calls.insert(id.to_owned(), call);
            self.called_tools = true;
        }
    }

    fn call_of(&self, item: &Value) -> Option<Call> {
        let named = |name: &str, kind, input| Call { name: name.to_owned(), kind, input };
        Some(match item["type"].text() {
            "commandExecution" => command(item),
            "fileChange" => named("apply_patch", ToolKind::Edit, json!({"changes": item["changes"]})),
            "webSearch" => named("web_search", ToolKind::Web, json!({"query": item["query"]})),
            "imageView" => named("view_image", ToolKind::Read, json!({"path": item["path"]})),
            "collabAgentToolCall" => named(item["tool"].text(), ToolKind::Agent, json!({"prompt": item["prompt"]})),
            "dynamicToolCall" => named(item["tool"].text(), ToolKind::Other, item["arguments"].clone()),
            "mcpToolCall" => {
                let name = self.job.tools.mcp_name(item["server"].text(), item["tool"].text());
                Call { name, kind: ToolKind::Mcp, input: item["arguments"].clone() }
            }
            _ => return None,
        })
    }
}

/// From an item or a question about one.
pub(super) fn command(source: &Value) -> Call {
    let input = json!({"command": source["command"], "cwd": source["cwd"]});
    Call { name: "shell".into(), kind: ToolKind::Shell, input }
}
