//! Turns a script's actions into calls of the calling CLI's own tools.

mod codex;
mod patch;

use std::path::Path;

use serde_json::{Value, json};

pub(crate) use self::codex::keep_waiting;
use crate::{
    api::Api,
    reply::ToolCall,
    request::Request,
    script::{Action, Call, Edit, Write},
};

pub(crate) const STRUCTURED_OUTPUT: &str = "StructuredOutput";

const NO_DELEGATION: &str = "A rehearsal can `delegate` only on Claude Code, Copilot and OpenCode.";
const DESCRIPTION: &str = "Rehearsal step";
const DAY_MS: u64 = 86_400_000;
/// The most that Claude Code lets a foreground command take.
const CLAUDE_TIMEOUT_MS: u64 = 600_000;

/// The call that performs `action`, made even if the request does not offer that tool.
pub(crate) fn call(action: &Action, request: &Request, workdir: &Path) -> Result<ToolCall, &'static str> {
    let at = |path: &str| workdir.join(path).to_string_lossy().into_owned();
    match request.api {
        Api::Responses => codex::call(action, request, workdir),
        Api::Gemini => gemini(action, at),
        Api::Chat => Ok(opencode(action, at)),
        Api::Anthropic if is_copilot(request) => Ok(copilot(action, at)),
        Api::Anthropic => Ok(claude(action, at)),
    }
}

/// Tells apart the two CLIs that speak the Anthropic API.
fn is_copilot(request: &Request) -> bool {
    let by_tools = request.tools().find_map(|tool| match tool.name {
        "Bash" | "Read" | "Write" | "Edit" | "Agent" => Some(false),
        "bash" | "view" | "create" | "edit" | "task" => Some(true),
        _ => None,
    });
    by_tools.unwrap_or_else(|| {
        let is_claude = request.header("user-agent").is_some_and(|agent| agent.starts_with("claude-cli"));
        !is_claude && request.system().any(|text| text.contains("GitHub Copilot"))
    })
}

fn claude(action: &Action, at: impl Fn(&str) -> String) -> ToolCall {
    let (name, input) = match action {
        Action::Run { command, .. } => ("Bash", json!({"command": command, "timeout": CLAUDE_TIMEOUT_MS})),
        Action::Read(path) => ("Read", json!({"file_path": at(path)})),
        Action::Write(Write { path, content }) => ("Write", json!({"file_path": at(path), "content": content})),
        Action::Edit(Edit { path, old, new }) => {
            ("Edit", json!({"file_path": at(path), "old_string": old, "new_string": new}))
        }
        Action::Delegate { prompt, .. } => {
            let input = json!({
                "description": DESCRIPTION, "prompt": prompt, "subagent_type": "general-purpose",
                "run_in_background": false,
            });
            ("Agent", input)
        }
        Action::Answer(answer) => (STRUCTURED_OUTPUT, answer.clone()),
        Action::Call(call) => return named(call, "mcp__", "__"),
    };
    ToolCall::new(name, input)
}

fn copilot(action: &Action, at: impl Fn(&str) -> String) -> ToolCall {
    let (name, input) = match action {
        Action::Run { command, .. } => {
            ("bash", json!({"command": command, "description": DESCRIPTION, "initial_wait": DAY_MS / 1000}))
        }
        Action::Read(path) => ("view", json!({"path": at(path)})),
        Action::Write(Write { path, content }) => ("create", json!({"path": at(path), "file_text": content})),
        Action::Edit(Edit { path, old, new }) => ("edit", json!({"path": at(path), "old_str": old, "new_str": new})),
        Action::Delegate { prompt, .. } => {
            let input = json!({
                "name": "rehearsal", "description": DESCRIPTION, "prompt": prompt, "agent_type": "general-purpose",
                "mode": "sync",
            });
            ("task", input)
        }
        Action::Answer(answer) => (STRUCTURED_OUTPUT, answer.clone()),
        Action::Call(call) => return named(call, "", "-"),
    };
    ToolCall::new(name, input)
}

fn opencode(action: &Action, at: impl Fn(&str) -> String) -> ToolCall {
    let (name, input) = match action {
        Action::Run { command, .. } => ("bash", json!({"command": command, "timeout": DAY_MS})),
        Action::Read(path) => ("read", json!({"filePath": at(path)})),
        Action::Write(Write { path, content }) => ("write", json!({"filePath": at(path), "content": content})),
        Action::Edit(Edit { path, old, new }) => {
            ("edit", json!({"filePath": at(path), "oldString": old, "newString": new}))
        }
        Action::Delegate { prompt, .. } => {
            ("task", json!({"description": DESCRIPTION, "prompt": prompt, "subagent_type": "general"}))
        }
        Action::Answer(answer) => (STRUCTURED_OUTPUT, answer.clone()),
        Action::Call(call) => return named(call, "", "_"),
    };
    ToolCall::new(name, input)
}

fn gemini(action: &Action, at: impl Fn(&str) -> String) -> Result<ToolCall, &'static str> {
    let (name, input) = match action {
        Action::Run { command, .. } => ("run_shell_command", json!({"command": command})),
        Action::Read(path) => ("read_file", json!({"file_path": at(path)})),
        Action::Write(Write { path, content }) => ("write_file", json!({"file_path": at(path), "content": content})),
        Action::Edit(Edit { path, old, new }) => {
            let input =
                json!({"file_path": at(path), "instruction": DESCRIPTION, "old_string": old, "new_string": new});
            ("replace", input)
        }
        Action::Delegate { .. } => return Err(NO_DELEGATION),
        Action::Answer(answer) => (STRUCTURED_OUTPUT, answer.clone()),
        Action::Call(call) => return Ok(named(call, "mcp_", "_")),
    };
    Ok(ToolCall::new(name, input))
}

/// A `call` action, with an MCP tool named as `{prefix}{server}{separator}{tool}`.
fn named(Call { tool, input, server }: &Call, prefix: &str, separator: &str) -> ToolCall {
    let name = server.as_ref().map_or_else(|| tool.clone(), |server| format!("{prefix}{server}{separator}{tool}"));
    ToolCall::new(name, Value::Object(input.clone()))
}
