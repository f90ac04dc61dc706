//! What Codex asks of its client. Every request gets an answer, or the turn would hang.

use std::path::Path;

use serde_json::{Value, json};
use terret_protocol::{Answer, ToolKind};

use super::{
    Codex,
    items::{Call, command},
    looking::only_looks,
};
use crate::{
    adapter::codex::asks_for_all,
    dialect::{Action, Output, Question, json::Lenient},
};

const PERMISSIONS: &str = "request_permissions";

impl Codex {
    pub(super) fn question(&mut self, method: &str, id: &Value, params: &Value, out: &mut Output) {
        let mut call_id = params["itemId"].text().to_owned();
        let call = match method {
            "item/commandExecution/requestApproval" => command(params),
            "item/fileChange/requestApproval" => {
                Call { name: "apply_patch".into(), kind: ToolKind::Edit, input: json!({}) }
            }
            // More of the file system or the network for later commands, so it weighs as much as a command.
            "item/permissions/requestApproval" => {
                Call { name: PERMISSIONS.into(), kind: ToolKind::Shell, input: params["permissions"].clone() }
            }
            "mcpServer/elicitation/request" if params["_meta"]["codex_approval_kind"].is_string() => {
                let (meta, server) = (&params["_meta"], params["serverName"].text());
                let name = self.job.tools.mcp_name(server, meta["tool_name"].text());
                let open =
                    self.calls.iter().filter(|(_, call)| call.kind == ToolKind::Mcp && call.name.starts_with(&name));
                let asked_about = open.max_by_key(|(_, call)| (call.name == name, call.input == meta["tool_params"]));
                call_id = asked_about.map_or_else(|| format!("question-{}", id.readable()), |(id, _)| id.clone());
                Call { name, kind: ToolKind::Mcp, input: meta["tool_params"].clone() }
            }
            "mcpServer/elicitation/request" => return out.write(&json!({"id": id, "result": {"action": "decline"}})),
            "item/tool/requestUserInput" => return out.write(&json!({"id": id, "result": {"answers": {}}})),
            _ => return out.write(&json!({"id": id, "error": {"code": -32601, "message": "not supported"}})),
        };
        self.open_call(&call_id, call.clone(), out);
        let Call { name, kind, input } = self.calls.get(&call_id).cloned().unwrap_or(call);
        let question = Question { id: id.clone(), tool_call_id: call_id, name, kind, input };
        if asks_for_all(&self.job) && self.needs_no_sandbox(&question) {
            self.decide(&question, &Answer::allow(), out)
        } else {
            out.push(Action::Ask(question))
        }
    }

    /// What Codex would have done unasked, had its sandbox been able to start, and is safe without one.
    fn needs_no_sandbox(&self, Question { name, kind, input, .. }: &Question) -> bool {
        let (job, changes) = (&self.job, input["changes"].items());
        let is_within = |path: &str| {
            let is_own = |part: &std::ffi::OsStr| ["..", ".git", ".codex"].iter().any(|name| part == *name);
            Path::new(path).strip_prefix(job.workdir_inside()).is_ok_and(|rest| !rest.iter().any(is_own))
        };
        let stays = |change: &Value| {
            is_within(change["path"].text()) && change["kind"]["move_path"].as_str().is_none_or(is_within)
        };
        match kind {
            ToolKind::Edit => {
                job.tools.barred(name, *kind).is_none() && !changes.is_empty() && changes.iter().all(stays)
            }
            // Elsewhere, git could find settings that the agent has written.
            ToolKind::Shell => {
                only_looks(input["command"].text()) && job.workdir_inside() == Path::new(input["cwd"].text())
            }
            _ => false,
        }
    }

    pub(super) fn decide(&mut self, question: &Question, answer: &Answer, out: &mut Output) {
        let (call_id, decision) = (&question.tool_call_id, if answer.allows() { "accept" } else { "decline" });
        let result = match question.kind {
            ToolKind::Mcp => json!({"action": decision}),
            _ if question.name != PERMISSIONS => json!({"decision": decision}),
            _ if answer.allows() => json!({"permissions": question.input}),
            _ => json!({"permissions": {}}),
        };
        out.write(&json!({"id": question.id, "result": result}));
        self.approved.extend(answer.allows().then(|| call_id.clone()));
        if !answer.allows() && self.calls.remove(call_id).is_some() {
            self.denied.insert(call_id.clone());
            out.tool_denied(call_id, answer.denial());
        } else if question.name == PERMISSIONS && self.calls.remove(call_id).is_some() {
            out.tool_finished(call_id, Value::Null, None);
        }
    }
}
