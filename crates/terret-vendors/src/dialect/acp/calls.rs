//! Tool calls, which arrive as a first word and any number of amendments, and the questions about them.

use serde_json::{Value, json};
use terret_protocol::{Answer, ToolKind};

use super::{Acp, Act};
use crate::dialect::{
    Action, Output, Question,
    json::{Lenient, first_text},
};

/// How agents word a refusal by their own rules, which the protocol reports as any other failure.
const REFUSALS: [&str; 4] = ["denied by policy", "Path not in workspace", "rule which prevents", "rejected permission"];

pub(super) struct Call {
    name: String,
    kind: ToolKind,
    /// The latest value of each field.
    fields: Value,
    announced: bool,
    /// It was closed as denied, so the agent's own word on it adds nothing.
    closed: bool,
    /// What the agent offers as answers.
    options: Vec<Value>,
}

impl Call {
    fn input(&self) -> Value {
        let fields = &self.fields;
        if fields["rawInput"].is_null() {
            let diff = fields["content"].items().iter().find(|block| block["type"] == "diff");
            let about = [
                ("title", &fields["title"]),
                ("path", &fields["locations"][0]["path"]),
                ("diff", diff.unwrap_or(&Value::Null)),
            ];
            return about
                .into_iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(key, value)| (key, value.clone()))
                .collect();
        }
        fields["rawInput"].clone()
    }

    fn announce(&mut self, id: &str, out: &mut Output) {
        if !std::mem::replace(&mut self.announced, true) {
            out.tool_started(id, &self.name, self.kind, self.input());
        }
    }

    fn output(&self) -> Value {
        let blocks = self.fields["content"].items();
        let texts: Vec<&str> = blocks.iter().filter_map(|block| block["content"]["text"].as_str()).collect();
        match blocks {
            [] => self.fields["rawOutput"].clone(),
            _ if texts.len() == blocks.len() => json!(texts.join("\n")),
            _ => self.fields["content"].clone(),
        }
    }
}

impl Acp {
    fn amend(&mut self, update: &Value) -> &mut Call {
        self.reply = None;
        let call = self.calls.entry(update["toolCallId"].text().to_owned()).or_insert_with(|| {
            let name = self.agent.tool_name(&self.job, update);
            let is_builtin = self.job.tools.known().any(|(known, _)| known == name);
            let kind = match (self.job.tools.kind_of(&name), update["kind"].text()) {
                (ToolKind::Other, "read") if !is_builtin => ToolKind::Read,
                (ToolKind::Other, "edit" | "delete" | "move") if !is_builtin => ToolKind::Edit,
                (ToolKind::Other, "execute") if !is_builtin => ToolKind::Shell,
                (ToolKind::Other, "search") if !is_builtin => ToolKind::Search,
                (ToolKind::Other, "fetch") if !is_builtin => ToolKind::Web,
                (kind, _) => kind,
            };
            Call { name, kind, fields: json!({}), announced: false, closed: false, options: Vec::new() }
        });
        for (key, value) in update.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            call.fields[key] = value.clone();
        }
        call
    }

    /// Returns whether the update is only a step towards a later one.
    pub(super) fn tool_update(&mut self, update: &Value, out: &mut Output) -> bool {
        let (id, status) = (update["toolCallId"].text(), update["status"].text());
        let is_early = self.agent.announces_early() && status == "pending";
        let call = self.amend(update);
        let was_announced = call.announced;
        if !is_early {
            call.announce(id, out);
        }
        if !matches!(status, "completed" | "failed") {
            // Each repeats all the output so far.
            return was_announced && status == "in_progress";
        }
        let Some(call) = self.calls.remove(id).filter(|call| !call.closed) else { return false };
        let (output, raw) = (call.output(), &call.fields["rawOutput"]);
        // OpenCode turns a call of a tool that it does not offer into a call of `invalid`, which succeeds.
        let failed = status == "failed" || call.fields["title"] == "Invalid Tool";
        let error = first_text([&raw["error"], &output], "the tool failed");
        let is_rule = REFUSALS.iter().any(|phrase| error.contains(phrase));
        self.last_act = Act::Worked;
        match self.job.tools.withheld(&call.name).or(is_rule.then(|| error.clone())) {
            Some(reason) if failed => {
                self.last_act = Act::Denied(call.name);
                out.tool_denied(id, reason);
            }
            _ if failed => out.tool_finished(id, output, Some(error)),
            // Agents call a command that they have killed completed.
            _ if self.cancelling && call.kind == ToolKind::Shell && raw["metadata"]["exit"] != 0 => {
                out.tool_finished(id, output, Some("The call was interrupted.".into()));
            }
            _ => {
                let exit_code = raw["metadata"]["exit"].as_i64().filter(|code| *code != 0);
                out.tool_finished(id, output, exit_code.map(|code| format!("Exit code {code}")));
            }
        }
        false
    }

    pub(super) fn announce_remaining_calls(&mut self, out: &mut Output) {
        let mut calls: Vec<(String, Call)> = self.calls.drain().collect();
        calls.sort_by(|(one, _), (other, _)| one.cmp(other));
        calls.iter_mut().for_each(|(id, call)| call.announce(id, out));
    }

    pub(super) fn question(&mut self, id: &Value, params: &Value, out: &mut Output) {
        let tool_call_id = params["toolCall"]["toolCallId"].text().to_owned();
        let call = self.amend(&params["toolCall"]);
        call.options = params["options"].items().to_vec();
        call.announce(&tool_call_id, out);
        let (name, kind, input) = (call.name.clone(), call.kind, call.input());
        out.push(Action::Ask(Question { id: id.clone(), tool_call_id, name, kind, input }));
    }

    pub(super) fn decide(&mut self, question: &Question, answer: &Answer, out: &mut Output) {
        let call = self.calls.get_mut(&question.tool_call_id);
        // The lasting options can be written into the user's own settings.
        let wanted = if answer.allows() { "allow_once" } else { "reject_once" };
        let option = call.iter().flat_map(|call| &call.options).find(|option| option["kind"] == wanted);
        let is_granted = answer.allows() && option.is_some();
        let outcome = option.map_or(
            json!({"outcome": "cancelled"}),
            |option| json!({"outcome": "selected", "optionId": option["optionId"]}),
        );
        out.write(&json!({"jsonrpc": "2.0", "id": question.id, "result": {"outcome": outcome}}));
        if let Some(call) = call.filter(|call| !is_granted && !call.closed) {
            call.closed = true;
            self.last_act = Act::Denied(call.name.clone());
            let reason = if answer.allows() { "The agent offers no way to allow it once." } else { answer.denial() };
            out.tool_denied(&question.tool_call_id, reason);
        }
    }
}
