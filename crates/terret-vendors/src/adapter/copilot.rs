//! GitHub Copilot CLI. Its stream cannot ask, so all that is allowed is said in flags.

use std::path::PathBuf;

use serde_json::json;
use terret_protocol::{Access, Refusal, ToolKind};

use super::option;
use crate::{Job, Launch, mcp, profile, repository, tools::ToolRef};

const INSTRUCTION_DIRS: &str = "COPILOT_CUSTOM_INSTRUCTIONS_DIRS";
const REPOSITORY_SETTINGS: [&str; 8] = [
    ".github/hooks",
    ".github/extensions",
    ".github/copilot",
    ".github/mcp.json",
    ".github/lsp.json",
    ".mcp.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
];

pub(crate) fn home(job: &Job) -> PathBuf {
    job.directory("COPILOT_HOME", ".copilot")
}

pub(super) fn prepare(job: &Job, instructions: &str, launch: &mut Launch) -> Result<Vec<String>, Refusal> {
    let mut arguments = permissions(job);
    if job.session.is_none() {
        arguments.push(option("--session-id", &job.new_session));
    }
    // `--trust-folder` goes with neither a chosen session id nor a resume.
    for part in ["REPO_HOOKS", "WORKSPACE_MCP", "EXTENSIONS"] {
        let variable = format!("GITHUB_COPILOT_PROMPT_MODE_{part}");
        if job.is_trusted() { launch.env.set(variable, "true") } else { launch.env.remove(&variable) }
    }
    if !job.is_trusted() {
        let found = repository::find(job, &REPOSITORY_SETTINGS);
        if !found.is_empty() && was_trusted_before(job)? {
            return Err(repository::cannot_leave_out(job, &found));
        }
        launch.notes.extend(repository::left_out_note(job, &found));
    }
    // It would approve every tool and trust the folder.
    launch.env.remove("COPILOT_ALLOW_ALL");
    if !instructions.is_empty() {
        launch.file("instructions/terret.instructions.md", instructions);
        let users_own = job.env.get(INSTRUCTION_DIRS).map(|dirs| format!("{dirs},")).unwrap_or_default();
        launch.env.set(INSTRUCTION_DIRS, users_own + &launch.path("instructions"));
    }
    if profile::has_skills(&job.request.project) {
        arguments.push(option("--plugin-dir", launch.skills_plugin(job)?));
    }
    let servers = mcp::table(job, mcp::claude_entry);
    if !servers.is_empty() {
        let path = launch.file("mcp.json", json!({"mcpServers": servers}));
        arguments.push(option("--additional-mcp-config", format!("@{path}")));
    }
    Ok(arguments)
}

/// The file may hold comments, so it is searched and not parsed.
fn was_trusted_before(job: &Job) -> Result<bool, Refusal> {
    let read = |name| repository::settings(job, &home(job).join(name)).map(Option::unwrap_or_default);
    let settings = read("config.json")? + &read("settings.json")?;
    Ok(job.workdir_inside().ancestors().any(|dir| settings.contains(&json!(dir).to_string())))
}

fn permissions(job: &Job) -> Vec<String> {
    let tools = &job.tools;
    let allow = |rule: &str| option("--allow-tool", rule);
    let mut arguments = match job.access() {
        Access::ReadOnly => vec![option("--deny-tool", "write"), option("--deny-tool", "shell")],
        Access::Edit => vec![allow("write"), "--disallow-temp-dir".into()],
        Access::Full => vec!["--allow-all".into()],
    };
    let mut available: Vec<String> = tools.remaining().into_iter().map(str::to_owned).collect();
    for entry in tools.approved() {
        match entry {
            ToolRef::Kind(ToolKind::Mcp) => {
                let servers = || mcp::servers(job).map(|server| server.name.clone());
                arguments.extend(servers().map(|server| allow(&server)));
                available.extend(servers());
            }
            ToolRef::Mcp { server, tool: None } => {
                arguments.push(allow(server));
                available.push(server.clone());
            }
            ToolRef::Mcp { server, tool: Some(tool) } => {
                arguments.push(allow(&format!("{server}({tool})")));
                available.push(tools.mcp_name(server, tool));
            }
            _ => {}
        }
    }
    arguments.extend(tools.approves("bash").then(|| allow("shell")));
    arguments.extend(tools.approves("web_fetch").then(|| "--allow-all-urls".into()));
    if job.is_read_only() || tools.is_restricted() {
        available.extend((profile::has_skills(&job.request.project) || !tools.is_restricted()).then(|| "skill".into()));
        // An empty list would mean all tools, and an unknown name alone leaves none.
        available.extend(available.is_empty().then(|| "none".into()));
        arguments.push(option("--available-tools", available.join(",")));
    }
    arguments
}
