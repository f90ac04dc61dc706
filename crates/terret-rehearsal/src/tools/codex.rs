//! Codex's tools, which gpt-5.5 calls directly and newer models call from a script tool named `exec`.

use std::path::Path;

use serde_json::{Value, json};

use super::{DAY_MS, NO_DELEGATION, STRUCTURED_OUTPUT, patch};
use crate::{
    reply::{Reply, ToolCall, new_id},
    request::{Request, texts},
    script::{Action, Call},
};

/// The longest waits that Codex allows on starting a command and on polling it.
const START_WAIT_MS: u64 = 30_000;
const POLL_WAIT_MS: u64 = 300_000;

/// Marks the calls whose command is waited for, as opposed to those that a script spells out with `call`.
const AWAITED: &str = "call_run";

pub fn call(action: &Action, request: &Request, workdir: &Path) -> Result<ToolCall, &'static str> {
    let call = match action {
        Action::Run { command, escalate } => return Ok(run(command, *escalate, request)),
        // Codex has no tool for reading.
        Action::Read(path) => return Ok(run(&format!("cat -- '{}'", path.replace('\'', r"'\''")), false, request)),
        Action::Write(write) => ToolCall::new("apply_patch", json!(patch::add(write))),
        Action::Edit(edit) => ToolCall::new("apply_patch", json!(patch::update(edit, workdir))),
        Action::Call(Call { tool, input, server: None }) => ToolCall::new(tool, json!(input)),
        Action::Call(Call { tool, input, server: Some(server) }) => ToolCall {
            namespace: Some(format!("mcp__{}", identifier(server))),
            ..ToolCall::new(identifier(tool), json!(input))
        },
        Action::Answer(answer) => ToolCall::new(STRUCTURED_OUTPUT, answer.clone()),
        Action::Delegate { .. } => return Err(NO_DELEGATION),
    };
    if !needs_script(&call.name, request) {
        return Ok(in_namespace(call, request));
    }
    let name = call.namespace.map_or(call.name.clone(), |namespace| format!("{namespace}__{}", call.name));
    Ok(script(&format!("text(await tools.{}({}));", identifier(&name), call.input), request))
}

/// Polls a command that Codex has handed back while it still runs. The poll takes no step and reports no usage.
pub fn keep_waiting(request: &Request) -> Option<Reply> {
    let last = request.messages().iter().rfind(|item| item["role"] != "developer")?;
    last["call_id"].as_str().filter(|id| id.starts_with(AWAITED))?;
    // Only the heading is Codex's own: the command may print anything.
    let mut heading = texts(&last["output"]).next()?.lines().take_while(|line| *line != "Output:");
    let session: u64 = heading.find_map(|line| line.strip_prefix("Process running with session ID "))?.parse().ok()?;
    let poll = awaited("write_stdin", json!({"session_id": session, "yield_time_ms": POLL_WAIT_MS}), request);
    Some(Reply { call: Some(poll), ..Reply::default() })
}

fn run(command: &str, escalate: bool, request: &Request) -> ToolCall {
    let mut input = json!({"cmd": command, "yield_time_ms": START_WAIT_MS});
    if escalate {
        input["sandbox_permissions"] = json!("require_escalated");
        input["justification"] = json!("The rehearsal script asks to run this outside the sandbox.");
    }
    if !needs_script("exec_command", request) {
        return awaited("exec_command", input, request);
    }
    let code = format!(
        "let result = await tools.exec_command({input});
while (result.session_id != null) {{
  text(result.output);
  result = await tools.write_stdin({{session_id: result.session_id, yield_time_ms: {POLL_WAIT_MS}}});
}}
text(result);"
    );
    script(&code, request)
}

fn awaited(name: &str, input: Value, request: &Request) -> ToolCall {
    in_namespace(ToolCall { id: new_id(AWAITED), ..ToolCall::new(name, input) }, request)
}

fn needs_script(tool: &str, request: &Request) -> bool {
    request.offered("exec").is_some() && request.offered(tool).is_none()
}

fn script(code: &str, request: &Request) -> ToolCall {
    let source = format!("// @exec: {}\n{code}", json!({"yield_time_ms": DAY_MS}));
    in_namespace(ToolCall::new("exec", json!(source)), request)
}

/// Puts a call that names no namespace into the one that offers its tool.
fn in_namespace(call: ToolCall, request: &Request) -> ToolCall {
    let namespace = call.namespace.or_else(|| request.offered(&call.name)?.namespace.map(str::to_owned));
    ToolCall { namespace, ..call }
}

/// A name as Codex normalises it.
fn identifier(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
